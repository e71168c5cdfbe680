// The extension `spotweld._core`. Its types are listed for mypy in python/spotweld/_core.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <tuple>
#include <utility>

#include "bindings/autograd.h"
#include "bindings/devices.h"
#include "bindings/drawing.h"
#include "bindings/graph_text.h"
#include "bindings/jit.h"
#include "bindings/sparse.h"
#include "bindings/torch_host.h"
#include "bindings/torch_region.h"
#include "spotweld/frontend/channels_last.h"
#include "spotweld/frontend/program_builder.h"
#include "spotweld/frontend/regions.h"
#include "spotweld/frontend/trial.h"
#include "spotweld/ops/schemas.h"
#include "spotweld/runtime/kernel_cache.h"
#include "spotweld/runtime/stats.h"

namespace spotweld {
namespace {

using nb::literals::operator""_a;

void bind_errors(nb::module_& module) {
  const auto define = [&](const char* name, const char* qualified, PyObject* base) {
    PyObject* type = PyErr_NewException(qualified, base, nullptr);  // Lives as long as the process.
    if (type == nullptr) throw nb::python_error();
    module.attr(name) = nb::handle(type);
    return type;
  };
  static PyObject* const unsupported =
      define("UnsupportedError", "spotweld.UnsupportedError", PyExc_NotImplementedError);
  static PyObject* const internal =
      define("InternalError", "spotweld._core.InternalError", PyExc_RuntimeError);

  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    const auto type_of = [](ErrorKind kind) {
      switch (kind) {
        case ErrorKind::Runtime: return PyExc_RuntimeError;
        case ErrorKind::Index: return PyExc_IndexError;
        case ErrorKind::Value: return PyExc_ValueError;
        case ErrorKind::NotImplemented: return PyExc_NotImplementedError;
        case ErrorKind::Unsupported: return unsupported;
        case ErrorKind::Internal: break;
      }
      return internal;
    };
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      PyErr_SetString(type_of(error.kind()), error.what());
    }
  });
}

Scalar number_from(nb::handle object) {
  if (const auto number = scalar_of(object)) return *number;
  fail(ErrorKind::Unsupported, "the operand {} is not supported", nb::repr(object).c_str());
}

Operand::List operands_from(nb::handle objects) {
  Operand::List operands;
  for (const nb::handle object : objects) {
    auto& value = operands.emplace_back().value;
    if (object.is_none()) continue;
    if (nb::isinstance<Ref>(object)) {
      value = nb::cast<Ref>(object);
    } else if (nb::isinstance<nb::list>(object)) {
      value = operands_from(object);
    } else if (nb::isinstance<nb::str>(object)) {
      value = nb::cast<std::string>(object);
    } else if (object.type().is(nb::type<DType>())) {
      value = nb::cast<DType>(object);
    } else if (object.type().is(nb::type<MemoryFormat>())) {
      value = nb::cast<MemoryFormat>(object);
    } else {
      value = number_from(object);
    }
  }
  return operands;
}

/// Each example is a number, or a tensor's (dtype, sizes, strides).
Trial trial_on(const Program& program, const nb::list& examples) {
  std::vector<ArgumentSpec> arguments;
  for (const nb::handle example : examples) {
    if (nb::isinstance<nb::tuple>(example)) {
      const auto [dtype, sizes, strides] = nb::cast<std::tuple<DType, Dims, Dims>>(example);
      const auto own_number = static_cast<int>(arguments.size());
      arguments.emplace_back(TensorSpec{dtype, {sizes, strides}, own_number});
    } else {
      arguments.emplace_back(number_from(example));
    }
  }
  return run_trial(program, arguments);
}

