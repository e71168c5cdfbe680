// A graph, ready to run: ops are linked, constants are pooled, and each variable's end is marked.
#pragma once
#include <vector>

#include "spotweld/torchscript/builtins.h"
#include "spotweld/torchscript/text/graph.h"

namespace spotweld::torchscript {

enum class Opcode : uint8_t {
  Load,       ///< A copy of `constant`, which a call could otherwise change.
  Construct,  ///< A container like `constant`, of the inputs.
  Unpack,
  Call,
  If,
  Loop,
  GetAttr,  ///< `constant` is the name.
  SetAttr,
  Raise,
  Enter,  ///< Of a `with` block. Its body runs on its input at the Exit, or on an exception.
  Exit,
  Sort,  ///< A list in place. Its body says whether one item comes before another.
};

struct Instruction;

/// A variable is a register. Among inputs and results, ~n stands for constant n.
struct Body {
  std::vector<int> parameters;
  std::vector<Instruction> instructions;
  std::vector<int> results;
  std::vector<int> dead_at_start;
  std::vector<int> dead_at_end;
};

struct Instruction {
  Opcode opcode = Opcode::Call;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<char> is_last_use;  ///< For each input: reading it clears its register.
  std::vector<int> dead_after;
  std::vector<Body> bodies;
  Value constant;
  Handle finder;  ///< For an attribute whose container may have other names. See Host.
  Place place;

  Builtin builtin = nullptr;
  OperatorRef op;
  uint64_t literals = 0;           ///< As in CallSite.
  bool records_tensors = false;    ///< It, or an op in its bodies, may wait in a trace.
  bool changes_container = false;  ///< Its first input.
};

struct Code {
  Body body;
  Table<Value> constants;
  int register_count = 0;
  int place_count = 0;
};

/// Throws a Value error for a malformed node, and Unsupported for one that nothing can run.
Code link_graph(const Graph& graph, Linker& linker);

}  // namespace spotweld::torchscript
