#include "bindings/script_values.h"

#include <nanobind/stl/string.h>

#include "spotweld/support/error.h"

namespace spotweld::torchscript {
namespace {

bool is_instance(nb::handle object, nb::handle type) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

nb::object checked(PyObject* fresh) {
  if (fresh == nullptr) throw nb::python_error();
  return nb::steal(fresh);
}

nb::object str_of(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

}  // namespace

Handle handle_of(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) { Py_DECREF(held); }};
}

ValueConverter::ValueConverter(nb::handle names)
    : tensor_type_(names.attr("Tensor")),
      device_type_(names.attr("Device")),
      script_object_type_(names.attr("ScriptObject")),
      fields_of_(names.attr("fields_of")),
      make_object_(names.attr("make_object")) {}

bool ValueConverter::is_script_object(nb::handle object) const {
  return is_instance(object, script_object_type_);
}

Value ValueConverter::to_value(nb::handle object, Depth depth) const {
  PyObject* const raw = object.ptr();
  if (is_instance(object, tensor_type_)) return make_tensor(handle_of(object));
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  // Exact types, since an enum's members must stay what they are.
  if (int64_t integer = 0; PyLong_CheckExact(raw) && nb::try_cast(object, integer)) return integer;
  if (PyFloat_CheckExact(raw)) return PyFloat_AsDouble(raw);
  if (std::string text; PyUnicode_CheckExact(raw) && nb::try_cast(object, text)) {
    return make_string(std::move(text));
  }
  if (is_script_object(object)) return handle_of(object);
  if (PyList_Check(raw))
    return make_container(ContainerKind::List, to_values(object, depth.inside()));
  if (PyTuple_Check(raw)) {
    Value tuple = make_container(ContainerKind::Tuple, to_values(object, depth.inside()));
    if (!PyTuple_CheckExact(raw) && nb::hasattr(object, "_fields")) {
      tuple.container()->type = handle_of(object.type());
    }
    return tuple;
  }
  if (PyDict_Check(raw)) return to_dict(object, ContainerKind::Dict, depth);
  if (is_instance(object, device_type_)) {
    return Device{*to_value(nb::str(object)).as<String>()};
  }
  const nb::object fields = fields_of_(object);
  if (fields.is_none()) return handle_of(object);
  Value instance = to_dict(fields, ContainerKind::Object, depth);
  instance.container()->type = handle_of(object.type());
  return instance;
}

std::vector<Value> ValueConverter::to_values(nb::handle sequence, Depth depth) const {
  const nb::object fast = checked(PySequence_Fast(sequence.ptr(), "expected a sequence"));
  std::vector<Value> values;
  values.reserve(static_cast<size_t>(PySequence_Fast_GET_SIZE(fast.ptr())));
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(fast.ptr()); ++i) {
    values.push_back(to_value(nb::borrow(PySequence_Fast_GET_ITEM(fast.ptr(), i)), depth));
  }
  return values;
}

Value ValueConverter::to_dict(nb::handle dict, ContainerKind kind, Depth depth) const {
  Value value = make_container(kind, to_values(dict.attr("values")(), depth.inside()));
  value.container()->keys = to_values(dict.attr("keys")(), depth.inside());
  return value;
}

nb::object ValueConverter::to_python(const Value& value, const TensorMaker& stand_in,
                                     Depth depth) const {
  if (const LazyTensor* tensor = value.tensor()) {
    if (stand_in) return stand_in(*tensor);
    ensure(tensor->handle != nullptr, "a tensor exists before the host gets it");
    return nb::borrow(object_of(tensor->handle));
  }
  if (const auto* integer = value.as<int64_t>()) return nb::int_(*integer);
  if (const auto* real = value.as<double>()) return nb::float_(*real);
  if (const auto* flag = value.as<bool>()) return nb::bool_(*flag);
  if (const auto* text = value.as<String>()) return str_of(**text);
  if (const auto* device = value.as<Device>()) return device_type_(str_of(*device->name));
  if (const auto* handle = value.as<Handle>()) return nb::borrow(object_of(*handle));
  return value.container() ? container_to_python(*value.container(), stand_in, depth) : nb::none();
}

nb::tuple ValueConverter::to_tuple(std::span<const Value> values, const TensorMaker& stand_in,
                                   Depth depth) const {
  nb::object tuple = checked(PyTuple_New(std::ssize(values)));
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, to_python(values[i], stand_in, depth).release().ptr());
  }
  return nb::steal<nb::tuple>(tuple.release());
}

nb::object ValueConverter::container_to_python(const Container& container,
                                               const TensorMaker& stand_in, Depth depth) const {
  const nb::tuple items = to_tuple(container.items, stand_in, depth.inside());
  const nb::handle type = container.type ? object_of(container.type) : nb::handle(Py_None);
  if (container.kind == ContainerKind::List) return nb::list(nb::handle(items));
  if (container.kind == ContainerKind::Tuple)
    return type.is_none() ? nb::object(items) : type(*items);
  nb::dict dict;
  for (size_t i = 0; i < container.keys.size(); ++i)
    dict[to_python(container.keys[i], {}, depth.inside())] = items[i];
  return container.kind == ContainerKind::Dict ? nb::object(dict) : make_object_(type, dict);
}

}  // namespace spotweld::torchscript
