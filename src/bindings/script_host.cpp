#include "bindings/script_host.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "bindings/torch_region.h"
#include "spotweld/torchscript/attributes.h"

namespace spotweld::torchscript {
namespace {

using Converter = std::shared_ptr<const ValueConverter>;

/// The last of `arguments` have the names in `keywords`, if that is given.
nb::object call_with(nb::handle function, const nb::tuple& arguments, nb::handle keywords = {}) {
  const size_t positional = arguments.size() - (keywords ? nb::len(keywords) : 0);
  PyObject* result = PyObject_Vectorcall(function.ptr(), PySequence_Fast_ITEMS(arguments.ptr()),
                                         positional, keywords.ptr());
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::list list_of(const Dims& dims) {
  nb::list list;
  for (const int64_t dim : dims) list.append(dim);
  return list;
}

class PythonOp final : public HostOp {
 public:
  /// `linked` is a `host.Linked`.
  PythonOp(Converter converter, nb::object linked, const Schema* schema, bool has_callee)
      : HostOp({nb::cast<bool>(linked.attr("is_pure")), nb::cast<bool>(linked.attr("is_composite")),
                nb::cast<bool>(linked.attr("is_autocast")),
                nb::cast<std::string>(linked.attr("reason")),
                nb::cast<bool>(linked.attr("is_autocast_on_gpus")),
                nb::cast<bool>(linked.attr("is_pointwise"))}),
        converter_(std::move(converter)),
        linked_(std::move(linked)),
        function_(linked_.attr("function")) {
    nb::list keywords;
    for (size_t i = 0; schema != nullptr && i < schema->parameters.size(); ++i) {
      const auto& [name, type, is_keyword_only] = schema->parameters[i];
      if (is_keyword_only && !has_callee) keywords.append(name);
      if (type.is_written && has_callee) written_.push_back(i);
    }
    if (keywords.size() > 0) keywords_ = nb::tuple(keywords);
  }

  Value call(std::span<const Value> operands) const override {
    const nb::tuple arguments = converter_->to_tuple(operands);
    Value result = converter_->to_value(call_with(function_, arguments, keywords_));
    for (const size_t i : written_) {
      Container* container = operands[i].container();
      if (container == nullptr) continue;
      const bool is_shared = container->is_shared;
      *container = std::move(*converter_->to_value(arguments[i]).container());
      if (is_shared) mark_shared(operands.subspan(i, 1));
      container->is_changed = true;
    }
    return result;
  }

  std::variant<Program, std::string> expand(std::span<const Value> operands,
                                            std::span<const TensorSpec> tensors) const override {
    const nb::object outcome = call_on_fakes("expand", operands, tensors);
    if (nb::isinstance<nb::str>(outcome)) return nb::cast<std::string>(outcome);
    return nb::cast<Program>(outcome);
  }

  bool hides_casts(std::span<const Value> operands,
                   std::span<const TensorSpec> tensors) const override {
    return nb::cast<bool>(call_on_fakes("hides_casts", operands, tensors));
  }

 private:
  nb::object call_on_fakes(const char* method, std::span<const Value> operands,
                           std::span<const TensorSpec> tensors) const {
    nb::list fakes;
    for (const auto& tensor : tensors) {
      fakes.append(linked_.attr("fake")(tensor.dtype, list_of(tensor.layout.sizes),
                                        list_of(tensor.layout.strides), tensor.device));
    }
    size_t next = 0;
    const auto stand_in = [&](const LazyTensor& /*tensor*/) { return fakes[next++]; };
    return linked_.attr(method)(converter_->to_tuple(operands, stand_in), fakes);
  }

  Converter converter_;
  nb::object linked_;
  nb::object function_;
  nb::object keywords_;
  std::vector<size_t> written_;  // The callee changes these in place, if they are containers.
};

class PythonRegion final : public HostRegion {
 public:
  /// `region` is a `_core.Region`, which returns a lone result bare.
  PythonRegion(Converter converter, nb::handle names, nb::object region, size_t result_count)
      : converter_(std::move(converter)),
        is_grad_enabled_(names.attr("is_grad_enabled")),
        is_inference_mode_(names.attr("is_inference_mode")),
        is_inference_(names.attr("Tensor").attr("is_inference")),
        forbids_writes_(names.attr("forbids_writes")),
        region_(std::move(region)),
        core_(nb::cast<TorchRegion&>(region_)),
        result_count_(result_count) {}

  std::vector<Value> run(std::span<const Value> arguments, Observer* observer) const override {
    const auto* own = static_cast<const PythonObserver*>(observer);
    const nb::object results =
        core_.run_observed(own != nullptr ? own->explainer : nb::handle(), to_args(arguments));
    if (result_count_ != 1) return converter_->to_values(results);
    return {converter_->to_value(results)};
  }

  bool may_object(std::span<const Value> arguments, std::span<const int> written) const override {
    const auto holds = [](nb::handle test, const Value& x) {
      return x.tensor() != nullptr && test(object_of(x.tensor()->handle)).is(Py_True);
    };
    const auto any_written = [&](nb::handle test) {
      return std::ranges::any_of(written, [&](int i) { return holds(test, arguments[i]); });
    };
    const auto needs_gradient = [&](const Value& x) {
      return x.tensor() != nullptr &&
             nb::getattr(object_of(x.tensor()->handle), requires_grad_).is(Py_True);
    };
    if (is_grad_enabled_().is(Py_False) || std::ranges::none_of(arguments, needs_gradient)) {
      return any_written(is_inference_) && is_inference_mode_().is(Py_False);
    }
    // Autograd cannot save an inference tensor either.
    return std::ranges::any_of(arguments,
                               [&](const Value& x) { return holds(is_inference_, x); }) ||
           any_written(forbids_writes_);
  }

 private:
  nb::args to_args(std::span<const Value> arguments) const {
    return nb::steal<nb::args>(converter_->to_tuple(arguments).release());
  }

  Converter converter_;
  nb::object is_grad_enabled_;
  nb::object is_inference_mode_;
  nb::object is_inference_;
  nb::object forbids_writes_;
  nb::str requires_grad_{"requires_grad"};
  nb::object region_;
  TorchRegion& core_;
  size_t result_count_;
};

/// With None for each other leaf.
nb::list tensors_among(std::span<const Value> values) {
  nb::list tensors;
  for_each_leaf(values, [&](const Value& leaf) {
    const bool exists = leaf.tensor() != nullptr && leaf.tensor()->handle;
    tensors.append(exists ? object_of(leaf.tensor()->handle) : nb::handle(Py_None));
  });
  return tensors;
}

}  // namespace

void PythonObserver::fallback(const std::string& op, const std::string& reason) {
  explainer.attr("fallback")(op, reason);
}

void PythonObserver::ran(std::span<const Value> inputs, std::span<const Value> outputs) {
  explainer.attr("ran")(tensors_among(inputs), tensors_among(outputs));
}

ScriptHost::ScriptHost(const TorchHost& tensors, nb::handle names, nb::object options)
    : tensors_(tensors),
      names_(nb::borrow(names)),
      options_(std::move(options)),
      fuses_gpus_(nb::cast<bool>(options_.attr("cuda"))),
      converter_(std::make_shared<const ValueConverter>(names)),
      get_default_dtype_(names.attr("get_default_dtype")),
      is_any_autocast_enabled_(names.attr("is_any_autocast_enabled")),
      get_attribute_(names.attr("ScriptObject").attr("getattr")) {}

std::optional<DType> ScriptHost::dtype_of(nb::handle dtype) const {
  for (const DType each : {DType::F32, DType::F64, DType::BF16, DType::F16}) {
    if (tensors_.dtype(each).is(dtype)) return each;
  }
  return std::nullopt;
}

DispatchState ScriptHost::dispatch_state() const {
  DispatchState now{dtype_of(get_default_dtype_()).value_or(DType::F32)};
  if (is_any_autocast_enabled_().is(Py_True)) {
    now.autocast = dtype_of(names_.attr("autocast_dtype")(kCpu));
    now.accelerator_autocast = dtype_of(names_.attr("autocast_dtype")(0));
  }
  if (fuses_gpus_) now.current_device = tensors_.current_device();
  return now;
}

std::string ScriptHost::name_of(DeviceId device) const {
  return device == kCpu ? "cpu" : nb::cast<std::string>(names_.attr("name_of")(device));
}

std::variant<Residence, std::string> ScriptHost::locate(const std::string& device) const {
  const nb::object outcome =
      names_.attr("locate")(converter_->to_python(make_string(device)), fuses_gpus_);
  if (nb::isinstance<nb::str>(outcome)) return nb::cast<std::string>(outcome);
  return nb::cast<Residence>(outcome);
}

std::optional<Argument> ScriptHost::describe(const Handle& tensor) const {
  try {
    return tensors_.borrow_anywhere(object_of(tensor));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
  }
  return std::nullopt;
}

bool ScriptHost::needs_gradient(const Handle& tensor) const {
  return nb::getattr(object_of(tensor), requires_grad_).is(Py_True);
}

Value ScriptHost::attribute(const Handle& object, const std::string& name) const {
  const nb::handle owner = object_of(object);
  return converter_->to_value(converter_->is_script_object(owner)
                                  ? get_attribute_(owner, name)
                                  : nb::getattr(owner, nb::cast(name)));
}

void ScriptHost::set_attribute(const Handle& object, const std::string& name,
                               const Value& value) const {
  const nb::handle owner = object_of(object);
  if (converter_->is_script_object(owner)) {
    owner.attr("setattr")(name, converter_->to_python(value));
  } else {
    nb::setattr(owner, nb::cast(name), converter_->to_python(value));
  }
}

Original ScriptHost::original_of(const Handle& finder, const Handle& object) const {
  const nb::object original = object_of(finder).attr("find")(object_of(object));
  return {handle_of(original), nb::cast<int64_t>(original.attr("identity"))};
}

void ScriptHost::share(const Handle& finder, const Handle& object, const Original& original) const {
  object_of(finder).attr("share")(object_of(object), object_of(original.handle));
}

void ScriptHost::refill(const Original& original, const Value& value) const {
  names_.attr("refill")(object_of(original.handle), converter_->to_python(value));
}

bool ScriptHost::is_passed_by_reference(const Handle& argument) const {
  return nb::cast<bool>(names_.attr("is_passed_by_reference")(object_of(argument)));
}

int64_t ScriptHost::identity(const Handle& object) const {
  // Each read of a submodule makes a new wrapper, which hashes as the address of what it wraps.
  if (converter_->is_script_object(object_of(object))) return nb::hash(object_of(object));
  return reinterpret_cast<intptr_t>(object.get());
}

std::optional<Value> ScriptHost::convert(const Value& argument, const Type& type) const {
  const nb::object converted =
      names_.attr("convert")(converter_->to_python(argument), to_string(type));
  return converted.is_none() ? std::nullopt : std::optional(converter_->to_value(converted));
}

std::vector<std::string> ScriptHost::overloads(const std::string& name) const {
  return nb::cast<std::vector<std::string>>(
      names_.attr("overloads")(converter_->to_python(make_string(name))));
}

std::unique_ptr<HostOp> ScriptHost::link(const Schema* schema, const Handle& callee) const {
  nb::object linked = names_.attr("link")(schema != nullptr ? schema->name : "",
                                          schema != nullptr ? schema->overload : "",
                                          callee ? object_of(callee) : nb::handle(Py_None));
  return std::make_unique<PythonOp>(converter_, std::move(linked), schema, callee != nullptr);
}

std::unique_ptr<HostRegion> ScriptHost::compile(Program program, std::vector<int> donated,
                                                HostRegion::Fallback fallback) const {
  const size_t count = program.results.size();
  const auto replay = [converter = converter_, fallback = std::move(fallback), count](
                          const std::string& reason, const nb::args& arguments) -> nb::object {
    const std::vector<Value> results = fallback(reason, converter->to_values(arguments));
    return count == 1 ? converter->to_python(results[0]) : converter->to_tuple(results);
  };
  nb::object region =
      names_.attr("make_region")(std::move(program), options_, donated, nb::cpp_function(replay));
  return std::make_unique<PythonRegion>(converter_, names_, std::move(region), count);
}

void ScriptHost::poll() const {
  {
    const nb::gil_scoped_release others_may_run;
  }
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void ScriptHost::raise(const std::string& type, const std::string& message) const {
  const nb::object text = converter_->to_python(make_string(type + ": " + message));
  PyErr_SetObject(nb::object(names_.attr("Error")).ptr(), text.ptr());
  throw nb::python_error();
}

}  // namespace spotweld::torchscript
