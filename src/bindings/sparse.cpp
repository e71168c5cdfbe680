#include "bindings/sparse.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <vector>

#include "bindings/devices.h"
#include "bindings/torch_host.h"
#include "spotweld/sparse/coo/tensor.h"

#if SPOTWELD_CPU
#include "spotweld/sparse/cpu/multiply.h"
#endif
#if SPOTWELD_CUDA
#include "spotweld/sparse/cuda/kernels.h"
#include "spotweld/sparse/cuda/multiply.h"
#endif

namespace spotweld {
namespace {

/// A call on fewer values ends sooner than another thread could take the GIL.
constexpr int64_t kValuesWorthTheGil = 1 << 14;

nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object tuple_of(const Dims& dims) {
  nb::object tuple = owned(PyTuple_New(std::ssize(dims)));
  for (Py_ssize_t d = 0; d < std::ssize(dims); ++d)
    PyTuple_SET_ITEM(tuple.ptr(), d, nb::int_(dims[d]).release().ptr());
  return tuple;
}

Dims dims_of(nb::handle tuple) {
  Dims dims;
  for (const nb::handle size : nb::borrow<nb::tuple>(tuple))
    dims.push_back(nb::cast<int64_t>(size));
  return dims;
}

Dims joined(Dims front, const Dims& back) {
  for (const int64_t size : back) front.push_back(size);
  return front;
}

void check_same_device(DeviceId a, DeviceId b) {
  const auto name = [](DeviceId x) { return x == kCpu ? "the CPU" : fmt::format("cuda:{}", x); };
  if (a != b) {
    fail(ErrorKind::Runtime, "one operand is on {} and the other on {}. Move them to one device.",
         name(a), name(b));
  }
}

/// A sparse tensor's parts, and the objects that keep them alive.
struct BorrowedCoo : sparse::Coo {
  nb::object indices_owner;
  nb::object values_owner;
  DeviceId device;

  int64_t work() const { return std::max(pattern.count, element_count(values.sizes)); }
};

class TorchSparse {
 public:
  /// Looks up, once, the names that the module `spotweld.sparse._host` defines. Unless it is
  /// None, `admit_gpu` is called with a GPU's number before work on it, and may raise.
  TorchSparse(TorchHost& host, nb::handle names, nb::object admit_gpu)
      : host_(host),
        admit_gpu_(std::move(admit_gpu)),
        indices_(names.attr("indices")),
        values_(names.attr("values")),
        is_coalesced_(names.attr("is_coalesced")),
        view_as_real_(names.attr("view_as_real")),
        default_dtype_(names.attr("default_dtype")),
        untracked_(names.attr("untracked")),
        construct_(names.attr("construct")),
        keywords_(names.attr("KEYWORDS")),
        has_function_mode_(names.attr("has_function_mode")),
        assemble_(names.attr("assemble")),
        complex_dtypes_(names.attr("COMPLEX_DTYPES")) {
    for (const nb::handle dtype : complex_dtypes_.attr("values")()) complex_list_.push_back(dtype);
  }

  nb::object mul_sparse(nb::handle x, nb::handle y) const {
    std::optional<Untracked> untracked(std::in_place, *this);
    const BorrowedCoo left = borrow_coo(x);
    const BorrowedCoo right = borrow_coo(y, left.device);
    untracked.reset();
    return result_of(left.device, left.work() + right.work(),
                     [&](auto& output, auto& runner) { mul(left, right, output, runner); });
  }

  nb::object mul_dense(nb::handle x, nb::handle y) const {
    const BorrowedCoo left = borrow_coo(x);
    const sparse::Dense right = borrow_dense(y, left.device);
    return mul_by(left, right, std::max(left.work(), element_count(right.sizes)));
  }

  nb::object mul_number(nb::handle x, nb::handle y) const {
    sparse::Number number;
    const nb::object default_dtype = default_dtype_();
    for (const DType dtype : {DType::F16, DType::BF16, DType::F64}) {
      if (default_dtype.is(host_.dtype(dtype))) number.default_float = dtype;
    }
    std::array<double, 2> storage{};
    if (PyComplex_Check(y.ptr())) {
      storage = {PyComplex_RealAsDouble(y.ptr()), PyComplex_ImagAsDouble(y.ptr())};
      number.value = {{DType::F64, true}, storage.data()};
    } else if (const std::optional<Scalar> scalar = scalar_of(y)) {
      scalar->store(storage.data());
      number.value = {{scalar->dtype()}, storage.data()};
    } else {
      fail(ErrorKind::Unsupported, "the number {} does not fit in int64", nb::repr(y).c_str());
    }
    const BorrowedCoo left = borrow_coo(x);
    return mul_by(left, number, left.work());
  }

