// What Python needs to describe a graph of PyTorch's, and have it cut into regions.
#include "bindings/frontend.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/torch_host.h"
#include "spotweld/frontend/classify.h"
#include "spotweld/frontend/program_builder.h"
#include "spotweld/frontend/regions.h"
#include "spotweld/ops/complex/table.h"
#include "spotweld/ops/out_forms.h"
#include "spotweld/ops/schemas.h"

namespace spotweld {
namespace {

using nb::literals::operator""_a;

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
    } else if (nb::isinstance<ComplexDType>(object)) {
      value = nb::cast<ComplexDType>(object);
    } else if (PyComplex_Check(object.ptr())) {
      value =
          ComplexNumber{PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr())};
    } else {
      value = number_from(object);
    }
  }
  return operands;
}

/// Each example is a number, or a tensor's (dtype, sizes, strides, device, form).
OpFacts classify_on(const Program& program, const nb::list& examples, const Options& options) {
  std::vector<ArgumentSpec> arguments;
  for (const nb::handle example : examples) {
    if (nb::isinstance<nb::tuple>(example)) {
      const auto [dtype, sizes, strides, device, form] =
          nb::cast<std::tuple<DType, Dims, Dims, DeviceId, Form>>(example);
      const auto own_number = static_cast<int>(arguments.size());
      arguments.emplace_back(
          TensorSpec{dtype, {sizes, strides}, own_number, false, false, device, form, 0});
    } else {
      arguments.emplace_back(number_from(example));
    }
  }
  return classify(program, arguments, options);
}

/// With nothing for a result that is None.
std::vector<std::optional<std::tuple<DType, Dims, Dims>>> results_of(const OpFacts& facts) {
  std::vector<std::optional<std::tuple<DType, Dims, Dims>>> results;
  for (const auto& [dtype, layout, is_written] : facts.results) {
    const bool is_absent = facts.returned[results.size()].from == Returned::From::Nowhere;
    results.push_back(is_absent ? std::nullopt
                                : std::optional(std::tuple(dtype, layout.sizes, layout.strides)));
  }
  return results;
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

  nb::class_<Form>(module, "Form")
      .def(nb::init<bool, bool, bool>())
      .def_ro("is_complex", &Form::is_complex);
  nb::class_<ComplexDType>(module, "ComplexDType").def(nb::init<DType>());

  nb::class_<Ref>(module, "Ref").def_ro("id", &Ref::id);
  nb::class_<Conventions>(module, "Conventions")
      .def(nb::init<bool, bool, bool, bool, bool, bool, bool, bool, bool, bool, bool>(),
           "wide_statistics"_a = false, "wide_numbers"_a = false,
           "contiguous_rearrangements"_a = false, "contiguous_group_norm"_a = false,
           "non_finite_points_are_outside"_a = false, "full_dropout_gives_zeros"_a = false,
           "number_bounds_pass_ties"_a = false, "tensor_bounds_pass_ties"_a = false,
           "fmax_favours_first"_a = false, "ignores_lone_nan_bound"_a = false,
           "has_matrix_units"_a = false);
  nb::class_<Residence>(module, "Residence")
      .def(nb::init<DeviceId, bool, Conventions>())
      .def_ro("device", &Residence::device);
  nb::class_<Program>(module, "Program")
      .def_ro("default_dtype", &Program::default_dtype)
      .def_rw("residence", &Program::residence)
      .def("classify", &classify_on);
  nb::class_<ProgramBuilder>(module, "ProgramBuilder")
      .def(nb::init<>())
      .def("add_argument", &ProgramBuilder::add_argument)
      .def(
          "add_call",
          [](ProgramBuilder& builder, std::string op, const nb::list& operands, int results,
             std::string functional) {
            return builder.add_call(
                {std::move(op), operands_from(operands), results, {}, std::move(functional)});
          },
          "op"_a, "operands"_a, "results"_a, "functional"_a = "")
      .def("splice", &ProgramBuilder::splice)
      .def("finish", &ProgramBuilder::finish, "results"_a, "default_dtype"_a,
           "private_values"_a = std::vector<Ref>());
  module.def("is_known_op", nb::overload_cast<std::string_view>(&is_known_op));
  module.def("is_known_op", nb::overload_cast<std::string_view, std::string_view>(&is_known_op));
  module.def("is_known_complex_op",
             [](std::string_view op) { return ops::complex_table().find(op) != nullptr; });
  module.def("functional_form_of", &ops::functional_form_of);
  module.def("parameters_in", &parameters_in);
  module.def("is_known_name", &is_known_name);
}

void bind_regions(nb::module_& module) {
  using Slots = std::vector<int>;
  nb::enum_<NodeKind>(module, "NodeKind")
      .value("INPUT", NodeKind::Input)
      .value("COMPUTE", NodeKind::Compute)
      .value("VIEW", NodeKind::View)
      .value("FALLBACK", NodeKind::Fallback)
      .value("BARRIER", NodeKind::Barrier);
  nb::class_<OpFacts>(module, "OpFacts")
      .def_ro("refusal", &OpFacts::refusal)
      .def_ro("is_supported", &OpFacts::is_supported)
      .def_prop_ro("is_library", [](const OpFacts& facts) { return facts.library != nullptr; })
      .def_prop_ro("kind", [](const OpFacts& facts) { return facts.node.kind; })
      .def_prop_ro("writes", [](const OpFacts& facts) { return facts.node.writes; })
      .def_prop_ro("results", &results_of)
      .def_prop_ro("forms", [](const OpFacts& facts) {
        std::vector<Form> forms;
        for (const Returned& returned : facts.returned) forms.push_back(returned.form);
        return forms;
      });
  nb::class_<HostGraph>(module, "HostGraph")
      .def(nb::init<>())
      .def("add_slot", [](HostGraph& graph) { return graph.slot_count++; })
      .def(
          "add_node",
          [](HostGraph& graph, NodeKind kind, const OpFacts* op, const Program* program,
             Slots inputs, Slots aliases, Slots writes, Slots arguments, Slots results,
             int64_t bytes, bool draws, DeviceId device, std::string location, bool is_tracked,
             bool is_constant, bool is_bookkeeping, bool grows) {
            graph.nodes.push_back({{kind, std::move(inputs), std::move(aliases), std::move(writes),
                                    bytes, op != nullptr ? op->node.primitives : 0,
                                    draws || (op != nullptr && op->node.draws), device, grows},
                                   std::move(results),
                                   program,
                                   std::move(arguments),
                                   std::move(location),
                                   op != nullptr ? op->library : nullptr,
                                   is_tracked,
                                   is_constant,
                                   is_bookkeeping});
          },
          "kind"_a, "op"_a.none(), "program"_a.none(), "inputs"_a, "aliases"_a, "writes"_a,
          "arguments"_a, "results"_a, "bytes"_a, "draws"_a, "device"_a, "location"_a,
          "is_tracked"_a, "is_constant"_a, "is_bookkeeping"_a, "grows"_a, nb::keep_alive<1, 4>())
      .def("build_regions", &build_regions);
  nb::class_<HostStep>(module, "HostStep")
      .def_ro("nodes", &HostStep::nodes)
      .def_ro("program", &HostStep::program)
      .def_ro("inputs", &HostStep::inputs)
      .def_ro("outputs", &HostStep::outputs)
      .def_ro("donated", &HostStep::donated)
      .def_ro("twin", &HostStep::twin);
}

}  // namespace

void bind_frontend(nb::module_& module) {
  bind_programs(module);
  bind_regions(module);
}

}  // namespace spotweld
