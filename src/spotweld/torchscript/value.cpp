#include "spotweld/torchscript/value.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace spotweld::torchscript {
namespace {

/// The host's objects are keys by identity.
Container::Key key_of(const Value& value) {
  if (const auto* text = value.as<String>()) return **text;
  if (const auto* device = value.as<Device>()) return *device->name;
  if (const auto* handle = value.as<Handle>()) return handle->get();
  if (const auto* real = value.as<double>(); real != nullptr && !std::isnan(*real)) return *real;
  if (const auto number = value.number()) return number->bits();
  return value.tensor();
}

}  // namespace

Container::Container(ContainerKind kind, std::vector<Value> items, std::vector<Value> keys)
    : kind(kind), items(std::move(items)), keys(std::move(keys)) {}

Container::~Container() {
  // Those that only we hold, linked through themselves so that nothing is allocated.
  ContainerRef doomed;
  const auto let_go_of = [&](std::vector<Value>& values) {
    for (Value& value : values) {
      if (value.container() == nullptr) continue;
      ContainerRef inner = std::move(*std::get_if<ContainerRef>(&value));
      if (inner.use_count() > 1) continue;
      inner->next_to_free_ = std::move(doomed);
      doomed = std::move(inner);
    }
  };
  let_go_of(keys);
  let_go_of(items);
  while (doomed) {
    const ContainerRef first = std::exchange(doomed, std::move(doomed->next_to_free_));
    let_go_of(first->keys);
    let_go_of(first->items);
  }
}

Depth::Exceeded::Exceeded()
    : Error(ErrorKind::Runtime,
            fmt::format("a list, tuple, dict or object holds itself, or is nested over {} deep. A "
                        "script can build such a value, but cannot take, return, compare or store "
                        "it, or give it to PyTorch.",
                        kMost)) {}

Value* Container::find(const Value& key) {
  // One tensor may have several records, and may get its handle only after it became a key.
  if (const LazyTensor* tensor = key.tensor()) {
    const auto found = std::ranges::find_if(keys, [&](const Value& each) {
      const LazyTensor* other = each.tensor();
      return other == tensor || (other && tensor->handle && other->handle == tensor->handle);
    });
    return found == keys.end() ? nullptr : &items[found - keys.begin()];
  }
  for (size_t i = positions.size(); i < keys.size(); ++i) positions.emplace(key_of(keys[i]), i);
  const auto found = positions.find(key_of(key));
  return found == positions.end() ? nullptr : &items[found->second];
}

void Container::set(const Value& key, Value item) {
  is_changed = true;
  if (Value* existing = find(key)) {
    *existing = std::move(item);
    return;
  }
  keys.push_back(key);
  items.push_back(std::move(item));
}

Value make_string(std::string text) { return std::make_shared<const std::string>(std::move(text)); }

Value make_tensor(Handle handle) {
  return std::make_shared<LazyTensor>(LazyTensor{std::move(handle)});
}

Value make_container(ContainerKind kind, std::vector<Value> items) {
  return std::make_shared<Container>(kind, std::move(items));
}

Value make_list(std::span<const int64_t> integers) {
  return make_container(ContainerKind::List, {integers.begin(), integers.end()});
}

Value deep_copy(const Value& value, Depth depth) {
  if (const LazyTensor* tensor = value.tensor()) return std::make_shared<LazyTensor>(*tensor);
  if (value.container() == nullptr) return value;
  auto copy = std::make_shared<Container>(*value.container());
  for (Value& item : copy->items) item = deep_copy(item, depth.inside());
  copy->is_changed = false;
  return copy;
}

std::string_view kind_of(const Value& value) {
  constexpr std::array kContainers{"a list", "a tuple", "a dict", "an object"};
  constexpr std::array kOthers{"None",     "a bool",   "an int", "a float",  "a str",
                               "a device", "a tensor", "",       "an object"};
  const Container* container = value.container();
  return container != nullptr ? kContainers.at(static_cast<size_t>(container->kind))
                              : kOthers.at(value.index());
}

}  // namespace spotweld::torchscript
