// A program with control flow, shaped like TorchScript's IR. Exported programs take this form too.
#pragma once
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "spotweld/support/table.h"
#include "spotweld/torchscript/text/type.h"
#include "spotweld/torchscript/value.h"

namespace spotweld::torchscript {

struct Node;

/// Variables are numbers. Each is assigned once, and is visible to the end of its block.
struct Block {
  std::vector<int> parameters;
  std::vector<Node> nodes;
  std::vector<int> results;
};

struct Node {
  std::string kind;  ///< "aten::add", "prim::If"
  std::vector<int> inputs = {};
  std::vector<int> outputs = {};
  /// Empty for one that text does not hold in full, such as a tensor.
  std::map<std::string, std::optional<Value>, std::less<>> attributes = {};
  std::vector<Block> blocks = {};
  std::string location = {};  ///< "model.py:41"

  /// The overload's schema. Text does not say, and the inputs' types then pick one.
  std::optional<std::string> schema = {};
  /// The host's way to run this node, where the schema does not tell it.
  Handle callee = {};
  std::optional<text::Position> position = {};  ///< In the text that it was read from.
};

struct Variable {
  std::string name = {};
  Type type = {};
};

struct Graph {
  Table<Variable> variables;
  Block body;
};

}  // namespace spotweld::torchscript
