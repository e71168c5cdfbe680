// What a script computes with.
#pragma once
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "spotweld/support/device.h"
#include "spotweld/support/error.h"
#include "spotweld/support/scalar.h"

namespace spotweld::torchscript {

/// An object of the host's, which only the host looks into.
using Handle = std::shared_ptr<void>;

/// A tensor's metadata, borrowed.
struct Shape {
  DType dtype = DType::F32;
  std::span<const int64_t> sizes = {};
  std::span<const int64_t> strides = {};
  bool has_exact_strides = true;  ///< False downstream of a library op that picks its own.
  DeviceId device = kCpu;
};

/// The host's tensor, or one that does not exist yet. It belongs to one call, on one thread.
struct LazyTensor {
  static constexpr int kNoSlot = -1;

  Handle handle = {};  ///< Null until the tensor is computed.
  int slot = kNoSlot;  ///< Its place among the ops that wait to run, if any mention it.
  /// Stands for a 0-d int64 tensor until something needs its memory. Traced programs do their
  /// arithmetic on sizes in such tensors.
  std::optional<int64_t> boxed = {};
  /// What the host said of it, and in which of the trace's epochs. They count from 1.
  Shape shape = {};
  int64_t epoch = 0;
  bool is_constant = false;  ///< A parameter or a buffer of a module.
};

struct Container;
using TensorRef = std::shared_ptr<LazyTensor>;
using ContainerRef = std::shared_ptr<Container>;
using String = std::shared_ptr<const std::string>;

struct Device {
  String name;  ///< "cpu", "cuda:1"
};

struct Value : std::variant<std::monostate, bool, int64_t, double, String, Device, TensorRef,
                            ContainerRef, Handle> {
  using variant::variant;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(this);
  }

  bool is_none() const { return index() == 0; }
  /// Both are null for a value of another kind.
  LazyTensor* tensor() const { return as<TensorRef>() ? as<TensorRef>()->get() : nullptr; }
  Container* container() const { return as<ContainerRef>() ? as<ContainerRef>()->get() : nullptr; }

  /// A bool, int or float.
  std::optional<Scalar> number() const {
    if (const auto* integer = as<int64_t>()) return *integer;
    if (const auto* real = as<double>()) return *real;
    if (const auto* flag = as<bool>()) return *flag;
    return std::nullopt;
  }
};

enum class ContainerKind : uint8_t { List, Tuple, Dict, Object };

/// Shared by all that refer to it, as in Python. An object is a dict of its attributes.
struct Container {
  Container(ContainerKind kind, std::vector<Value> items, std::vector<Value> keys = {});
  Container(const Container&) = default;
  Container(Container&&) = default;
  Container& operator=(const Container&) = default;
  Container& operator=(Container&&) = default;
  /// Takes no more stack for a deep nest than for a flat list.
  ~Container();

  ContainerKind kind;
  std::vector<Value> items;
  std::vector<Value> keys;  ///< One for each item of a dict, in the order of insertion.
  Handle type;              ///< The host's class for a named tuple or an object.
  bool is_changed = false;  ///< Since the host last had its contents.
  bool is_shared = false;   ///< The host sees its changes, even if the call fails.

  bool has_keys() const { return kind == ContainerKind::Dict || kind == ContainerKind::Object; }
  /// Null if the key is absent.
  Value* find(const Value& key);
  void set(const Value& key, Value item);

  using Key = std::variant<int64_t, double, std::string, const void*>;
  std::map<Key, size_t> positions;  ///< Of the keys that `find` has seen so far.

 private:
  ContainerRef next_to_free_;
};

/// How far a walk has gone into a value. A script can nest containers without limit, and put one
/// inside itself, so whatever recurses over a value passes one of these down.
class Depth {
 public:
  static constexpr int kMost = 4096;

  struct Exceeded : Error {
    Exceeded();
  };

  /// For the items of a container at this depth.
  Depth inside() const {
    if (levels_ == kMost) throw Exceeded();
    Depth deeper;
    deeper.levels_ = levels_ + 1;
    return deeper;
  }

 private:
  int levels_ = 0;
};

Value make_string(std::string text);
Value make_tensor(Handle handle);
Value make_container(ContainerKind kind, std::vector<Value> items);
Value make_list(std::span<const int64_t> integers);

/// Copies containers and the records of tensors, so that a call cannot change a constant.
Value deep_copy(const Value& value, Depth depth = {});

/// "a list", "an int", for errors.
std::string_view kind_of(const Value& value);

/// Calls `visit` on each value that is no container, in order.
template <typename Visit>
void for_each_leaf(std::span<const Value> values, Visit&& visit, Depth depth = {}) {
  for (const Value& value : values) {
    if (const Container* container = value.container()) {
      for_each_leaf(container->keys, visit, depth.inside());
      for_each_leaf(container->items, visit, depth.inside());
    } else {
      visit(value);
    }
  }
}

}  // namespace spotweld::torchscript