void bind_programs(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int code = 0; code <= static_cast<int>(DType::F64); ++code) {
    const auto dtype = static_cast<DType>(code);
    dtypes.value(std::string(name_of(dtype)).c_str(), dtype);
  }
  nb::enum_<MemoryFormat>(module, "MemoryFormat")
      .value("CONTIGUOUS", MemoryFormat::Contiguous)
      .value("PRESERVE", MemoryFormat::Preserve)
      .value("CHANNELS_LAST", MemoryFormat::ChannelsLast)
      .value("CHANNELS_LAST_3D", MemoryFormat::ChannelsLast3d);

  nb::class_<Ref>(module, "Ref").def_ro("id", &Ref::id);
  nb::class_<Conventions>(module, "Conventions")
      .def(nb::init<bool, bool, bool, bool, bool, bool, bool, bool, bool, bool>(),
           "wide_statistics"_a = false, "wide_numbers"_a = false,
           "contiguous_rearrangements"_a = false, "contiguous_group_norm"_a = false,
           "non_finite_points_are_outside"_a = false, "full_dropout_gives_zeros"_a = false,
           "number_bounds_pass_ties"_a = false, "tensor_bounds_pass_ties"_a = false,
           "fmax_favours_first"_a = false, "ignores_lone_nan_bound"_a = false);
  nb::class_<Residence>(module, "Residence")
      .def(nb::init<DeviceId, bool, Conventions>())
      .def_ro("device", &Residence::device);
  nb::class_<Program>(module, "Program")
      .def_ro("default_dtype", &Program::default_dtype)
      .def_rw("residence", &Program::residence)
      .def("trial", &trial_on)
      .def("require_decomposable",
           nb::overload_cast<const Program&, const Options&>(&require_decomposable))
      .def("notices_strides", &notices_strides);
  nb::class_<ProgramBuilder>(module, "ProgramBuilder")
      .def(nb::init<>())
      .def("add_argument", &ProgramBuilder::add_argument)
      .def("add_call",
           [](ProgramBuilder& builder, std::string op, const nb::list& operands, int results) {
             return builder.add_call({std::move(op), operands_from(operands), results});
           })
      .def("splice", &ProgramBuilder::splice)
      .def("finish", &ProgramBuilder::finish, "results"_a, "default_dtype"_a,
           "private_values"_a = std::vector<Ref>());
  nb::class_<Trial>(module, "Trial")
      .def_ro("results", &Trial::results)
      .def_ro("strides", &Trial::strides)
      .def_ro("written", &Trial::written)
      .def_ro("computes", &Trial::computes)
      .def_ro("primitives", &Trial::primitives)
      .def_ro("draws", &Trial::draws);
  module.def("is_known_op", nb::overload_cast<std::string_view>(&is_known_op));
  module.def("is_known_op", nb::overload_cast<std::string_view, std::string_view>(&is_known_op));
  module.def("parameters_in", &parameters_in);
  module.def("is_known_name", &is_known_name);
}

void bind_region_forming(nb::module_& module) {
  using Nodes = std::vector<int>;
  nb::enum_<NodeKind>(module, "NodeKind")
      .value("INPUT", NodeKind::Input)
      .value("COMPUTE", NodeKind::Compute)
      .value("VIEW", NodeKind::View)
      .value("FOREIGN", NodeKind::Foreign)
      .value("BARRIER", NodeKind::Barrier);
  nb::class_<NodeFacts>(module, "NodeFacts")
      .def(nb::init<NodeKind, Nodes, Nodes, Nodes, int64_t, int, bool, DeviceId>(), "kind"_a,
           "inputs"_a, "aliases"_a, "writes"_a, "bytes"_a, "primitives"_a, "draws"_a, "device"_a);
  nb::class_<Step>(module, "Step").def_ro("fused", &Step::fused).def_ro("nodes", &Step::nodes);
  module.def("form_regions", [](const std::vector<NodeFacts>& nodes, bool single_ops) {
    return form_regions(nodes, single_ops);
  });
  module.def("last_changes",
             [](const std::vector<NodeFacts>& nodes) { return last_changes(nodes); });
}

