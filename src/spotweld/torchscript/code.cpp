#include "spotweld/torchscript/code.h"

#include <algorithm>
#include <limits>

#include "spotweld/torchscript/liveness.h"

namespace spotweld::torchscript {
namespace {

[[noreturn]] void reject(const Node& node, std::string_view problem,
                         ErrorKind kind = ErrorKind::Value) {
  std::string place;
  if (node.position) {
    place = fmt::format("line {}, column {}: ", node.position->line, node.position->column);
  }
  fail(kind, "{}{} {}{}{}", place, node.kind, problem, node.location.empty() ? "" : "\n  at ",
       node.location);
}

constexpr size_t kAny = std::numeric_limits<size_t>::max();

void require_counts(const Node& node, size_t inputs, size_t outputs, size_t blocks = 0) {
  const auto require = [&](const char* what, size_t wanted, size_t given) {
    if (wanted != kAny && wanted != given) {
      reject(node, fmt::format("has {} {}, but should have {}", given, what, wanted));
    }
  };
  require("inputs", inputs, node.inputs.size());
  require("outputs", outputs, node.outputs.size());
  require("blocks", blocks, node.blocks.size());
}

void require_blocks(const Node& node, size_t parameters, size_t results) {
  for (const Block& block : node.blocks) {
    if (block.parameters.size() != parameters || block.results.size() != results) {
      reject(node,
             fmt::format("needs blocks of {} parameters and {} results", parameters, results));
    }
  }
}

/// None if the node has no such attribute.
Value attribute(const Node& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return {};
  if (!found->second) {
    reject(node, "has a value that text does not hold, such as a tensor. Use the saved program",
           ErrorKind::Unsupported);
  }
  return *found->second;
}

Value name_attribute(const Node& node) {
  Value name = attribute(node, "name");
  if (name.as<String>() == nullptr) reject(node, "needs a name");
  return name;
}

std::optional<ContainerKind> container_made_by(std::string_view kind) {
  if (kind == "prim::ListConstruct") return ContainerKind::List;
  if (kind == "prim::TupleConstruct") return ContainerKind::Tuple;
  if (kind == "prim::DictConstruct") return ContainerKind::Dict;
  if (kind == "prim::CreateObject") return ContainerKind::Object;
  return std::nullopt;
}

class CodeBuilder {
 public:
  CodeBuilder(const Graph& graph, Linker& linker)
      : graph_(graph),
        linker_(linker),
        registers_(graph.variables.count()),
        is_literal_(graph.variables.count()) {}

  Code build() && {
    code_.body = body(graph_.body);
    mark_dead_registers(code_.body, code_.register_count);
    return std::move(code_);
  }

 private:
  Body body(const Block& block) {
    Body body;
    body.parameters = define(block.parameters);
    for (const Node& node : block.nodes) {
      if (pool(node)) continue;
      Instruction& instruction = body.instructions.emplace_back();
      instruction.place = {code_.place_count++, node.location};
      instruction.inputs = use(node.inputs);
      translate(node, instruction);
      for (const Block& inner : node.blocks) {
        instruction.bodies.push_back(this->body(inner));
        instruction.records_tensors |= std::ranges::any_of(instruction.bodies.back().instructions,
                                                           &Instruction::records_tensors);
      }
      instruction.outputs = define(node.outputs);
    }
    body.results = use(block.results);
    return body;
  }

  /// Takes a constant that nothing can change out of the instructions.
  bool pool(const Node& node) {
    if (node.kind != "prim::Constant" && node.kind != "prim::Uninitialized") return false;
    require_counts(node, 0, 1);
    const Value value = attribute(node, "value");
    is_literal_[node.outputs[0]] = 1;
    if (value.tensor() != nullptr || value.container() != nullptr) return false;
    registers_[node.outputs[0]] = ~code_.constants.add(value);
    return true;
  }

