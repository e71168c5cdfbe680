// The host only ever sees copies of containers. Every op that moves items is therefore here, so
// that a list or an object inside another stays one thing under all of its names.
#include <algorithm>
#include <utility>

#include "spotweld/torchscript/builtins.h"

namespace spotweld::torchscript {
namespace {

/// The first of `count` operands, if that is such a container.
Container* first_if(ContainerKind kind, Operands in, size_t count) {
  Container* container = in.size() == count ? in[0].container() : nullptr;
  return container != nullptr && container->kind == kind ? container : nullptr;
}

Container* list_in(Operands in, size_t count) { return first_if(ContainerKind::List, in, count); }
Container* dict_in(Operands in, size_t count) { return first_if(ContainerKind::Dict, in, count); }

Value make_list_of(std::vector<Value> items) {
  return make_container(ContainerKind::List, std::move(items));
}

Outcome same(Operands in, Trace& /*trace*/) { return in.size() == 1 ? Outcome(in[0]) : Outcome(); }

Outcome unwrap(Operands in, Trace& trace) {
  return in.size() == 1 && !in[0].is_none() ? same(in, trace) : std::nullopt;
}

/// The second operand lists one value of each type that counts.
Outcome is_instance(Operands in, Trace& /*trace*/) {
  if (in.size() != 2 || in[1].container() == nullptr) return std::nullopt;
  return std::ranges::count(in[1].container()->items, in[0].index(), &Value::index) > 0;
}

Outcome length(Operands in, Trace& trace) {
  if (in.size() != 1) return std::nullopt;
  if (const Container* container = in[0].container()) return int64_t{std::ssize(container->items)};
  const auto shape = in[0].tensor() ? trace.shape_of(*in[0].tensor()) : std::nullopt;
  return shape && !shape->sizes.empty() ? Outcome(shape->sizes[0]) : std::nullopt;
}

Value* item_at(Container& container, const Value& key) {
  if (container.has_keys()) return container.find(key);
  const auto position = position_of(key, container.items.size());
  return position ? &container.items[*position] : nullptr;
}

Outcome get_item(Operands in, Trace& /*trace*/) {
  Container* container = in.size() == 2 ? in[0].container() : nullptr;
  const Value* item = container != nullptr ? item_at(*container, in[1]) : nullptr;
  return item != nullptr ? Outcome(*item) : std::nullopt;
}

Outcome set_item(Operands in, Trace& /*trace*/) {
  if (Container* dict = dict_in(in, 3)) {
    dict->set(in[1], in[2]);
    return in[0];
  }
  Container* list = list_in(in, 3);
  Value* item = list != nullptr ? item_at(*list, in[1]) : nullptr;
  if (item == nullptr) return std::nullopt;
  *item = in[2];
  list->is_changed = true;
  return in[0];
}

Outcome get_or_default(Operands in, Trace& /*trace*/) {
  Container* dict = dict_in(in, in.size() == 3 ? 3 : 2);
  if (dict == nullptr) return std::nullopt;
  const Value* item = dict->find(in[1]);
  return item != nullptr ? *item : in.size() == 3 ? in[2] : Value();
}

Outcome contains(Operands in, Trace& /*trace*/) {
  if (Container* dict = dict_in(in, 2)) return dict->find(in[1]) != nullptr;
  const Container* list = list_in(in, 2);
  if (list == nullptr) return std::nullopt;
  for (const Value& item : list->items) {
    const auto equal = are_equal(item, in[1]);
    if (equal != false) return equal ? Outcome(true) : std::nullopt;
  }
  return false;
}

template <std::vector<Value> Container::* kPart>
Outcome part_of_dict(Operands in, Trace& /*trace*/) {
  const Container* dict = dict_in(in, 1);
  return dict != nullptr ? Outcome(make_list_of(dict->*kPart)) : std::nullopt;
}

Outcome pairs(Operands in, Trace& /*trace*/) {
  const Container* dict = dict_in(in, 1);
  if (dict == nullptr) return std::nullopt;
  std::vector<Value> pairs;
  for (size_t i = 0; i < dict->items.size(); ++i) {
    pairs.push_back(make_container(ContainerKind::Tuple, {dict->keys[i], dict->items[i]}));
  }
  return make_list_of(std::move(pairs));
}

Outcome copy(Operands in, Trace& /*trace*/) {
  const Container* original = in.size() == 1 ? in[0].container() : nullptr;
  if (original == nullptr) return std::nullopt;
  return std::make_shared<Container>(original->kind, original->items, original->keys);
}

/// From another dict, or from a list of pairs.
Outcome make_dict(Operands in, Trace& trace) {
  const Container* list = list_in(in, 1);
  if (list == nullptr) return copy(in, trace);
  Value dict = make_container(ContainerKind::Dict, {});
  for (const Value& item : list->items) {
    const Container* pair = item.container();
    if (pair == nullptr || pair->items.size() != 2) return std::nullopt;
    dict.container()->set(pair->items[0], pair->items[1]);
  }
  return dict;
}

Outcome set_default(Operands in, Trace& /*trace*/) {
  Container* dict = dict_in(in, 3);
  if (dict == nullptr) return std::nullopt;
  if (const Value* item = dict->find(in[1])) return *item;
  dict->set(in[1], in[2]);
  return in[2];
}

Outcome update(Operands in, Trace& /*trace*/) {
  Container* dict = dict_in(in, 2);
  const Container* more = dict != nullptr ? dict_in(in.last(1), 1) : nullptr;
  if (more == nullptr) return std::nullopt;
  for (size_t i = 0; i < more->keys.size(); ++i) dict->set(more->keys[i], more->items[i]);
  return Value();
}

Outcome append(Operands in, Trace& /*trace*/) {
  Container* list = list_in(in, 2);
  if (list == nullptr) return std::nullopt;
  list->items.push_back(in[1]);
  list->is_changed = true;
  return in[0];
}

Outcome extend(Operands in, Trace& /*trace*/) {
  Container* list = list_in(in, 2);
  if (list == nullptr || in[1].container() == nullptr) return std::nullopt;
  const std::vector<Value> more = in[1].container()->items;  // It may be the list itself.
  list->items.insert(list->items.end(), more.begin(), more.end());
  list->is_changed = true;
  return in[0];
}

/// A bound of a slice, or a place to insert. Those of a backward slice start at -1.
ptrdiff_t clamped(const Value& index, const Container& list, ptrdiff_t otherwise,
                  int64_t lowest = 0) {
  const auto* given = index.as<int64_t>();
  const int64_t size = std::ssize(list.items);
  return given ? std::clamp<int64_t>(*given < 0 ? *given + size : *given, lowest, size + lowest)
               : otherwise;
}

Outcome insert(Operands in, Trace& /*trace*/) {
  Container* list = list_in(in, 3);
  if (list == nullptr) return std::nullopt;
  list->items.insert(list->items.begin() + clamped(in[1], *list, 0), in[2]);
  list->is_changed = true;
  return Value();
}

/// `item` is one of the container's own.
Value take(Container& container, Value& item) {
  const ptrdiff_t position = &item - container.items.data();
  Value taken = std::move(item);
  container.items.erase(container.items.begin() + position);
  if (container.has_keys()) container.keys.erase(container.keys.begin() + position);
  container.positions.clear();
  container.is_changed = true;
  return taken;
}

/// A dict's may have a default.
Outcome pop(Operands in, Trace& /*trace*/) {
  Container* container = in.size() >= 2 ? in[0].container() : nullptr;
  if (container == nullptr) return std::nullopt;
  if (Value* item = item_at(*container, in[1])) return take(*container, *item);
  return in.size() == 3 ? Outcome(in[2]) : std::nullopt;
}

/// TorchScript takes the oldest pair, where Python takes the newest.
Outcome pop_pair(Operands in, Trace& /*trace*/) {
  Container* dict = dict_in(in, 1);
  if (dict == nullptr || dict->items.empty()) return std::nullopt;
  const Value key = dict->keys[0];
  return make_container(ContainerKind::Tuple, {key, take(*dict, dict->items[0])});
}

/// (list, count), in either order.
Outcome repeat(Operands in, Trace& /*trace*/) {
  if (in.size() != 2) return std::nullopt;
  const size_t side = in[0].container() != nullptr ? 0 : 1;
  const Container* list = in[side].container();
  const auto* count = in[1 - side].as<int64_t>();
  if (list == nullptr || count == nullptr) return std::nullopt;
  std::vector<Value> items;
  if (list->items.empty() || *count <= 0) return make_list_of({});
  if (std::cmp_greater(*count, items.max_size() / list->items.size())) return std::nullopt;
  items.reserve(list->items.size() * static_cast<size_t>(*count));
  for (int64_t i = 0; i < *count; ++i) {
    items.insert(items.end(), list->items.begin(), list->items.end());
  }
  return make_list_of(std::move(items));
}

Outcome repeat_in_place(Operands in, Trace& trace) {
  Container* list = list_in(in, 2);
  const Outcome repeated = list != nullptr ? repeat(in, trace) : std::nullopt;
  if (!repeated) return std::nullopt;
  list->items = std::move(repeated->container()->items);
  list->is_changed = true;
  return in[0];
}

Outcome reverse(Operands in, Trace& /*trace*/) {
  Container* list = list_in(in, 1);
  if (list == nullptr) return std::nullopt;
  std::ranges::reverse(list->items);
  list->is_changed = true;
  return Value();
}

Outcome slice(Operands in, Trace& /*trace*/) {
  const Container* list = list_in(in, 4);
  const int64_t* stride = list != nullptr ? in[3].as<int64_t>() : nullptr;
  if (stride == nullptr || *stride == 0) return std::nullopt;
  const int64_t size = std::ssize(list->items);
  const int64_t step = std::clamp(*stride, -size - 1, size + 1);
  std::vector<Value> items;
  if (step > 0) {
    const ptrdiff_t end = clamped(in[2], *list, size);
    for (auto i = clamped(in[1], *list, 0); i < end; i += step) items.push_back(list->items[i]);
  } else {
    const ptrdiff_t end = clamped(in[2], *list, -1, -1);
    for (auto i = clamped(in[1], *list, size - 1, -1); i > end; i += step) {
      items.push_back(list->items[i]);
    }
  }
  return make_list_of(std::move(items));
}

}  // namespace

std::optional<size_t> position_of(const Value& index, size_t size) {
  const auto* given = index.as<int64_t>();
  const auto count = static_cast<int64_t>(size);
  if (given == nullptr || *given < -count || *given >= count) return std::nullopt;
  return static_cast<size_t>(*given < 0 ? *given + count : *given);
}

Builtin container_builtin(std::string_view kind) {
  static constexpr std::pair<std::string_view, Builtin> kTable[] = {
      {"prim::unchecked_cast", same},
      {"prim::unchecked_unwrap_optional", same},
      {"aten::_unwrap_optional", unwrap},
      {"prim::isinstance", is_instance},
      {"aten::len", length},
      {"aten::__getitem__", get_item},
      {"prim::TupleIndex", get_item},
      {"aten::_set_item", set_item},
      {"aten::get", get_or_default},
      {"aten::__contains__", contains},
      {"aten::keys", part_of_dict<&Container::keys>},
      {"aten::values", part_of_dict<&Container::items>},
      {"aten::items", pairs},
      {"aten::list", copy},
      {"aten::copy", copy},
      {"aten::dict", make_dict},
      {"aten::setdefault", set_default},
      {"aten::update", update},
      {"aten::append", append},
      {"aten::extend", extend},
      {"aten::add_", extend},
      {"aten::insert", insert},
      {"aten::pop", pop},
      {"aten::Delete", pop},
      {"aten::popitem", pop_pair},
      {"aten::mul", repeat},
      {"aten::mul_", repeat_in_place},
      {"aten::reverse", reverse},
      {"aten::slice", slice},
  };
  return find_builtin(kTable, kind);
}

}  // namespace spotweld::torchscript
