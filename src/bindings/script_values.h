// Converts between Python's objects and a script's values.
#pragma once
#include <nanobind/nanobind.h>

#include <functional>
#include <span>

#include "spotweld/torchscript/value.h"

namespace spotweld::torchscript {

namespace nb = nanobind;

/// A handle holds a reference, so the last one must go while the GIL is held.
Handle handle_of(nb::handle object);
inline nb::handle object_of(const Handle& handle) { return static_cast<PyObject*>(handle.get()); }

class ValueConverter {
 public:
  using TensorMaker = std::function<nb::object(const LazyTensor&)>;

  /// `names` is the module `spotweld._jit.host`.
  explicit ValueConverter(nb::handle names);

  /// Copies containers. What a script has no value for becomes a handle.
  Value to_value(nb::handle object, Depth depth = {}) const;
  std::vector<Value> to_values(nb::handle sequence, Depth depth = {}) const;

  /// Tensors must exist, unless `stand_in` is there to replace them.
  nb::object to_python(const Value& value, const TensorMaker& stand_in = {},
                       Depth depth = {}) const;
  nb::tuple to_tuple(std::span<const Value> values, const TensorMaker& stand_in = {},
                     Depth depth = {}) const;

  /// Whether it is a module or a class instance that lives in TorchScript's own memory.
  bool is_script_object(nb::handle object) const;

 private:
  Value to_dict(nb::handle dict, ContainerKind kind, Depth depth) const;
  nb::object container_to_python(const Container& container, const TensorMaker& stand_in,
                                 Depth depth) const;

  nb::object tensor_type_;
  nb::object device_type_;
  nb::object script_object_type_;
  nb::object fields_of_;
  nb::object make_object_;
};

}  // namespace spotweld::torchscript