  void translate(const Node& node, Instruction& instruction) {
    const std::string& kind = node.kind;
    const size_t outputs = node.outputs.size();
    Opcode& opcode = instruction.opcode;
    if (kind == "prim::Constant") {
      opcode = Opcode::Load;
      instruction.constant = attribute(node, "value");
    } else if (const auto container = container_made_by(kind)) {
      opcode = Opcode::Construct;
      construct(node, *container, instruction);
    } else if (kind == "prim::ListUnpack" || kind == "prim::TupleUnpack") {
      opcode = Opcode::Unpack;
      require_counts(node, 1, kAny);
    } else if (kind == "prim::If") {
      opcode = Opcode::If;
      require_counts(node, 1, kAny, 2);
      require_blocks(node, 0, outputs);
    } else if (kind == "prim::Loop") {
      opcode = Opcode::Loop;
      require_counts(node, outputs + 2, kAny, 1);
      require_blocks(node, outputs + 1, outputs + 1);
    } else if (kind == "prim::GetAttr" || kind == "prim::SetAttr") {
      const bool gets = kind == "prim::GetAttr";
      opcode = gets ? Opcode::GetAttr : Opcode::SetAttr;
      require_counts(node, gets ? 1 : 2, gets ? 1 : 0);
      instruction.constant = name_attribute(node);
      if (const Value finder = attribute(node, "finder"); finder.as<Handle>() != nullptr) {
        instruction.finder = *finder.as<Handle>();
      }
    } else if (kind == "prim::Sort") {
      opcode = Opcode::Sort;
      require_counts(node, 1, 0, 1);
      require_blocks(node, 2, 1);
    } else if (kind == "prim::RaiseException") {
      opcode = Opcode::Raise;
      require_counts(node, node.inputs.size() == 1 ? 1 : 2, 0);
    } else if (kind == "prim::Enter" && !node.blocks.empty()) {
      opcode = Opcode::Enter;
      require_counts(node, 1, 0, 1);
      require_blocks(node, 1, 0);
    } else if (kind == "prim::Exit" && outputs == 0) {
      opcode = Opcode::Exit;
      require_counts(node, 0, 0);
    } else {
      call(node, instruction);
    }
  }

  void construct(const Node& node, ContainerKind kind, Instruction& instruction) {
    const size_t given = node.inputs.size();
    const size_t pairs = kind == ContainerKind::Dict ? given / 2 * 2 : kAny;
    require_counts(node, kind == ContainerKind::Object ? 0 : pairs, 1);
    instruction.constant = make_container(kind, {});
    const Value type = attribute(node, "class");
    if (type.as<Handle>() != nullptr) instruction.constant.container()->type = *type.as<Handle>();
    const auto is_literal = [&](int input) { return is_literal_[input] != 0; };
    // An empty list is there to be filled.
    is_literal_[node.outputs[0]] = given > 0 && std::ranges::all_of(node.inputs, is_literal);
  }

  void call(const Node& node, Instruction& instruction) {
    std::vector<const Type*> types;
    for (const int input : node.inputs) types.push_back(&graph_.variables[input].type);
    const auto schema = node.schema ? node.schema : linker_.resolve(node.kind, types);
    for (const auto find : {number_builtin, container_builtin, tensor_builtin}) {
      if (instruction.builtin == nullptr) instruction.builtin = find(node.kind);
    }
    if (!schema && instruction.builtin == nullptr) {
      std::string list;
      for (const Type* type : types) list += (list.empty() ? "" : ", ") + to_string(*type);
      reject(node, fmt::format("is no op that takes ({})", list), ErrorKind::Unsupported);
    }
    require_counts(node, kAny, kAny);

    instruction.op = linker_.link(node.kind, schema.value_or(""), node.callee);
    const Operator& op = *instruction.op;
    if (op.schema && !op.schema->is_variadic)
      require_counts(node, op.schema->parameters.size(), kAny);
    if (op.returns_tensors) instruction.builtin = boxed_builtin(node.kind);
    instruction.records_tensors = op.may_wait();
    if (op.schema && !op.schema->parameters.empty()) {
      const Type& first = op.schema->parameters[0].type;
      instruction.changes_container = first.is_written && first.kind >= TypeKind::List;
    }
    for (size_t i = 0; i < std::min<size_t>(node.inputs.size(), 64); ++i) {
      if (is_literal_[node.inputs[i]] != 0) instruction.literals |= uint64_t{1} << i;
    }
  }

  std::vector<int> define(std::vector<int> variables) {
    for (int& variable : variables) variable = registers_[variable] = code_.register_count++;
    return variables;
  }

  std::vector<int> use(std::vector<int> variables) const {
    for (int& variable : variables) variable = registers_[variable];
    return variables;
  }

  const Graph& graph_;
  Linker& linker_;
  Code code_;
  Table<int> registers_;
  Table<char> is_literal_;
};

}  // namespace

Code link_graph(const Graph& graph, Linker& linker) { return CodeBuilder(graph, linker).build(); }

}  // namespace spotweld::torchscript
