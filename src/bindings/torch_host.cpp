#include "bindings/torch_host.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "spotweld/compiler/profiling.h"
#include "spotweld/platform/block_pool.h"

namespace spotweld {
namespace {

const dlpack::ExchangeApi* exchange_api_in(const nb::object& table) {
  const auto* api = static_cast<const dlpack::ExchangeApi*>(
      PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  // A later major version may list the tables of earlier ones. All begin with the same header.
  while (api->major_version > dlpack::kMajorVersion && api->previous != nullptr)
    api = static_cast<const dlpack::ExchangeApi*>(api->previous);
  if (api->major_version != dlpack::kMajorVersion || api->borrow == nullptr) {
    fail(ErrorKind::Runtime, "this PyTorch lends tensors by DLPack {}.{}, and Spotweld needs {}.x",
         api->major_version, api->minor_version, dlpack::kMajorVersion);
  }
  return api;
}

DType dtype_of(const dlpack::Descriptor& tensor) {
  using enum dlpack::TypeCode;
  const auto is = [&](dlpack::TypeCode code, int bits) {
    return tensor.type_code == code && tensor.type_bits == bits;
  };
  if (is(Float, 32)) return DType::F32;
  if (is(BFloat, 16)) return DType::BF16;
  if (is(Float, 16)) return DType::F16;
  if (is(Float, 64)) return DType::F64;
  if (is(Int, 64)) return DType::I64;
  if (is(Int, 32)) return DType::I32;
  if (is(Int, 16)) return DType::I16;
  if (is(Int, 8)) return DType::I8;
  if (is(UInt, 8)) return DType::U8;
  if (is(Bool, 8)) return DType::Bool;
  fail(ErrorKind::Unsupported, "an argument has a dtype that kernels lack");
}

void* first_element(const dlpack::Descriptor& tensor) {
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

bool is_true(const nb::object& object) { return PyObject_IsTrue(object.ptr()) == 1; }

}  // namespace

std::optional<Scalar> scalar_of(nb::handle object) {
  if (PyBool_Check(object.ptr())) return Scalar(object.ptr() == Py_True);
  if (PyFloat_Check(object.ptr())) return Scalar(PyFloat_AsDouble(object.ptr()));
  if (int64_t value = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, value)) return value;
  return std::nullopt;
}

TorchHost::Gpus::Gpus(nb::handle names)
    : exchange(exchange_api_in(names.attr("EXCHANGE_API"))),
      empty_strided(names.attr("empty_strided")),
      current_device(names.attr("current_device")),
      enter_device(names.attr("enter_device")),
      leave_device(names.attr("leave_device")) {}

TorchHost::TorchHost(nb::handle names)
    : tensor_type_(names.attr("Tensor")),
      parameter_type_(names.attr("Parameter")),
      dtypes_(nb::object(names.attr("DTYPES"))),
      empty_strided_(names.attr("empty_strided")),
      as_strided_(tensor_type_.attr("as_strided")),
      storage_offset_(tensor_type_.attr("storage_offset")),
      random_(names.attr("fill_with_seeds")),
      increment_version_(names.attr("increment_version")),
      get_num_threads_(names.attr("get_num_threads")),
      is_grad_enabled_(names.attr("is_grad_enabled")),
      interception_hints_(nb::object(names.attr("INTERCEPTION_HINTS"))),
      interception_(names.attr("interception")),
      is_anomaly_enabled_(names.attr("is_anomaly_enabled")),
      saved_tensor_hooks_(names.attr("saved_tensor_hooks")),
      recording_interception_(names.attr("recording_interception")),
      modes_(nb::object(names.attr("MODES"))),
      run_op_(names.attr("run_op")),
      forward_ad_(names.attr("forward_ad")),
      record_(names.attr("record")),
      keeps_graph_(names.attr("keeps_graph")),
      is_neg_(tensor_type_.attr("is_neg")),
      is_complex_(tensor_type_.attr("is_complex")),
      is_conj_(tensor_type_.attr("is_conj")),
      conj_(tensor_type_.attr("conj")),
      neg_view_(tensor_type_.attr("_neg_view")),
      view_as_real_(names.attr("view_as_real")),
      view_as_complex_(names.attr("view_as_complex")),
      adapt_cotangents_(names.attr("adapt_cotangents")),
      profiler_(names.attr("profiler")),
      profiler_range_(names.attr("profiler_range")),
      gpus_(names.attr("devices")),
      threads_(nb::cast<std::string>(names.attr("LIBRARY"))) {
  if (is_true(names.attr("PYTHON_HAS_PERF_MAP"))) start_perf_map();
}

bool TorchHost::is_plain_tensor(nb::handle object) const {
  return object.type().is(tensor_type_) || object.type().is(parameter_type_);
}

bool TorchHost::has_dual_level() const {
  return nb::cast<int>(nb::getattr(forward_ad_, current_level_)) >= 0;
}

void TorchHost::require_plain_execution() const {
  bool suspect = has_dual_level();
  for (const nb::handle hint : interception_hints_) suspect = suspect || is_true(hint());
  if (!suspect) return;
  const nb::object reason = interception_();
  if (!reason.is_none()) fail(ErrorKind::Unsupported, "{}", nb::cast<std::string>(reason));
}

void TorchHost::require_plain_recording() const {
  if (!is_true(is_anomaly_enabled_()) && saved_tensor_hooks_(false).is_none()) return;
  const nb::object reason = recording_interception_();
  if (!reason.is_none()) fail(ErrorKind::Unsupported, "{}", nb::cast<std::string>(reason));
}

bool TorchHost::is_on(Mode mode) const { return is_true(modes_[static_cast<size_t>(mode)]()); }

nb::list TorchHost::to_python(const Operand::List& operands,
                              std::span<const nb::object> values) const {
  nb::list list;
  for (const auto& [operand] : operands) {
    if (const auto* ref = std::get_if<Ref>(&operand)) {
      list.append(values[static_cast<size_t>(ref->id)]);
    } else if (const auto* number = std::get_if<Scalar>(&operand)) {
      list.append(number->dtype() == DType::Bool ? nb::cast(number->as_bool())
                  : is_float(number->dtype())    ? nb::cast(number->as_double())
                                                 : nb::cast(number->as_int()));
    } else if (const auto* text = std::get_if<std::string>(&operand)) {
      list.append(*text);
    } else if (const auto* type = std::get_if<DType>(&operand)) {
      list.append(dtype(*type));
    } else if (const auto* format = std::get_if<MemoryFormat>(&operand)) {
      list.append(*format);
    } else if (const auto* z = std::get_if<ComplexNumber>(&operand)) {
      list.append(nb::steal(PyComplex_FromDoubles(z->real.as_double(), z->imaginary.as_double())));
    } else if (const auto* pair = std::get_if<ComplexDType>(&operand)) {
      list.append(dtype(pair->part).attr("to_complex")());
    } else if (const auto* items = std::get_if<Operand::List>(&operand)) {
      list.append(to_python(*items, values));
    } else {
      list.append(nb::none());
    }
  }
  return list;
}

nb::object TorchHost::run(const Call& call, std::span<const nb::object> values,
                          DeviceId device) const {
  return run_op_(call.op, to_python(call.operands, values), device);
}

bool TorchHost::records_gradients() const { return is_true(is_grad_enabled_()); }

bool TorchHost::keeps_graph() const { return is_true(keeps_graph_()); }

bool TorchHost::is_plain_cotangent(nb::handle tensor) const {
  if (!is_plain_tensor(tensor) || has_dual_level()) return false;
  try {
    borrow_anywhere(tensor);
  } catch (const Error&) {
    return false;
  }
  return true;
}

std::vector<Argument> TorchHost::borrow_all(const nb::tuple& objects) const {
  const bool records = records_gradients();
  std::vector<Argument> borrowed;
  borrowed.reserve(objects.size());
  for (const nb::handle object : objects) {
    Argument& argument = borrowed.emplace_back(borrow_anywhere(object));
    argument.needs_gradient =
        records && argument.is_tensor && is_true(nb::getattr(object, requires_grad_));
  }
  return borrowed;
}

std::vector<Argument> TorchHost::borrow_memory(nb::tuple& objects) const {
  nb::list views;
  std::vector<Form> forms;
  for (const nb::handle object : objects) {
    nb::object memory = nb::borrow(object);
    Form& form = forms.emplace_back();
    if (is_plain_tensor(object)) {
      form.is_complex = is_true(is_complex_(object));
      form.is_conjugate = form.is_complex && is_true(is_conj_(object));
      form.is_negated = is_true(is_neg_(object));
    }
    try {
      if (form.is_negated) memory = neg_view_(memory);
      if (form.is_conjugate) memory = conj_(memory);
      if (form.is_complex) memory = view_as_real_(memory);
    } catch (const nb::python_error&) {
      fail(ErrorKind::Unsupported, "an argument has no strided memory");
    }
    views.append(memory);
  }
  objects = nb::tuple(views);
  std::vector<Argument> borrowed = borrow_all(objects);
  for (size_t i = 0; i < borrowed.size(); ++i) {
    borrowed[i].form = forms[i];
    if (!borrowed[i].is_tensor) continue;
    const int64_t period = std::max(2, 8 / byte_size(borrowed[i].dtype));
    borrowed[i].misalignment =
        static_cast<int>(nb::cast<int64_t>(storage_offset_(objects[i])) % period);
  }
  return borrowed;
}

nb::object TorchHost::in_form(nb::object memory, Form form) const {
  if (form.is_complex) memory = view_as_complex_(memory);
  if (form.is_conjugate) memory = conj_(memory);
  if (form.is_negated) memory = neg_view_(memory);
  return memory;
}

Argument TorchHost::borrow(nb::handle object, DeviceId device) const {
  const Argument argument = borrow_anywhere(object);
  if (argument.is_tensor && argument.device != device) {
    fail(ErrorKind::Unsupported, "an argument is not on {}",
         device == kCpu ? "the CPU" : fmt::format("cuda:{}", device));
  }
  return argument;
}

Argument TorchHost::borrow_anywhere(nb::handle object) const {
  if (!is_plain_tensor(object)) {
    if (const auto number = scalar_of(object)) return {.is_tensor = false, .number = *number};
    fail(ErrorKind::Unsupported, "an argument is of type {}", nb::inst_name(object).c_str());
  }
  // DLPack does not show the bit.
  if (is_neg_(object).is(Py_True)) fail(ErrorKind::Unsupported, "an argument is a negated view");
  dlpack::Descriptor tensor{};
  if (gpus_.exchange->borrow(object.ptr(), &tensor) != 0) {
    PyErr_Clear();
    fail(ErrorKind::Unsupported, "an argument has no strided memory");
  }
  if (tensor.device_type != dlpack::kCpu && tensor.device_type != dlpack::kCuda) {
    fail(ErrorKind::Unsupported, "an argument is on neither the CPU nor a CUDA GPU");
  }
  const auto rank = static_cast<size_t>(tensor.rank);
  const std::span sizes(tensor.sizes, rank);
  if (tensor.data == nullptr && std::find(sizes.begin(), sizes.end(), 0) == sizes.end()) {
    fail(ErrorKind::Unsupported, "an argument has elements but no memory");
  }
  return {.dtype = dtype_of(tensor),
          .data = first_element(tensor),
          .sizes = sizes,
          .strides = {tensor.strides, rank},
          .device = tensor.device_type == dlpack::kCpu ? kCpu : tensor.device_id};
}

nb::object TorchHost::allocate(nb::handle sizes, nb::handle strides, nb::handle dtype, void*& data,
                               DeviceId device) const {
  nb::object fresh = (device == kCpu ? empty_strided_ : gpus_.empty_strided)(sizes, strides, dtype);
  dlpack::Descriptor tensor{};
  if (gpus_.exchange->borrow(fresh.ptr(), &tensor) != 0) throw nb::python_error();
  data = first_element(tensor);
  return fresh;
}

nb::object TorchHost::allocate_pooled(const OutputSpec& spec, void*& data) const {
  struct Lent : dlpack::Owned {
    Layout layout;
    std::shared_ptr<std::byte> memory;
  };
  auto lent = std::make_unique<Lent>();
  lent->layout = spec.layout;
  lent->memory = spotweld::allocate_pooled(spec.layout.span() * byte_size(spec.dtype));
  data = lent->memory.get();
  lent->major_version = dlpack::kMajorVersion;
  lent->release = [](dlpack::Owned* self) { delete static_cast<Lent*>(self); };
  lent->tensor = {
      .data = data,
      .device_type = dlpack::kCpu,
      .device_id = 0,
      .rank = static_cast<int32_t>(spec.layout.sizes.size()),
      .type_code = spec.dtype == DType::BF16 ? dlpack::TypeCode::BFloat : dlpack::TypeCode::Float,
      .type_bits = static_cast<uint8_t>(8 * byte_size(spec.dtype)),
      .type_lanes = 1,
      .sizes = lent->layout.sizes.data(),
      .strides = lent->layout.strides.data(),
      .byte_offset = 0};
  void* tensor = nullptr;
  if (gpus_.exchange->import_owned(lent.release(), &tensor) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(tensor));
}

nb::object TorchHost::draw_seeds(int count, void*& data, DeviceId device) const {
  return random_(
      allocate(nb::make_tuple(count), nb::make_tuple(1), dtype(DType::I64), data, device));
}

void TorchHost::leave_device(DeviceId previous) const noexcept {
  try {
    gpus_.leave_device(previous);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(gpus_.leave_device);
  }
}

void* TorchHost::current_stream(DeviceId gpu) const {
  void* stream = nullptr;
  if (gpus_.exchange->current_stream(dlpack::kCuda, gpu, &stream) != 0) throw nb::python_error();
  return stream;
}

nb::object TorchHost::view(nb::handle base, nb::handle sizes, nb::handle strides,
                           int64_t offset) const {
  if (offset == 0) return as_strided_(base, sizes, strides);
  return as_strided_(base, sizes, strides, nb::cast<int64_t>(storage_offset_(base)) + offset);
}

void TorchHost::bump_version(nb::handle tensor) const {
  increment_version_(nb::make_tuple(tensor));
}

Threads& TorchHost::threads() {
  // OpenMP's count is per thread, and PyTorch passes its own on when a thread first asks for it.
  thread_local bool configured = false;
  if (!configured) {
    get_num_threads_();
    configured = true;
  }
  return threads_;
}

}  // namespace spotweld
