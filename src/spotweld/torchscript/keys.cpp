#include "spotweld/torchscript/keys.h"

#include <bit>

#include "spotweld/torchscript/dtype_codes.h"

namespace spotweld::torchscript {
namespace {

/// Takes a key's place, to compare with one instead of building one.
class KeyMatcher {
 public:
  explicit KeyMatcher(const CacheKey& key) : next_(key.data()), end_(next_ + key.size()) {}

  void push_back(int64_t word) { differences_ |= next_ == end_ ? 1 : *next_++ ^ word; }
  bool matches() const { return differences_ == 0 && next_ == end_; }

 private:
  const int64_t* next_;
  const int64_t* end_;
  int64_t differences_ = 0;
};

void write_text(const std::string& text, auto& key) {
  key.push_back(std::ssize(text));
  for (const char c : text) key.push_back(c);
}

/// With `by_kind`, a number is told only by its kind_of_number, if it has one.
template <typename Key>
void write_value(const Value& value, bool by_kind, Key& key) {
  key.push_back(static_cast<int64_t>(value.index()));
  if (value.as<TensorRef>()) return;
  if (const auto number = value.number()) {
    const int kind = by_kind ? kind_of_number(*number) : 0;
    key.push_back(kind);
    if (kind == 0) key.push_back(number->bits());
  } else if (const Container* list = value.container()) {
    key.push_back(std::ssize(list->items));
    for (const Value& item : list->items) write_value(item, false, key);
  } else if (const auto* text = value.as<String>()) {
    write_text(**text, key);
  } else if (const auto* device = value.as<Device>()) {
    write_text(*device->name, key);
  }
}

void write_call(const CallSite& site, std::span<const Shape> tensors,
                const DispatchState& dispatch_state, uint64_t free_operands, auto& key) {
  key.push_back(site.op->id);
  key.push_back(std::bit_cast<int64_t>(free_operands));
  key.push_back(std::bit_cast<int64_t>(site.literals));
  key.push_back(code_of(dispatch_state.default_dtype));
  key.push_back(dispatch_state.autocast ? code_of(*dispatch_state.autocast) : -1);
  key.push_back(int64_t{dispatch_state.current_device} * 256 +
                (dispatch_state.accelerator_autocast
                     ? 1 + code_of(*dispatch_state.accelerator_autocast)
                     : 0));
  for (size_t i = 0; i < site.operands.size(); ++i)
    write_value(site.operands[i], i < 64 && (free_operands >> i & 1) != 0, key);
  for (const Shape& shape : tensors) {
    key.push_back(int64_t{shape.device - kCpu} << 32 | std::ssize(shape.sizes) << 8 |
                  static_cast<int64_t>(shape.dtype) << 1 | (shape.has_exact_strides ? 1 : 0));
    for (const int64_t size : shape.sizes) key.push_back(size);
    for (const int64_t stride : shape.strides) key.push_back(stride);
  }
}

void write_operands(const Operand::List& operands, CacheKey& key) {
  key.push_back(std::ssize(operands));
  for (const auto& [value] : operands) {
    key.push_back(static_cast<int64_t>(value.index()));
    if (const auto* ref = std::get_if<Ref>(&value)) key.push_back(ref->id);
    if (const auto* text = std::get_if<std::string>(&value)) write_text(*text, key);
    if (const auto* dtype = std::get_if<DType>(&value)) key.push_back(code_of(*dtype));
    if (const auto* format = std::get_if<MemoryFormat>(&value)) {
      key.push_back(static_cast<int64_t>(*format));
    }
    if (const auto* list = std::get_if<Operand::List>(&value)) write_operands(*list, key);
    if (const auto* number = std::get_if<Scalar>(&value)) {
      key.insert(key.end(), {code_of(number->dtype()), number->bits()});
    }
  }
}

}  // namespace

void append_key(const CallSite& site, std::span<const Shape> tensors,
                const DispatchState& dispatch_state, uint64_t free_operands, CacheKey& key) {
  write_call(site, tensors, dispatch_state, free_operands, key);
}

bool has_key(const CallSite& site, std::span<const Shape> tensors,
             const DispatchState& dispatch_state, uint64_t free_operands, const CacheKey& key) {
  KeyMatcher matcher(key);
  write_call(site, tensors, dispatch_state, free_operands, matcher);
  return matcher.matches();
}

CacheKey key_of(const AbstractCall& form) {
  const NodeFacts& facts = form.facts;
  CacheKey key{form.op->id,
               static_cast<int64_t>(facts.kind),
               form.library != nullptr ? 1 : 0,
               facts.primitives > 1 ? 1 : 0,
               facts.draws ? 1 : 0,
               form.may_fail ? 1 : 0,
               code_of(form.program.default_dtype),
               facts.device,
               form.program.residence.is_current ? 1 : 0};
  for (const auto* list : {&facts.aliases, &facts.writes, &form.returns}) {
    key.push_back(std::ssize(*list));
    key.insert(key.end(), list->begin(), list->end());
  }
  for (const Value& operand : form.pattern) write_value(operand, false, key);
  key.push_back(std::ssize(form.program.calls));
  for (const Call& call : form.program.calls) {
    write_text(call.op, key);
    write_operands(call.operands, key);
    key.push_back(call.result_count);
  }
  for (const Ref result : form.program.results) key.push_back(result.id);
  return key;
}

}  // namespace spotweld::torchscript
