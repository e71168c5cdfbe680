#include "spotweld/torchscript/replay.h"

#include <algorithm>

namespace spotweld::torchscript {
namespace {

/// Counts the containers that could change, since two of them may be one.
Value hollow(const Value& value, int& changeable) {
  if (value.tensor() != nullptr) return Handle();
  const Container* container = value.container();
  if (container == nullptr) return value;
  auto copy = std::make_shared<Container>(*container);
  changeable += container->kind == ContainerKind::Tuple ? 0 : 1;
  for (Value& item : copy->items) item = hollow(item, changeable);
  return copy;
}

}  // namespace

bool Replay::write_key(std::span<const Value> arguments, const Host& host, CacheKey& key) {
  const DispatchState state = host.dispatch_state();
  if (state.autocast || state.accelerator_autocast) return false;
  key.assign(1, static_cast<int64_t>(state.default_dtype));
  for (const Value& argument : arguments) {
    const LazyTensor* tensor = argument.tensor();
    const std::optional<Argument> real =
        tensor != nullptr ? host.describe(tensor->handle) : std::nullopt;
    if (!real || real->device != kCpu) return false;
    key.push_back(std::ssize(real->sizes) << 8 | static_cast<int64_t>(real->dtype));
    for (const int64_t size : real->sizes) key.push_back(size);
    for (const int64_t stride : real->strides) key.push_back(stride);
  }
  return true;
}

Replay::Replay(std::span<const Value> arguments, std::span<const Value> inputs,
               std::span<const Value> results) {
  const auto number_of = [&](const LazyTensor* tensor) {
    const auto found = std::ranges::find(arguments, tensor, &Value::tensor);
    is_complete_ &= found != arguments.end();
    return static_cast<int>(found - arguments.begin());
  };
  for (const Value& input : inputs) {
    const LazyTensor* tensor = input.tensor();
    if (tensor != nullptr && tensor->handle)
      arguments_.emplace_back(number_of(tensor), slots_.count());
    slots_.add(tensor != nullptr ? Value() : input);
  }
  for_each_leaf(results, [&](const Value& leaf) {
    const LazyTensor* tensor = leaf.tensor();
    is_complete_ &= leaf.as<Handle>() == nullptr && (tensor == nullptr || !tensor->boxed);
    if (tensor != nullptr)
      tensors_.push_back(tensor->handle || tensor->boxed ? ~number_of(tensor) : tensor->slot);
  });
  int changeable = 0;
  for (const Value& result : results) patterns_.push_back(hollow(result, changeable));
  is_complete_ &= changeable <= 1;
}

Value Replay::filled(const Value& pattern, const Value*& next) const {
  if (pattern.as<Handle>() != nullptr) return *next++;
  if (pattern.container() == nullptr) return pattern;
  auto copy = std::make_shared<Container>(*pattern.container());
  for (Value& item : copy->items) item = filled(item, next);
  return copy;
}

std::vector<Value> Replay::run(std::span<const Value> arguments, Observer* observer) const {
  Table<Value> slots = slots_;
  for (const auto& [argument, slot] : arguments_) slots[slot] = arguments[argument];
  trace->run(slots, observer);
  std::vector<Value> tensors;
  for (const int place : tensors_) tensors.push_back(place < 0 ? arguments[~place] : slots[place]);
  const Value* next = tensors.data();
  std::vector<Value> results;
  for (const Value& pattern : patterns_) results.push_back(filled(pattern, next));
  return results;
}

}  // namespace spotweld::torchscript
