#include "spotweld/torchscript/attributes.h"

#include <algorithm>
#include <utility>

namespace spotweld::torchscript {
namespace {

/// Whether any container within `value` has changed. From now on none has.
bool take_changes(const Value& value, Depth depth = {}) {
  Container* container = value.container();
  if (container == nullptr) return false;
  bool is_changed = std::exchange(container->is_changed, false);
  for (const Value& item : container->items) is_changed |= take_changes(item, depth.inside());
  return is_changed;
}

/// False if an op that it waited for has failed.
bool exists(const Value& value) {
  bool exists = true;
  for_each_leaf({&value, 1}, [&](const Value& leaf) {
    if (const LazyTensor* tensor = leaf.tensor()) exists &= tensor->handle || tensor->boxed;
  });
  return exists;
}

}  // namespace

void mark_shared(std::span<const Value> values) {
  std::vector<Container*> pending;
  const auto mark = [&](std::span<const Value> each_of) {
    for (const Value& value : each_of) {
      Container* container = value.container();
      if (container != nullptr && !std::exchange(container->is_shared, true)) {
        pending.push_back(container);
      }
    }
  };
  mark(values);
  while (!pending.empty()) {
    const Container* next = pending.back();
    pending.pop_back();
    mark(next->items);
  }
}

void Attributes::borrow(const Loan& loan) {
  mark_shared({&loan.copy, 1});
  loans_.push_back(loan);
}

Value Attributes::copy_of(const Original& original, Value contents) {
  const auto loan = std::ranges::find(loans_, original.identity,
                                      [](const Loan& each) { return each.original.identity; });
  if (loan == loans_.end()) {
    loans_.push_back({original, contents});
    return contents;
  }
  if (stale_.erase(original.identity) != 0) *loan->copy.container() = *contents.container();
  return loan->copy;
}

std::vector<Attributes::Copy>::iterator Attributes::find(const Handle& object,
                                                         const std::string& name) {
  return std::ranges::find_if(copies_, [&](const Copy& copy) {
    return copy.name == name && (copy.object == object || copy.identity == host_.identity(object));
  });
}

Value Attributes::get(const Handle& object, const std::string& name, const Handle& finder) {
  const auto copy = find(object, name);
  if (copy != copies_.end() && copy->is_current) return copy->value;
  // The script may have changed a copy that is about to be read again.
  if (copy != copies_.end() || (finder && !stale_.empty())) write_back();
  Value value = host_.attribute(object, name);
  if (value.container() != nullptr) mark_shared({&value, 1});
  if (copy != copies_.end()) {
    if (value.container() != nullptr && !finder) {
      *copy->value.container() = *value.container();  // The script may still hold the old copy.
      copy->is_current = true;
      return copy->value;
    }
    copies_.erase(copy);
  }
  if (value.container() == nullptr) return value;
  if (finder) value = copy_of(host_.original_of(finder, object), std::move(value));
  copies_.push_back({object, host_.identity(object), name, value, finder != nullptr});
  return value;
}

Value Attributes::get(const Handle& object, const std::string& name, const Handle& finder,
                      const Place& place) {
  auto& [owner, value] = reads_[place.id];
  if (owner != object) {
    value = get(object, name, finder);
    owner = object;
  }
  return value;
}

void Attributes::set(const Handle& object, const std::string& name, const Handle& finder,
                     const Value& value) {
  trace_.flush();
  trace_.settle({&value, 1});
  const auto loan = std::ranges::find(loans_, value.container(),
                                      [](const Loan& each) { return each.copy.container(); });
  if (finder && loan != loans_.end()) {
    host_.share(finder, object, loan->original);
  } else {
    host_.set_attribute(object, name, value);
  }
  reads_.clear();
  if (const auto copy = find(object, name); copy != copies_.end()) copies_.erase(copy);
  if (value.container() == nullptr) return;
  mark_shared({&value, 1});
  copies_.push_back({object, host_.identity(object), name, value, finder != nullptr});
  if (finder && loan == loans_.end()) {
    loans_.push_back({host_.original_of(finder, object), value});
  }
}

void Attributes::write_back() {
  for (const Copy& copy : copies_) {
    if (copy.is_loan || !take_changes(copy.value) || !exists(copy.value)) continue;
    trace_.settle({&copy.value, 1});
    host_.set_attribute(copy.object, copy.name, copy.value);
  }
  for (const auto& [original, copy] : loans_) {
    if (!take_changes(copy) || !exists(copy)) continue;
    trace_.settle({&copy, 1});
    host_.refill(original, copy);
  }
}

void Attributes::distrust() {
  for (Copy& copy : copies_) copy.is_current = false;
  for (const Loan& loan : loans_) stale_.insert(loan.original.identity);
  reads_.clear();
}

void Attributes::clear() {
  copies_.clear();
  loans_.clear();
  stale_.clear();
  reads_.clear();
}

}  // namespace spotweld::torchscript
