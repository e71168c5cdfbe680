#include "spotweld/compiler/signature.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace spotweld {
namespace {

/// The bytes that a tensor argument covers.
struct Footprint {
  uintptr_t begin;
  uintptr_t end;
  int argument;
};

/// The host may switch this at any time, and a plan's constants were folded one way.
bool flushes_subnormals() {
  const volatile float least = std::numeric_limits<float>::denorm_min();
  return least == 0;
}

void append_tensor(const Argument& tensor, CacheKey& key) {
  const auto [is_complex, is_conjugate, is_negated] = tensor.form;
  int64_t facts = std::ssize(tensor.sizes) << 4 | (tensor.misalignment.value_or(-1) + 1);
  for (const bool flag : {is_complex, is_conjugate, is_negated, tensor.needs_gradient})
    facts = facts << 1 | (flag ? 1 : 0);
  key.push_back(int64_t{tensor.device - kCpu} << 32 | facts << 8 |
                static_cast<int64_t>(tensor.dtype));
  for (const int64_t size : tensor.sizes) key.push_back(size);
  for (const int64_t stride : tensor.strides) key.push_back(stride);
}

}  // namespace

std::vector<Overlap> find_overlaps(std::span<const Argument> arguments) {
  thread_local std::vector<Footprint> footprints;
  footprints.clear();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    const int64_t span = argument.is_tensor ? span_of(argument.sizes, argument.strides) : 0;
    if (span == 0) continue;
    const auto begin = reinterpret_cast<uintptr_t>(argument.data);
    const auto bytes = static_cast<uintptr_t>(span * byte_size(argument.dtype));
    footprints.push_back({begin, begin + bytes, static_cast<int>(i)});
  }
  std::ranges::sort(footprints, {},
                    [](const Footprint& f) { return std::pair(f.begin, f.argument); });

  std::vector<Overlap> overlaps;
  Footprint run{};
  for (const Footprint& next : footprints) {
    if (next.begin >= run.end) {
      run = next;
      continue;
    }
    overlaps.push_back({next.argument, run.argument, static_cast<int64_t>(next.begin - run.begin)});
    run.end = std::max(run.end, next.end);
  }
  // The order of unrelated allocations changes between calls, and must not change the key.
  std::ranges::sort(overlaps, {}, &Overlap::argument);
  return overlaps;
}

bool Signatures::varies(size_t argument, Scalar number) const {
  if (argument >= numbers_.size() || kind_of_number(number) == 0) return false;
  const Role role = numbers_[argument].load(std::memory_order_relaxed);
  return role == Role::Varying || (role == Role::Steady && is_float(number.dtype()));
}

void Signatures::write_key(std::span<const Argument> arguments,
                           const std::vector<Overlap>& overlaps, const Modes* modes, CacheKey& key,
                           const Circumstances* planned) const {
  int64_t state = flushes_subnormals() ? 1 : 0;
  for (const Mode mode : kModes) {
    const bool is_asked = is_asked_.at(static_cast<size_t>(mode)).load(std::memory_order_relaxed);
    state = state * 3 + (!is_asked ? 0 : modes != nullptr && modes->is_on(mode) ? 2 : 1);
  }
  key.assign(1, state);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    if (argument.is_tensor) {
      append_tensor(argument, key);
      continue;
    }
    // Another thread may have made it vary since.
    const bool is_free =
        varies(i, argument.number) && (planned == nullptr || planned->numbers[i].varies);
    const int kind = is_free ? kind_of_number(argument.number) : 0;
    key.push_back(~(int64_t{kind} << 8 | static_cast<int64_t>(argument.number.dtype())));
    if (kind == 0) key.push_back(argument.number.bits());
  }
  for (const Overlap& overlap : overlaps) {
    key.insert(key.end(), {overlap.argument, overlap.base, overlap.bytes});
  }
}

Circumstances Signatures::begin_planning(std::span<const Argument> arguments, const Modes* modes) {
  CacheKey tensors;
  std::vector<Scalar> numbers;
  for (const Argument& argument : arguments) {
    if (argument.is_tensor) append_tensor(argument, tensors);
    numbers.push_back(argument.number);
  }
  Circumstances circumstances{modes};
  const std::scoped_lock lock(mutex_);
  const bool has_same_tensors = tensors == last_tensors_ && numbers.size() == last_numbers_.size();
  for (size_t i = 0; i < std::min(arguments.size(), numbers_.size()); ++i) {
    Role steady = Role::Steady;
    if (has_same_tensors && numbers[i] != last_numbers_[i])
      numbers_[i].compare_exchange_strong(steady, Role::Varying);
    circumstances.numbers.push_back({!arguments[i].is_tensor && varies(i, numbers[i])});
  }
  last_tensors_ = std::move(tensors);
  last_numbers_ = std::move(numbers);
  return circumstances;
}

void Signatures::end_planning(const Circumstances& circumstances) {
  for (size_t i = 0; i < circumstances.numbers.size(); ++i) {
    if (circumstances.numbers[i].is_read) numbers_[i] = Role::Fixed;
  }
  for (size_t mode = 0; mode < kModes.size(); ++mode) {
    if (circumstances.is_asked.at(mode)) is_asked_.at(mode) = true;
  }
}

}  // namespace spotweld
