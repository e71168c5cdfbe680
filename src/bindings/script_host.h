#pragma once
#include "bindings/script_values.h"
#include "bindings/torch_host.h"
#include "spotweld/torchscript/host.h"

namespace spotweld::torchscript {

/// PyTorch as the executor's host. Every method needs the GIL.
class ScriptHost final : public Host {
 public:
  /// `names` is the module `spotweld._jit.host`. `options` are a `spotweld._options.Options`.
  ScriptHost(const TorchHost& tensors, nb::handle names, nb::object options);

  const ValueConverter& converter() const { return *converter_; }

  DispatchState dispatch_state() const override;
  bool records_gradients() const override { return tensors_.records_gradients(); }
  std::string name_of(DeviceId device) const override;
  std::variant<Residence, std::string> locate(const std::string& device) const override;
  std::optional<Argument> describe(const Handle& tensor) const override;
  bool needs_gradient(const Handle& tensor) const override;
  Value attribute(const Handle& object, const std::string& name) const override;
  void set_attribute(const Handle& object, const std::string& name,
                     const Value& value) const override;
  Original original_of(const Handle& finder, const Handle& object) const override;
  void share(const Handle& finder, const Handle& object, const Original& original) const override;
  void refill(const Original& original, const Value& value) const override;
  bool is_passed_by_reference(const Handle& argument) const override;
  int64_t identity(const Handle& object) const override;
  std::optional<Value> convert(const Value& argument, const Type& type) const override;
  std::vector<std::string> overloads(const std::string& name) const override;
  std::unique_ptr<HostOp> link(const Schema* schema, const Handle& callee) const override;
  std::unique_ptr<HostRegion> compile(Program program, std::vector<int> donated,
                                      HostRegion::Fallback fallback) const override;
  void poll() const override;
  void raise(const std::string& type, const std::string& message) const override;

 private:
  std::optional<DType> dtype_of(nb::handle dtype) const;

  const TorchHost& tensors_;
  nb::object names_;
  nb::object options_;
  bool fuses_gpus_;
  // Shared with ops and regions, which an autograd graph may keep after the host has gone.
  std::shared_ptr<const ValueConverter> converter_;
  nb::object get_default_dtype_;
  nb::object is_any_autocast_enabled_;
  nb::object get_attribute_;
  nb::str requires_grad_{"requires_grad"};
};

/// An `Explainer` of spotweld/_explain/explainer.py.
class PythonObserver final : public Observer {
 public:
  explicit PythonObserver(nb::handle explainer) : explainer(explainer) {}

  void fallback(const std::string& op, const std::string& reason) override;
  void ran(std::span<const Value> inputs, std::span<const Value> outputs) override;

  const nb::handle explainer;
};

}  // namespace spotweld::torchscript
