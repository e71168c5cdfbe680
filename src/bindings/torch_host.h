#pragma once
#include <nanobind/nanobind.h>

#include <optional>
#include <vector>

#include "bindings/casters.h"
#include "bindings/dlpack.h"
#include "spotweld/compiler/region.h"
#include "spotweld/platform/openmp.h"

namespace spotweld {

namespace nb = nanobind;

/// What a running region needs from PyTorch, reached through Python objects so that nothing links
/// libtorch. Every method needs the GIL.
class TorchHost final : public Modes {
 public:
  /// Looks up, once, the names that the module `spotweld._torch.host` defines.
  explicit TorchHost(nb::handle names);
  /// Looks up the module `spotweld._devices`' names again, for a test that has replaced them.
  void reload_devices(nb::handle names) { gpus_ = Gpus(names); }

  /// Throws Unsupported if PyTorch must see each op, for a mode or a transform.
  void require_plain_execution() const;
  /// The same for a call that autograd records, which PyTorch may want to check or to repeat.
  void require_plain_recording() const;
  bool records_gradients() const;
  bool is_on(Mode mode) const override;

  /// Runs one call in PyTorch, and gives the tensors that it returns. `values` are by Ref.
  nb::object run(const Call& call, std::span<const nb::object> values, DeviceId device) const;

  /// Throws Unsupported unless `object` is a number, or a plain tensor on the CPU or a CUDA GPU.
  Argument borrow_anywhere(nb::handle object) const;
  /// The same, for a tensor that must be on `device`.
  Argument borrow(nb::handle object, DeviceId device = kCpu) const;
  /// On any device. Also says which of them need a gradient.
  std::vector<Argument> borrow_all(const nb::tuple& objects) const;
  /// The same for tensors of any Form, which it replaces with plain views of their memory.
  std::vector<Argument> borrow_memory(nb::tuple& objects) const;
  /// The view that shows plain memory in a form.
  nb::object in_form(nb::object memory, Form form) const;
  nb::object pairs_of(nb::handle complex) const { return view_as_real_(complex); }

  nb::handle dtype(DType dtype) const { return dtypes_[static_cast<size_t>(dtype)]; }

  /// Returns a new tensor, and its address in `data`. A GPU must be the current device, as it is
  /// while its `current_queue` lives.
  nb::object allocate(nb::handle sizes, nb::handle strides, nb::handle dtype, void*& data,
                      DeviceId device = kCpu) const;

  /// The same for floats on the CPU, in memory from platform/block_pool.h. PyTorch cannot enlarge
  /// it.
  nb::object allocate_pooled(const OutputSpec& spec, void*& data) const;

  /// Allocates `count` i64 seeds, and draws them from PyTorch's generator for that device. Drawing
  /// them together or one at a time gives the same seeds.
  nb::object draw_seeds(int count, void*& data, DeviceId device) const;

  DeviceId current_device() const { return nb::cast<DeviceId>(gpus_.current_device()); }
  /// Makes a GPU the current device, and returns the one to give to `leave_device`.
  DeviceId enter_device(DeviceId gpu) const { return nb::cast<DeviceId>(gpus_.enter_device(gpu)); }
  void leave_device(DeviceId previous) const noexcept;
  /// The calling thread's. Autograd sets its own threads' to those of the forward pass.
  void* current_stream(DeviceId gpu) const;

  /// `offset` counts from the first element of `base`.
  nb::object view(nb::handle base, nb::handle sizes, nb::handle strides, int64_t offset) const;

  /// Tells autograd that a tensor was overwritten.
  void bump_version(nb::handle tensor) const;

  /// Adds a node to the autograd graph: see bindings/autograd.h. The arguments are its description,
  /// and then its inputs.
  void record(const nb::tuple& arguments) const { record_(*arguments); }
  /// Whether the backward pass that is running will leave its saved tensors for another.
  bool keeps_graph() const;
  /// Whether kernels can read this cotangent, and would lose nothing that it carries.
  bool is_plain_cotangent(nb::handle tensor) const;
  /// Calls `backward` on plain tensors, as often as it takes to serve cotangents that are not.
  nb::object adapt_cotangents(nb::handle backward, const nb::tuple& cotangents) const {
    return adapt_cotangents_(backward, cotangents);
  }

  bool is_profiling() const { return nb::getattr(profiler_, is_profiler_enabled_).is(Py_True); }
  /// A context manager that records an event of this name.
  nb::object profiler_range(const char* name) const { return profiler_range_(name); }

  /// PyTorch's threads, as configured for the calling thread.
  Threads& threads();

 private:
  struct Gpus {
    explicit Gpus(nb::handle names);

    const dlpack::ExchangeApi* exchange;  // It lends the CPU's tensors too.
    nb::object empty_strided;
    nb::object current_device;
    nb::object enter_device;
    nb::object leave_device;
  };

  bool is_plain_tensor(nb::handle object) const;
  bool has_dual_level() const;
  nb::list to_python(const Operand::List& operands, std::span<const nb::object> values) const;

  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::tuple dtypes_;
  nb::object empty_strided_;
  nb::object as_strided_;
  nb::object storage_offset_;
  nb::object random_;
  nb::object increment_version_;
  nb::object get_num_threads_;
  nb::object is_grad_enabled_;
  nb::tuple interception_hints_;
  nb::object interception_;
  nb::object is_anomaly_enabled_;
  nb::object saved_tensor_hooks_;
  nb::object recording_interception_;
  nb::tuple modes_;
  nb::object run_op_;
  nb::object forward_ad_;
  nb::object record_;
  nb::object keeps_graph_;
  nb::object is_neg_;
  nb::object is_complex_;
  nb::object is_conj_;
  nb::object conj_;
  nb::object neg_view_;
  nb::object view_as_real_;
  nb::object view_as_complex_;
  nb::object adapt_cotangents_;
  nb::object profiler_;
  nb::object profiler_range_;
  nb::str is_profiler_enabled_{"_is_profiler_enabled"};
  nb::str current_level_{"_current_level"};
  nb::str requires_grad_{"requires_grad"};
  Gpus gpus_;
  OpenMpThreads threads_;
};

/// The value of a Python bool, int or float that fits a Scalar.
std::optional<Scalar> scalar_of(nb::handle object);

}  // namespace spotweld
