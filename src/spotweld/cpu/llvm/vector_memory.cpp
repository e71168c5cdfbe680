#include "spotweld/cpu/llvm/vector_memory.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "spotweld/kernel/staging.h"

namespace spotweld::cpu {
namespace {

Type vector_type(const VectorAddress& address) {
  return LLVMVectorType(address.element, static_cast<unsigned>(address.lanes));
}

int bytes_of(Type element) {
  const LLVMTypeKind kind = LLVMGetTypeKind(element);
  if (kind == LLVMIntegerTypeKind) return static_cast<int>(LLVMGetIntTypeWidth(element)) / 8;
  return kind == LLVMFloatTypeKind ? 4 : 8;
}

Reg unaligned(Builder& b) { return LLVMConstInt(b.integer(32), 1, 0); }

template <typename Pick>
Reg shuffle_by(Builder& b, Reg left, Reg right, Pick pick) {
  std::vector<int> picks(static_cast<size_t>(Builder::lanes_of(left)));
  for (size_t lane = 0; lane < picks.size(); ++lane) picks[lane] = pick(static_cast<int>(lane));
  return b.shuffle(left, right, picks);
}

/// Where masks are slow, most masks have every lane on, and need not be used.
void with_mask(Builder& b, Reg mask, const Variables& variables,
               const std::function<void()>& masked, const std::function<void()>& plain) {
  if (mask == nullptr) return plain();
  if (b.machine().has_masks) return masked();
  b.branch(b.any(LLVMBuildNot(b, mask, "")), variables, masked, plain);
}

Reg load_contiguous(Builder& b, Type type, Reg first, Reg mask) {
  if (mask == nullptr) return b.load(type, first);
  return b.intrinsic("llvm.masked.load", {type, b.pointer()},
                     {first, unaligned(b), mask, LLVMConstNull(type)});
}

void store_contiguous(Builder& b, Reg first, Reg value, Reg mask) {
  if (mask == nullptr) {
    b.store(value, first);
  } else {
    b.intrinsic("llvm.masked.store", {LLVMTypeOf(value), b.pointer()},
                {value, first, unaligned(b), mask});
  }
}

/// Covers the lanes' span with contiguous loads, the last of which ends on the last lane.
Reg load_strided(Builder& b, const VectorAddress& address, Reg mask) {
  if (address.stride == 1) return load_contiguous(b, vector_type(address), address.first, mask);
  const int lanes = address.lanes;
  const auto stride = static_cast<int>(address.stride);
  const int lowest = std::min(0, stride * (lanes - 1));
  const int span = std::abs(stride) * (lanes - 1) + 1;
  // Narrow elements come a register at a time, in fewer loads and shuffles.
  const int piece =
      std::max(lanes, std::min(static_cast<int>(std::bit_floor(static_cast<unsigned>(span))),
                               b.machine().vector_bytes / bytes_of(address.element)));
  Type type = LLVMVectorType(address.element, static_cast<unsigned>(piece));
  Reg result = LLVMGetPoison(type);
  for (int covered = 0; covered < span; covered += piece) {
    const int start = lowest + std::min(covered, span - piece);
    Reg wanted = nullptr;
    if (mask != nullptr) {
      wanted = shuffle_by(
          b, b.with_lanes(mask, piece), b.splat(b.constant(false), piece),
          [&](int i) { return (start + i) % stride == 0 ? (start + i) / stride : piece; });
    }
    Reg part =
        load_contiguous(b, type, b.offset(address.element, address.first, b.i64(start)), wanted);
    result = shuffle_by(b, result, part, [&](int lane) {
      const int at = lane * stride - start;
      return lane >= lanes ? -1 : at >= 0 && at < piece ? piece + at : lane;
    });
  }
  return b.with_lanes(result, lanes);
}

Reg pointers_of(Builder& b, const VectorAddress& address) {
  return b.offset(address.element, address.first, offsets_of(b, address));
}

/// Joins a power of two of vectors, end to end.
Reg join(Builder& b, std::span<const Reg> pieces) {
  if (pieces.size() == 1) return pieces[0];
  Reg left = join(b, pieces.first(pieces.size() / 2));
  std::vector<int> picks(2 * static_cast<size_t>(Builder::lanes_of(left)));
  std::iota(picks.begin(), picks.end(), 0);
  return b.shuffle(left, join(b, pieces.last(pieces.size() / 2)), picks);
}

Reg or_all_lanes(Builder& b, Reg mask, int lanes) {
  return mask != nullptr ? mask : b.splat(b.constant(true), lanes);
}

/// The mask of the first `length` elements of one lane's row, or of none if `tail` turns it off.
Reg row_mask(Builder& b, const VectorAddress& address, int length, int lane, Reg tail) {
  Reg row = b.first_lanes(b.i64(length), address.lanes);
  if (tail == nullptr) return row;
  return b.select(LLVMBuildExtractElement(b, tail, b.i64(lane), ""), row,
                  LLVMConstNull(LLVMTypeOf(row)));
}

Reg row_start(Builder& b, const VectorAddress& address, int lane) {
  return b.offset(address.element, address.first, b.i64(lane * address.stride));
}

std::vector<Reg> load_narrow_rows(Builder& b, const VectorAddress& address, int length, Reg tail) {
  std::vector<Reg> square;
  square.reserve(static_cast<size_t>(address.lanes));
  for (int lane = 0; lane < address.lanes; ++lane) {
    square.push_back(load_contiguous(b, vector_type(address), row_start(b, address, lane),
                                     row_mask(b, address, length, lane, tail)));
  }
  transpose_square(b, square);
  return square;
}

void store_narrow_rows(Builder& b, const VectorAddress& address, std::span<const Reg> columns,
                       Reg tail) {
  std::vector<Reg> square(columns.begin(), columns.end());
  square.resize(static_cast<size_t>(address.lanes), LLVMGetUndef(vector_type(address)));
  transpose_square(b, square);
  for (int lane = 0; lane < address.lanes; ++lane) {
    store_contiguous(b, row_start(b, address, lane), square[static_cast<size_t>(lane)],
                     row_mask(b, address, static_cast<int>(columns.size()), lane, tail));
  }
}

}  // namespace

Reg offsets_of(Builder& b, const VectorAddress& address) {
  if (address.offsets != nullptr && address.stride == 0) return address.offsets;
  Reg steps = Builder::ramp(b.integer(64), address.lanes, 0, address.stride);
  return address.offsets == nullptr ? steps : b.add(steps, address.offsets);
}

Reg load_vector(Builder& b, const VectorAddress& address, Reg mask) {
  Type type = vector_type(address);
  if (address.offsets != nullptr || address.stride == 0 ||
      std::abs(address.stride) > kShortStride) {
    Reg pointers = pointers_of(b, address);
    return b.intrinsic(
        "llvm.masked.gather", {type, LLVMTypeOf(pointers)},
        {pointers, unaligned(b), or_all_lanes(b, mask, address.lanes), LLVMConstNull(type)});
  }
  Reg value = LLVMConstNull(type);
  const auto masked = [&] { value = load_strided(b, address, mask); };
  with_mask(
      b, mask, {&value},
      [&] { b.machine().has_masks ? masked() : b.branch(b.any(mask), {&value}, masked, [] {}); },
      [&] { value = load_strided(b, address, nullptr); });
  return value;
}

std::vector<Reg> load_runs(Builder& b, const VectorAddress& address, int run, Reg tail) {
  if (address.offsets == nullptr && address.stride > kShortStride)
    return load_narrow_rows(b, address, run, tail);
  const int lanes = address.lanes;
  Reg offsets = offsets_of(b, address);
  if (tail != nullptr)
    offsets = b.select(tail, offsets, shuffle_by(b, offsets, offsets, [](int) { return 0; }));
  const auto load_lane = [&](int lane) {
    Reg offset = LLVMBuildExtractElement(b, offsets, b.i64(lane), "");
    return b.load(LLVMVectorType(address.element, static_cast<unsigned>(run)),
                  b.offset(address.element, address.first, offset));
  };
  // Each run is put in the segment of a vector where its elements will stay.
  const int segment = std::min(lanes, kShuffleBytes / bytes_of(address.element));
  const int per_segment = segment / run;
  std::vector<Reg> vectors;
  for (int k = 0; k < run; ++k) {
    std::vector<Reg> pieces;
    for (int i = 0; i < lanes / run; ++i)
      pieces.push_back(load_lane(i / per_segment * segment + k * per_segment + i % per_segment));
    vectors.push_back(join(b, pieces));
  }
  // Each round sorts the elements by one bit of their place in the run.
  for (int sorted = 1; sorted < run; sorted *= 2) {
    std::vector<Reg> next;
    for (const int parity : {0, 1}) {
      for (size_t k = 0; k < vectors.size(); k += 2) {
        next.push_back(shuffle_by(b, vectors[k], vectors[k + 1], [&](int lane) {
          const int from = 2 * (lane % segment) + parity;
          return from / segment * lanes + lane / segment * segment + from % segment;
        }));
      }
    }
    vectors = std::move(next);
  }
  return vectors;
}

void store_vector(Builder& b, const VectorAddress& address, Reg value, Reg mask) {
  if (address.offsets == nullptr && address.stride == 1)
    return store_interleaved(b, address, {&value, 1}, mask);
  Reg pointers = pointers_of(b, address);
  b.intrinsic("llvm.masked.scatter", {LLVMTypeOf(value), LLVMTypeOf(pointers)},
              {value, pointers, unaligned(b), or_all_lanes(b, mask, address.lanes)});
}

void store_interleaved(Builder& b, const VectorAddress& address, std::span<const Reg> values,
                       Reg mask) {
  const int lanes = address.lanes;
  const auto count = static_cast<int>(values.size());
  if (count > kShortStride) return store_narrow_rows(b, address, values, mask);
  const auto store_all = [&](Reg active) {
    for (int start = 0; start < count * lanes; start += lanes) {
      const auto source_lane = [&](int i) { return (start + i) / count; };
      Reg part = count == 1 ? values[0] : shuffle_by(b, values[0], values[0], source_lane);
      for (int k = 1; k < count; ++k) {
        part = shuffle_by(b, part, values[static_cast<size_t>(k)], [&](int i) {
          return (start + i) % count == k ? lanes + source_lane(i) : i;
        });
      }
      Reg wanted =
          active == nullptr || count == 1 ? active : shuffle_by(b, active, active, source_lane);
      store_contiguous(b, b.offset(address.element, address.first, b.i64(start)), part, wanted);
    }
  };
  with_mask(b, mask, {}, [&] { store_all(mask); }, [&] { store_all(nullptr); });
}

void stream_vectors(Builder& b, Reg first, std::span<const Reg> values, int bytes_each) {
  LLVMContextRef context = LLVMGetModuleContext(b.module());
  Type type = LLVMTypeOf(values[0]);
  const auto alignment = static_cast<unsigned>(std::min(bytes_each, b.machine().vector_bytes));
  const auto store_all = [&](bool streams) {
    for (size_t i = 0; i < values.size(); ++i) {
      Reg store = b.store(values[i], b.offset(type, first, b.i64(static_cast<int64_t>(i))));
      if (!streams) continue;
      LLVMMetadataRef one = LLVMValueAsMetadata(LLVMConstInt(b.integer(32), 1, 0));
      LLVMSetMetadata(store, LLVMGetMDKindIDInContext(context, "nontemporal", 11),
                      LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, &one, 1)));
      LLVMSetAlignment(store, alignment);
    }
  };
  Reg low_bits = b.bit_and(LLVMBuildPtrToInt(b, first, b.integer(64), ""), b.i64(alignment - 1));
  b.branch(b.any(low_bits), {}, [&] { store_all(false); }, [&] { store_all(true); });
}

void transpose_square(Builder& b, std::vector<Reg>& rows) {
  const auto lanes = static_cast<int>(rows.size());
  // Each round swaps one bit of the row number with the same bit of the lane number.
  for (int bit = 1; bit < lanes; bit *= 2) {
    for (int row = 0; row < lanes; ++row) {
      if ((row & bit) != 0) continue;
      Reg& upper = rows[static_cast<size_t>(row)];
      Reg& lower = rows[static_cast<size_t>(row | bit)];
      Reg left =
          shuffle_by(b, upper, lower, [&](int i) { return (i & bit) != 0 ? lanes + i - bit : i; });
      lower =
          shuffle_by(b, upper, lower, [&](int i) { return (i & bit) != 0 ? lanes + i : i + bit; });
      upper = left;
    }
  }
}

}  // namespace spotweld::cpu