  nb::object coalesce(nb::handle x) const {
    const BorrowedCoo operand = borrow_coo(x);
    return result_of(operand.device, operand.work(), [&](auto& output, auto& runner) {
      sparse::coalesce(operand, output, runner);
    });
  }

  nb::object blocks_at(nb::handle x, nb::handle indices, bool is_coalesced,
                       const Dims& block) const {
    const BorrowedCoo operand = borrow_coo(x);
    const sparse::Pattern where =
        pattern_of(host_.borrow(indices, operand.device), operand.pattern.sizes, is_coalesced);
    nb::object blocks;
    run_on(operand.device, [&](auto& runner) {
      void* data = nullptr;
      blocks = allocate(joined({where.count}, block), operand.values.element, data, operand.device);
      const nb::gil_scoped_release unlocked;
      sparse::blocks_at(operand, where, block, data, runner);
    });
    return blocks;
  }

#if SPOTWELD_CPU
  /// For the benchmark: the seconds that so many products take a C++ caller, on the same threads.
  double time_mul(nb::handle x, nb::handle y, int calls) const {
    const BorrowedCoo left = borrow_coo(x, kCpu);
    const BorrowedCoo right = borrow_coo(y, kCpu);
    Threads& threads = host_.threads();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) sparse::mul<sparse::Coo>(left, right, threads);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
#endif

 private:
  /// Holds a guard entered. Making one takes longer than entering it, so it is kept for the next.
  class Untracked {
   public:
    explicit Untracked(const TorchSparse& torch)
        : torch_(torch), guard_(std::move(torch.spare_guard_)) {
      if (!guard_.is_valid()) guard_ = torch.untracked_();
      guard_.attr(torch.enter_)();
    }
    Untracked(const Untracked&) = delete;
    ~Untracked() {
      PyObject* const result = PyObject_CallMethodObjArgs(guard_.ptr(), torch_.exit_.ptr(), Py_None,
                                                          Py_None, Py_None, nullptr);
      if (result == nullptr) PyErr_WriteUnraisable(guard_.ptr());
      Py_XDECREF(result);
      torch_.spare_guard_ = std::move(guard_);
    }

   private:
    const TorchSparse& torch_;
    nb::object guard_;
  };

  /// Has PyTorch allocate a result.
  struct TorchOutput final : sparse::Output {
    TorchOutput(const TorchSparse& torch, DeviceId device) : torch(torch), device(device) {}

    Buffers allocate(const sparse::ResultSpec& spec) override {
      const nb::gil_scoped_acquire locked;
      void* indices_data = nullptr;
      void* values_data = nullptr;
      indices = torch.allocate({std::ssize(spec.sparse_sizes), spec.count}, {DType::I64},
                               indices_data, device);
      values = torch.allocate(joined({spec.count}, spec.block), spec.element, values_data, device);
      sizes = tuple_of(joined(spec.sparse_sizes, spec.block));
      return {static_cast<int64_t*>(indices_data), values_data};
    }

    const TorchSparse& torch;
    DeviceId device;
    nb::object indices;
    nb::object values;
    nb::object sizes;
  };

  /// Calls `body` with the CPU's threads, or with a GPU's queue.
  template <typename Body>
  void run_on(DeviceId device, [[maybe_unused]] const Body& body) const {
#if SPOTWELD_CPU
    if (device == kCpu) return body(host_.threads());
#else
    if (device == kCpu) fail(ErrorKind::Unsupported, "this build of Spotweld has no CPU target");
#endif
    if (device != kCpu && !admit_gpu_.is_none()) admit_gpu_(device);
    target_for(device);  // Says what is missing, if anything is.
#if SPOTWELD_CUDA
    body(*current_queue(host_, device));
#endif
  }

  template <typename Operation>
  nb::object result_of(DeviceId device, int64_t work, const Operation& operation) const {
    TorchOutput output(*this, device);
    run_on(device, [&](auto& runner) {
      std::optional<nb::gil_scoped_release> unlocked;
      if (device != kCpu || work >= kValuesWorthTheGil) unlocked.emplace();
      operation(output, runner);
    });
    if (has_function_mode_().ptr() == Py_True)
      return assemble_(output.indices, output.values, output.sizes);
    const nb::tuple arguments = nb::make_tuple(output.indices, output.values, output.sizes);
    return owned(PyObject_Call(construct_.ptr(), arguments.ptr(), keywords_.ptr()));
  }

  template <typename Operand>
  nb::object mul_by(const BorrowedCoo& x, const Operand& y, int64_t work) const {
    return result_of(x.device, work,
                     [&](auto& output, auto& runner) { mul(x, y, output, runner); });
  }

