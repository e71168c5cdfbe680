#include "spotweld/torchscript/abstract_call.h"

#include <utility>

namespace spotweld::torchscript {
namespace {

Value filled(const Value& pattern, const Value*& next_input) {
  if (pattern.as<Handle>()) return *next_input++;
  const Container* list = pattern.container();
  if (list == nullptr) return pattern;
  std::vector<Value> items;
  items.reserve(list->items.size());
  for (const Value& item : list->items) items.push_back(filled(item, next_input));
  return make_container(list->kind, std::move(items));
}

}  // namespace

std::vector<Value> AbstractCall::run(std::span<const Value> inputs) const {
  std::vector<Value> operands;
  operands.reserve(pattern.size());
  const Value* next_input = inputs.data();
  for (const Value& operand : pattern) operands.push_back(filled(operand, next_input));
  const Value result = op->host->call(operands);

  std::vector<Value> results;
  size_t count = 0;
  for_each_leaf({&result, returns.empty() ? size_t{0} : 1}, [&](const Value& leaf) {
    if (count < returns.size() && returns[count] == kNew) results.push_back(leaf);
    ++count;
  });
  ensure(count == returns.size(), "the host gives as many results as the op table");
  return results;
}

}  // namespace spotweld::torchscript
