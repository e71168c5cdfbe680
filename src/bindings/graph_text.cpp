#include "bindings/graph_text.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "bindings/devices.h"
#include "bindings/launcher.h"
#include "spotweld/ir/arguments.h"
#include "spotweld/ir/parser.h"

namespace spotweld {
namespace {

/// A graph of primitives, compiled for the CPU.
class GraphRunner {
 public:
  GraphRunner(TorchHost& host, const Graph& graph, const Options& options)
      : host_(host), shapes_(argument_shapes(graph)) {
    Specialization plan{Executable(graph, target_for(kCpu), options), {}, {}};
    for (int i = 0; i < std::ssize(plan.executable.outputs()); ++i)
      plan.returned.push_back({Returned::From::Output, i, {}});
    for (int i = 0; i < std::ssize(shapes_); ++i) {
      if (shapes_[i].has_value() && shapes_[i].value().is_written) plan.written.push_back(i);
    }
    plan_ = std::make_shared<const Specialization>(std::move(plan));
  }

  /// Returns the only result, or else a tuple. Any number stands for an unused argument.
  nb::object run(const nb::args& arguments) {
    const std::vector<Argument> borrowed = host_.borrow_all(arguments);
    if (borrowed.size() != shapes_.size()) {
      fail(ErrorKind::Value, "the graph takes {} arguments, but got {}", shapes_.size(),
           borrowed.size());
    }
    for (size_t i = 0; i < borrowed.size(); ++i) {
      const Argument& given = borrowed[i];
      const std::optional<ArgumentShape>& shape = shapes_[i];
      if (!shape ||
          (given.is_tensor && given.device == kCpu && given.dtype == shape->dtype &&
           given.layout().sizes == shape->layout.sizes && shape->layout.has_strides(given.strides)))
        continue;
      fail(ErrorKind::Value, "argument {} must be {}{} with strides {}, on the CPU", i,
           name_of(shape->dtype), to_string(shape->layout.sizes), to_string(shape->layout.strides));
    }
    return launcher_.launch(plan_, arguments, borrowed);
  }

 private:
  TorchHost& host_;
  std::vector<std::optional<ArgumentShape>> shapes_;
  std::shared_ptr<const Specialization> plan_;
  Launcher launcher_{host_};
};

}  // namespace

void bind_graph_text(nb::module_& module) {
  nb::class_<ArgumentShape>(module, "ArgumentShape")
      .def_ro("dtype", &ArgumentShape::dtype)
      .def_prop_ro("sizes", [](const ArgumentShape& shape) { return shape.layout.sizes; })
      .def_prop_ro("strides", [](const ArgumentShape& shape) { return shape.layout.strides; })
      .def_ro("is_written", &ArgumentShape::is_written);
  nb::class_<Graph>(module, "Graph")
      .def_static("is_text",
                  [](const nb::bytes& text) { return is_graph_text({text.c_str(), text.size()}); })
      .def_static("parse",
                  [](const nb::bytes& text) { return parse_graph({text.c_str(), text.size()}); })
      .def("argument_shapes", &argument_shapes)
      .def("output_count",
           [](const Graph& graph) {
             return std::ranges::count(graph.results(), Result::kFresh, &Result::argument);
           })
      .def("dtypes",
           [](const Graph& graph) {
             std::set<DType> dtypes;
             for (NodeId id = 0; id < graph.size(); ++id) dtypes.insert(graph[id].dtype);
             return std::vector(dtypes.begin(), dtypes.end());
           })
      .def(
          "report",
          [](const Graph& graph, Target* preview, const Options& options) {
            return Executable(graph, preview != nullptr ? *preview : target_for(kCpu), options)
                .report();
          },
          nb::arg("preview").none(), nb::arg("options"));
  nb::class_<GraphRunner>(module, "GraphRunner")
      .def(nb::init<TorchHost&, const Graph&, const Options&>(), nb::keep_alive<1, 2>())
      .def("run", &GraphRunner::run);
}

}  // namespace spotweld