  nb::object allocate(const Dims& sizes, sparse::Element element, void*& data,
                      DeviceId device) const {
    nb::object dtype = nb::borrow(host_.dtype(element.dtype));
    if (element.is_complex) dtype = complex_dtypes_[dtype];
    return host_.allocate(tuple_of(sizes), tuple_of(contiguous_strides(sizes)), dtype, data,
                          device);
  }

  /// As in eager, a tensor with no dimensions may stay on the CPU.
  sparse::Dense borrow_dense(nb::handle tensor, DeviceId device) const {
    const nb::object dtype = nb::getattr(tensor, dtype_);
    const bool is_complex =
        std::ranges::any_of(complex_list_, [&](nb::handle x) { return x.is(dtype); });
    const nb::object real = is_complex ? view_as_real_(tensor) : nb::borrow(tensor);
    const Argument array = host_.borrow_anywhere(real);
    sparse::Dense dense{{array.dtype, is_complex}, array.data};
    dense.is_on_host = array.device == kCpu && array.sizes.size() == (is_complex ? 1 : 0);
    if (!dense.is_on_host) check_same_device(device, array.device);
    for (size_t d = 0; d + (is_complex ? 1 : 0) < array.sizes.size(); ++d) {
      dense.sizes.push_back(array.sizes[d]);
      dense.strides.push_back(array.strides[d] / dense.element.parts());
    }
    return dense;
  }

  /// The sparse dimensions are the first of `sizes`.
  static sparse::Pattern pattern_of(const Argument& array, Dims sizes, bool is_coalesced) {
    if (array.dtype != DType::I64 || array.sizes.size() != 2 ||
        array.sizes[0] > std::ssize(sizes)) {
      fail(ErrorKind::Runtime, "indices into shape {} cannot be {}{}", to_string(sizes),
           name_of(array.dtype), to_string(array.layout().sizes));
    }
    sizes.resize(static_cast<size_t>(array.sizes[0]));
    return {std::move(sizes), array.sizes[1],   static_cast<const int64_t*>(array.data),
            array.strides[0], array.strides[1], is_coalesced};
  }

  BorrowedCoo borrow_coo(nb::handle tensor, std::optional<DeviceId> device = {}) const {
    nb::object indices = indices_(tensor);
    nb::object values = values_(tensor);
    const Dims sizes = dims_of(nb::getattr(tensor, shape_));
    const Argument array = host_.borrow_anywhere(indices);
    if (device) check_same_device(*device, array.device);
    BorrowedCoo coo{{pattern_of(array, sizes, is_coalesced_(tensor).ptr() == Py_True),
                     borrow_dense(values, array.device)},
                    std::move(indices),
                    std::move(values),
                    array.device};
    if (coo.sizes() != sizes) {
      fail(ErrorKind::Runtime, "a sparse tensor of shape {} cannot have values of shape {}",
           to_string(sizes), to_string(coo.values.sizes));
    }
    return coo;
  }

  TorchHost& host_;
  nb::object admit_gpu_;
  nb::object indices_;
  nb::object values_;
  nb::object is_coalesced_;
  nb::object view_as_real_;
  nb::object default_dtype_;
  nb::object untracked_;
  mutable nb::object spare_guard_;
  nb::object construct_;
  nb::object keywords_;
  nb::object has_function_mode_;
  nb::object assemble_;
  nb::object complex_dtypes_;
  std::vector<nb::handle> complex_list_;
  // Interned, or the types' caches of attributes would not know them.
  nb::object shape_ = nb::steal(PyUnicode_InternFromString("shape"));
  nb::object dtype_ = nb::steal(PyUnicode_InternFromString("dtype"));
  nb::object enter_ = nb::steal(PyUnicode_InternFromString("__enter__"));
  nb::object exit_ = nb::steal(PyUnicode_InternFromString("__exit__"));
};

}  // namespace

void bind_sparse(nb::module_& module) {
  nb::class_<TorchSparse>(module, "Sparse")
      .def(nb::init<TorchHost&, nb::handle, nb::object>(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::keep_alive<1, 2>())
      .def("mul_sparse", &TorchSparse::mul_sparse)
      .def("mul_dense", &TorchSparse::mul_dense)
      .def("mul_number", &TorchSparse::mul_number)
      .def("coalesce", &TorchSparse::coalesce)
#if SPOTWELD_CPU
      .def("time_mul", &TorchSparse::time_mul)
#endif
#if SPOTWELD_CUDA
      .def_static("index_source", &sparse::gpu::index_source)
#endif
      .def("blocks_at", &TorchSparse::blocks_at);
}

}  // namespace spotweld
