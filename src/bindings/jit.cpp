#include "bindings/jit.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <utility>

#include "bindings/script_host.h"
#include "spotweld/torchscript/executor.h"
#include "spotweld/torchscript/signature.h"
#include "spotweld/torchscript/text/parser.h"

namespace spotweld {
namespace {

using torchscript::ScriptHost;
using torchscript::Value;
using torchscript::ValueConverter;

/// A graph, and how Python calls it.
struct Source {
  torchscript::Graph graph;
  torchscript::Signature signature;
};

/// Reads the tuples of `spotweld._jit.graph`.
class GraphReader {
 public:
  explicit GraphReader(nb::handle names) : converter_(names) {}

  Source source(std::string name, nb::handle parameters, size_t bound, nb::handle body,
                int variable_count) const {
    Source source{{Table<torchscript::Variable>(variable_count), block(body)},
                  {std::move(name), {}, bound}};
    for (const nb::handle parameter : parameters) {
      const auto type = nb::cast<std::string>(parameter.attr("type"));
      text::Lexer lexer(type);
      auto& added = source.signature.parameters.emplace_back(
          nb::cast<std::string>(parameter.attr("name")), torchscript::read_type(lexer));
      added.is_weight = nb::cast<bool>(parameter.attr("is_weight"));
      for (const nb::handle value : parameter.attr("default")) {
        added.fallback = converter_.to_value(value);
      }
    }
    return source;
  }

 private:
  static std::vector<int> variables(nb::handle list) { return nb::cast<std::vector<int>>(list); }

  torchscript::Block block(nb::handle given) const {
    torchscript::Block block{
        variables(given.attr("parameters")), {}, variables(given.attr("results"))};
    for (const nb::handle each : given.attr("nodes")) block.nodes.push_back(node(each));
    return block;
  }

  torchscript::Node node(nb::handle given) const {
    torchscript::Node node{nb::cast<std::string>(given.attr("kind")),
                           variables(given.attr("inputs")), variables(given.attr("outputs"))};
    for (const auto [name, value] : nb::cast<nb::dict>(given.attr("attributes"))) {
      node.attributes[nb::cast<std::string>(name)] = converter_.to_value(value);
    }
    for (const nb::handle each : given.attr("blocks")) node.blocks.push_back(block(each));
    node.location = nb::cast<std::string>(given.attr("location"));
    node.schema = nb::cast<std::string>(given.attr("schema"));
    if (const nb::object callee = given.attr("callee"); !callee.is_none()) {
      node.callee = torchscript::handle_of(callee);
    }
    return node;
  }

  ValueConverter converter_;
};

Source parse_source(const nb::bytes& text) {
  Source source{torchscript::parse_graph({text.c_str(), text.size()}), {"graph", {}}};
  for (const int parameter : source.graph.body.parameters) {
    const auto& [name, type] = source.graph.variables[parameter];
    source.signature.parameters.push_back({name.substr(0, name.find('.')), type});
  }
  return source;
}

/// For each that the user passes: its name, its type, and whether it has a default.
nb::list parameters_of(const Source& source) {
  nb::list parameters;
  for (const auto& [name, type, fallback, is_weight] :
       std::span(source.signature.parameters).subspan(source.signature.bound))
    parameters.append(nb::make_tuple(name, to_string(type), fallback.has_value()));
  return parameters;
}

thread_local torchscript::Observer* current_observer = nullptr;

/// Calls `function`, and tells `observer` what the scripts that it calls on this thread run.
void observe(nb::handle observer, const nb::callable& function) {
  torchscript::PythonObserver wrapped(observer);
  struct Restore {
    torchscript::Observer* outer;
    ~Restore() { current_observer = outer; }
  } const restore{std::exchange(current_observer, &wrapped)};
  function();
}

/// A source under one set of options.
class Script {
 public:
  Script(const Source& source, const TorchHost& tensors, nb::handle names, nb::handle options)
      : host_(tensors, names, nb::borrow(options)),
        signature_(source.signature),
        executor_(
            source.graph, host_,
            {nb::cast<bool>(options.attr("enabled")), nb::cast<bool>(options.attr("single_ops")),
             nb::cast<bool>(options.attr("strict")),
             nb::cast<Options>(options.attr("for_core")())}) {}

  /// Returns the only result, or else a tuple.
  nb::object run(const nb::tuple& positional, const nb::dict& named) const {
    const ValueConverter& converter = host_.converter();
    torchscript::Keywords keywords;
    for (const auto [name, value] : named) {
      keywords.emplace_back(nb::cast<std::string>(name), converter.to_value(value));
    }
    std::vector<torchscript::Loan> loans;
    std::vector<Value> arguments =
        signature_.bind(converter.to_values(positional), std::move(keywords), host_, loans);
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (auto* tensor = arguments[i].tensor())
        tensor->is_constant = signature_.parameters[i].is_weight;
    }
    const std::vector<Value> results = executor_.run(std::move(arguments), current_observer, loans);
    return results.size() == 1 ? converter.to_python(results[0]) : converter.to_tuple(results);
  }

 private:
  ScriptHost host_;
  torchscript::Signature signature_;
  torchscript::Executor executor_;
};

}  // namespace

void bind_jit(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const torchscript::Depth::Exceeded& error) {
      PyErr_SetString(PyExc_RecursionError, error.what());
    }
  });
  nb::class_<Source>(module, "Source")
      .def("parameters", &parameters_of)
      .def_static("parse", &parse_source)
      .def_static("read", [](nb::handle names, std::string name, nb::handle parameters,
                             size_t bound, nb::handle body, int variable_count) {
        return GraphReader(names).source(std::move(name), parameters, bound, body, variable_count);
      });
  nb::class_<Script>(module, "Script")
      .def(nb::init<const Source&, const TorchHost&, nb::handle, nb::handle>(),
           nb::keep_alive<1, 3>())
      .def("run", &Script::run);
  module.def("observe", &observe);
  module.attr("MAX_TEXT_BYTES") = text::kMaxBytes;
}

}  // namespace spotweld
