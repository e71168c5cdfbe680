#pragma once
#include <map>
#include <string>
#include <vector>

#include "spotweld/model/recording.h"
#include "spotweld/pt2/schema.h"

namespace spotweld::pt2 {

/// The values of one graph, by name.
using Scope = std::map<std::string, Operand>;

/// Thrown if the file's dtypes show that the model was exported with float64 as the default.
struct NeedsDoubles {};

/// What a model needs and we lack. Reading goes on past each, so that one message lists them all.
class Lacks {
 public:
  void add(const std::string& what, const std::string& location = {});
  bool empty() const { return places_.empty(); }
  /// Throws Unsupported, unless there are none.
  void raise() const;

 private:
  std::vector<std::string> order_;
  std::map<std::string, std::vector<std::string>> places_;
};

/// An Argument of the schema.
Operand operand_of(const Json& argument, const Scope& scope);

/// Records a graph's nodes, and adds their results to the scope.
void record_nodes(const Json& graph, Scope& scope, Recording& recording, Lacks& lacks);

}  // namespace spotweld::pt2
