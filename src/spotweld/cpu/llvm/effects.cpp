// The part of Expressions that writes: stores, additions, checks and prefetches.
#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>

#include "spotweld/cpu/llvm/expressions.h"
#include "spotweld/cpu/llvm/functions.h"

namespace spotweld::cpu {
namespace {

/// The stores that fill the gaps of `first`, which has this stride, in order; or just `first`.
std::vector<const Effect*> interleaved_with(const Effect& first, int64_t stride,
                                            std::span<const Effect* const> effects) {
  std::vector<const Effect*> stores{&first};
  for (int64_t gap = 1; gap < stride; ++gap) {
    const auto filler = std::ranges::find_if(effects, [&](const Effect* other) {
      return other != nullptr && other->kind == first.kind && other->id == first.id &&
             other->index == first.index + gap;
    });
    if (filler == effects.end()) return {&first};
    stores.push_back(*filler);
  }
  return stores;
}

Reg combined(Builder& b, const Effect& add, Reg total, Reg value) {
  return emit_function(b, add.combine, add.dtype, add.dtype, std::array{total, value});
}

/// `value` is in the form that memory holds.
void add_at(Builder& b, const Effect& add, Reg address, Reg value) {
  b.store(add.replaces ? value : combined(b, add, b.load(b.memory_type(add.dtype), address), value),
          address);
}

}  // namespace

void Expressions::perform(std::span<const Effect* const> effects) {
  std::vector<const Effect*> pending(effects.begin(), effects.end());
  std::ranges::stable_sort(pending, {},
                           [](const Effect* effect) { return effect->index.offset(); });
  for (const Effect* effect : pending) {
    if (effect == nullptr) continue;
    if (effect->kind == Effect::Kind::Check) check(*effect);
    if (effect->kind == Effect::Kind::Prefetch) prefetch(*effect);
    if (effect->kind != Effect::Kind::Store) continue;
    const int64_t stride =
        step_.axis < 0 ? 0 : effect->index.coefficient_of(kernel_.axis(step_.axis).variable);
    const std::vector<const Effect*> stores = interleaved_with(*effect, stride, pending);
    store(stores);
    for (const Effect* done : stores) *std::ranges::find(pending, done) = nullptr;
  }
  add(effects);
}

void Expressions::add(std::span<const Effect* const> effects) {
  std::vector<const Effect*> scattered;
  for (const Effect* effect : effects) {
    if (effect->kind != Effect::Kind::Add) continue;
    const Parts parts = parts_of(effect->index);
    const auto address = [&](int copy) {
      return address_of(buffers_[effect->id], effect->dtype, parts, copy);
    };
    if (step_.axis < 0) {
      add_at(b_, *effect, address(0).first, to_memory(b_, effect->dtype, scalar(effect->value)));
    } else if (parts.stride == 1 && parts.irregular.empty()) {
      for (int copy = 0; copy < step_.copies; ++copy) {
        const VectorAddress at = address(copy);
        Reg value = to_memory(b_, effect->dtype, vector(effect->value, copy));
        if (!effect->replaces)
          value = combined(b_, *effect, load_vector(b_, at, step_.mask), value);
        store_vector(b_, at, value, step_.mask);
      }
    } else {
      scattered.push_back(effect);
    }
  }
  for (int copy = 0; copy < step_.copies && !scattered.empty(); ++copy)
    add_lane_by_lane(scattered, copy);
}

/// Lanes may name the same address, so each must see what the one before has added.
void Expressions::add_lane_by_lane(std::span<const Effect* const> effects, int copy) {
  struct Spilled {
    VectorAddress address;
    Reg offsets;
    Reg values;
  };
  std::vector<Spilled> spilled;
  for (const Effect* effect : effects) {
    const VectorAddress address =
        address_of(buffers_[effect->id], effect->dtype, parts_of(effect->index), copy);
    spilled.push_back({address, b_.spill(offsets_of(b_, address)),
                       b_.spill(to_memory(b_, effect->dtype, vector(effect->value, copy)))});
  }
  Reg lanes = b_.i64(schedule_.lanes);
  if (step_.mask != nullptr) {
    Reg bits = b_.resize(b_.bits_of(step_.mask), b_.integer(64), false);
    lanes = b_.intrinsic("llvm.ctpop", {b_.integer(64)}, {bits});
  }
  b_.loop(b_.i64(0), lanes, 1, {}, [&](Reg lane) {
    for (size_t i = 0; i < effects.size(); ++i) {
      const auto& [address, offsets, values] = spilled[i];
      add_at(b_, *effects[i], b_.offset(address.element, address.first, b_.lane_of(offsets, lane)),
             b_.lane_of(values, lane));
    }
  });
}

void Expressions::store(std::span<const Effect* const> interleaved) {
  const Effect& first = *interleaved[0];
  const Parts parts = parts_of(first.index);
  const auto address = [&](int copy) {
    return address_of(buffers_[first.id], first.dtype, parts, copy);
  };
  const auto stored = [&](const Effect& effect, int copy) {
    return to_memory(b_, first.dtype, vector(effect.value, copy));
  };
  if (step_.axis < 0) {
    b_.store(to_memory(b_, first.dtype, scalar(first.value)), address(0).first);
    return;
  }
  std::vector<Reg> values;
  if (pairs_bfloats()) {
    for (int copy = 0; copy < step_.copies; copy += 2) {
      values.push_back(pack_bfloats(b_, vector(first.value, copy), vector(first.value, copy + 1)));
      if (!first.streams) b_.store(values.back(), address(copy).first);
    }
    if (first.streams) stream_vectors(b_, address(0).first, values, 4 * schedule_.lanes);
    return;
  }
  if (first.streams && step_.mask == nullptr) {
    for (int copy = 0; copy < step_.copies; ++copy) values.push_back(stored(first, copy));
    return stream_vectors(b_, address(0).first, values, schedule_.lanes * byte_size(first.dtype));
  }
  for (int copy = 0; copy < step_.copies; ++copy) {
    values.clear();
    for (const Effect* effect : interleaved) values.push_back(stored(*effect, copy));
    if (values.size() == 1) {
      store_vector(b_, address(copy), values[0], step_.mask);
    } else {
      store_interleaved(b_, address(copy), values, step_.mask);
    }
  }
}

Reg Expressions::next_line(const Effect& store, AxisId axis, Reg first) {
  Reg address = nullptr;
  inside(axis, first, {}, [&] {
    address = address_of(buffers_[store.id], store.dtype, parts_of(store.index), 0).first;
  });
  Reg bytes = b_.bit_and(LLVMBuildNeg(b_, LLVMBuildPtrToInt(b_, address, b_.integer(64), ""), ""),
                         b_.i64(kCacheLine - 1));
  return b_.add(first, LLVMBuildUDiv(b_, bytes, b_.i64(byte_size(store.dtype)), ""));
}

void Expressions::check(const Effect& effect) {
  const bool as_vector = varies(effect.ok) || varies(effect.value);
  Type word = b_.integer(64);
  for (int copy = 0; copy < (as_vector ? step_.copies : 1); ++copy) {
    Reg bad = LLVMBuildNot(b_, as_vector ? vector(effect.ok, copy) : scalar(effect.ok), "");
    if (as_vector && step_.mask != nullptr) bad = b_.bit_and(bad, step_.mask);
    b_.branch(b_.any(bad), {}, [&] {
      Reg element = as_vector ? vector(effect.value, copy) : scalar(effect.value);
      if (as_vector) {
        Reg lane = b_.intrinsic("llvm.cttz", {LLVMTypeOf(b_.bits_of(bad))},
                                {b_.bits_of(bad), b_.constant(false)});
        element = LLVMBuildExtractElement(b_, element, lane, "");
      }
      static_assert(sizeof(Failure) == 16 && offsetof(Failure, element) == 8);
      Reg failed = b_.offset(word, frame_.failures, b_.i64(2 * int64_t{effect.id}));
      b_.branch(LLVMBuildIsNull(b_, b_.load(word, failed), ""), {}, [&] {
        b_.store(b_.i64(1), failed);
        b_.store(to_memory(b_, kernel_[effect.value].dtype, element),
                 b_.offset(word, failed, b_.i64(1)));
      });
    });
  }
}

void Expressions::prefetch(const Effect& effect) {
  const VectorAddress address =
      address_of(buffers_[effect.id], effect.dtype, parts_of(effect.index), 0);
  Reg first = address.first;
  if (address.offsets != nullptr) {
    // Neighbouring lanes tend to share cache lines.
    for (int lane = 0; lane < address.lanes; lane += 4) {
      b_.prefetch(b_.offset(address.element, first,
                            LLVMBuildExtractElement(b_, address.offsets, b_.i64(lane), "")));
    }
    return;
  }
  const int bytes =
      schedule_.prefetches_sparsely ? 1 : step_.copies * schedule_.lanes * byte_size(effect.dtype);
  for (int byte = 0; byte < bytes; byte += kCacheLine)
    b_.prefetch(b_.offset(b_.integer(8), first, b_.i64(byte)));
}

}  // namespace spotweld::cpu