void bind_layouts(nb::module_& module) {
  nb::enum_<LayoutRole>(module, "LayoutRole")
      .value("FIXED", LayoutRole::Fixed)
      .value("FOLLOWS", LayoutRole::Follows)
      .value("CONVOLUTION", LayoutRole::Convolution);
  nb::class_<LayoutFacts>(module, "LayoutFacts").def(nb::init<LayoutRole, std::vector<int>, int>());
  nb::class_<Restoration>(module, "Restoration")
      .def_ro("before", &Restoration::before)
      .def_ro("names", &Restoration::names);
  nb::class_<LayoutPlan>(module, "LayoutPlan")
      .def_ro("convolutions", &LayoutPlan::convolutions)
      .def_ro("restorations", &LayoutPlan::restorations);
  module.def("is_channels_last_worthwhile", &is_channels_last_worthwhile);
  module.def("plan_channels_last",
             [](const std::vector<LayoutFacts>& nodes) { return plan_channels_last(nodes); });
}

/// A graph's text may name an op with any bytes.
nb::list ops_of(const KernelReport& report) {
  nb::list ops;
  for (const std::string& op : report.ops)
    ops.append(nb::bytes(op.data(), op.size()).attr("decode")("utf-8", "replace"));
  return ops;
}

void bind_runtime(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("keep_float32", &Options::keep_float32)
      .def_rw("fuse_siblings", &Options::fuse_siblings)
      .def_rw("interpret", &Options::interpret)
      .def_rw("decompose", &Options::decompose)
      .def_rw("synchronize", &Options::synchronize)
      .def_rw("eager_random", &Options::eager_random)
      .def_rw("strict", &Options::strict);
  nb::class_<GridReport>(module, "GridReport")
      .def_ro("blocks", &GridReport::blocks)
      .def_ro("threads", &GridReport::threads)
      .def_ro("shared_bytes", &GridReport::shared_bytes)
      .def_ro("registers", &GridReport::registers)
      .def_ro("spilled_bytes", &GridReport::spilled_bytes);
  nb::class_<KernelReport>(module, "KernelReport")
      .def_prop_ro("ops", &ops_of)
      .def_ro("schedule", &KernelReport::schedule)
      .def_ro("ir", &KernelReport::ir)
      .def_ro("source", &KernelReport::source)
      .def_ro("grids", &KernelReport::grids)
      .def_prop_ro("saved_bytes", [](const KernelReport& r) { return r.flow.saved_bytes; })
      .def_prop_ro("moved_bytes", [](const KernelReport& r) { return r.traffic.moved; })
      .def_prop_ro("touched_bytes", [](const KernelReport& r) { return r.traffic.touched; });
  nb::class_<TorchHost>(module, "Host")
      .def(nb::init<nb::handle>())
      .def("reload_devices", &TorchHost::reload_devices);
  nb::class_<TorchRegion>(module, "Region")
      .def(nb::init<TorchHost&, Program, const Options&, std::vector<int>, nb::callable>(),
           nb::keep_alive<1, 2>())
      .def("anticipate", &TorchRegion::anticipate)
      .def("run", &TorchRegion::run)
      .def("run_observed", &TorchRegion::run_observed);
  module.def("finish_compiling", &finish_compiling);
  module.def("counters", [] {
    finish_compiling();
    const Stats& now = stats();
    nb::dict counters;
    counters["compiled"] = now.compiled.load();
    counters["loaded"] = now.loaded.load();
    counters["reused"] = now.reused.load();
    counters["launched"] = now.launched.load();
    counters["planned"] = now.planned.load();
    counters["fallbacks"] = now.fallbacks.load();
    counters["compile_nanoseconds"] = now.compile_nanoseconds.load();
    return counters;
  });
}

}  // namespace
}  // namespace spotweld

NB_MODULE(_core, module) {
  // Dynamo's caches keep regions alive past the interpreter's end.
  nanobind::set_leak_warnings(false);
  spotweld::bind_errors(module);
  spotweld::bind_programs(module);
  spotweld::bind_region_forming(module);
  spotweld::bind_layouts(module);
  spotweld::bind_devices(module);
  spotweld::bind_runtime(module);
  spotweld::bind_autograd(module);
  spotweld::bind_jit(module);
  spotweld::bind_graph_text(module);
  spotweld::bind_drawing(module);
  spotweld::bind_sparse(module);
}
