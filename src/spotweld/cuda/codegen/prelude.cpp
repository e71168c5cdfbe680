#include "spotweld/cuda/codegen/prelude.h"

#include <algorithm>
#include <array>

namespace spotweld::cuda {
namespace {

constexpr std::string_view kBasics = R"cuda(using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

#define INLINE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

template <typename To, typename From>
INLINE To bit_cast(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}

// Bit j says whether lane j, at `first + j * pitch`, is before `end`.
template <int N, typename Index>
INLINE u32 lanes_before(Index end, Index first, Index pitch) {
  u32 live = 0;
  EACH(j, N) live |= (u32)(first + j * pitch < end) << j;
  return live;
}

template <int N, typename Index>
INLINE u32 lanes_before(Index end, Index first) {
  return end - first >= N ? (1u << N) - 1 : end > first ? (1u << (end - first)) - 1 : 0;
}
)cuda";

constexpr std::string_view kHalves = R"cuda(
INLINE f32 from_bf16(u16 x) { return bit_cast<f32>((u32)x << 16); }

INLINE u16 to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const u32 bits = bit_cast<u32>(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

INLINE f32 from_f16(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

INLINE u16 to_f16(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
)cuda";

constexpr std::string_view kArithmetic = R"cuda(
// A float that does not fit gives the lowest integer, as on every target.
template <typename Int, typename Float>
INLINE Int truncate(Float x) {
  const Int lowest = (Int)(1ull << (8 * sizeof(Int) - 1));
  return x >= (Float)lowest && x < -(Float)lowest ? (Int)x : lowest;
}

template <typename T>
INLINE T quotient(T a, T b) { return b == 0 ? 0 : (i64)b == -1 ? (T)(0 - (u64)a) : a / b; }

template <typename T>
INLINE T left_over(T a, T b) { return b == 0 || (i64)b == -1 ? 0 : a % b; }

template <typename T>
INLINE T whole_power(T base, T exponent) {
  if ((i64)exponent < 0) return base != 1 && (i64)base != -1 ? 0 : exponent & 1 ? base : 1;
  u64 product = 1;
  for (u64 square = base; exponent != 0; exponent >>= 1, square *= square) {
    if (exponent & 1) product *= square;
  }
  return (T)product;
}

template <typename T>
INLINE T shl(T x, T count) { return (u64)count < 8 * sizeof(T) ? (T)((u64)x << count) : 0; }

template <typename T>
INLINE T shr(T x, T count) { return (u64)count < 8 * sizeof(T) ? x >> count : -(i32)((i64)x < 0); }

INLINE f32 scale(f32 x, f32 power) { return power != power ? power : ldexpf(x, truncate<i32>(power)); }
INLINE f64 scale(f64 x, f64 power) { return power != power ? power : ldexp(x, truncate<i32>(power)); }

// In f32 its error is bounded absolutely, as it is in eager's GELU.
INLINE f32 normal_cdf(f32 x) { return fmaf(erff(x * 0.70710678f), 0.5f, 0.5f); }
INLINE f64 normal_cdf(f64 x) { return erfc(x * -0.70710678118654752) * 0.5; }
)cuda";

constexpr std::string_view kDivision = R"cuda(
// Division by a number that the host has turned into a multiplier and a shift.
INLINE u32 divide(u32 x, i32 magic, i32 shift) { return (__umulhi(x, (u32)magic) + x) >> shift; }

INLINE i32 divide(i32 x, i32 magic, i32 shift) {
  const u32 size = divide(x < 0 ? 0 - (u32)x : (u32)x, magic, shift);
  return (i32)(x < 0 ? 0 - size : size);
}
)cuda";

constexpr std::string_view kPacks = R"cuda(
template <int Bytes> struct Unsigned { using Type = u64; };
template <> struct Unsigned<4> { using Type = u32; };
template <> struct Unsigned<2> { using Type = u16; };
template <> struct Unsigned<1> { using Type = u8; };

// N neighbours. They move in one access if all are live and aligned, and else one by one. They are
// held as words, so that nothing waits for a load until the branches have met again.
template <typename T, int N>
struct alignas(sizeof(T) * N < 4 ? 4 : sizeof(T) * N) Pack {
  using Bits = typename Unsigned<sizeof(T)>::Type;
  static constexpr int kBytes = sizeof(T) * N;
  u32 words[(kBytes + 3) / 4];

  static INLINE bool is_whole(const T* at, u32 live) {
    return kBytes >= 4 && live == (1u << N) - 1 && (u64)at % kBytes == 0;
  }

  INLINE T operator[](int j) const {
    if constexpr (sizeof(T) == 8) return bit_cast<T>(words[2 * j] | (u64)words[2 * j + 1] << 32);
    else return bit_cast<T>((Bits)(words[j * sizeof(T) / 4] >> j * sizeof(T) % 4 * 8));
  }

  INLINE void set(int j, T element) {
    const Bits bits = bit_cast<Bits>(element);
    words[j * sizeof(T) / 4] |= (u32)bits << j * sizeof(T) % 4 * 8;
    if constexpr (sizeof(T) == 8) words[2 * j + 1] = (u32)(bits >> 32);
  }

  static INLINE Pack load(const T* at, u32 live) {
    Pack pack = {};
    if (is_whole(at, live)) {
      pack = *(const Pack*)at;
    } else {
      EACH(j, N) if (live >> j & 1) pack.set(j, at[j]);
    }
    return pack;
  }

  static INLINE void store(T* at, u32 live, const T* elements) {
    if (is_whole(at, live)) {
      Pack pack = {};
      EACH(j, N) pack.set(j, elements[j]);
      *(Pack*)at = pack;
    } else {
      EACH(j, N) if (live >> j & 1) at[j] = elements[j];
    }
  }
};
)cuda";

constexpr std::string_view kSharing = R"cuda(
template <typename T>
INLINE T* shared_at(int offset) {
  extern __shared__ __align__(16) u8 memory[];
  return (T*)(memory + offset);
}

// Combines the totals of the threads whose numbers differ in the bits from Low up to High. Each gets
// the same bits, since each combines them in the same order.
template <int Low, int High, int N, typename T, typename Combine>
INLINE void fold(T* totals, Combine combine) {
  constexpr int kInWarp = High < 5 ? High : 5;
  EACH(j, N) EACH(step, kInWarp - Low) {
    const T own = totals[j];
    const T other = (T)__shfl_xor_sync(~0u, +own, 1 << (Low + step));
    const bool is_second = threadIdx.x >> (Low + step) & 1;
    totals[j] = combine(is_second ? other : own, is_second ? own : other);
  }
  if constexpr (High > 5) {
    constexpr int kFirst = Low > 5 ? Low : 5;
    T* const all = shared_at<T>(0);
    __syncthreads();  // The fold before may still be reading.
    EACH(j, N) all[j * blockDim.x + threadIdx.x] = totals[j];
    __syncthreads();
    EACH(j, N) {
      const T* const parts = all + j * blockDim.x + (threadIdx.x & ~((1u << High) - (1u << kFirst)));
      totals[j] = parts[0];
      EACH(part, (1 << (High - kFirst)) - 1) totals[j] = combine(totals[j], parts[(part + 1) << kFirst]);
    }
  }
}
)cuda";

constexpr std::string_view kReports = R"cuda(
// Threads that fail together race, and whichever wins has a bad element to show.
template <typename T>
INLINE void report(volatile i64* failure, volatile i64* alarm, T element) {
  if (failure[0] != 0) return;
  *(volatile T*)(failure + 1) = element;
  __threadfence_system();
  failure[0] = 1;
  __threadfence_system();
  *alarm = 1;
}
)cuda";

constexpr std::string_view kRandom = R"cuda(
// Philox4x32-7: the N words of a key's stream from `position` on. Both are multiples of 4.
template <int N>
INLINE void random_words(i32* words, i64 key, i64 position) {
  EACH(block, N / 4) {
    const u64 number = (u64)(position >> 2) + block;
    u32 a = (u32)number, b = (u32)(number >> 32), c = 0, d = 0;
    EACH(round, 7) {
      const u64 first = (u64)a * 0xd2511f53u, second = (u64)c * 0xcd9e8d57u;
      a = (u32)(second >> 32) ^ b ^ ((u32)key + round * 0x9e3779b9u);
      c = (u32)(first >> 32) ^ d ^ ((u32)((u64)key >> 32) + round * 0xbb67ae85u);
      b = (u32)second;
      d = (u32)first;
    }
    const u32 made[] = {a, b, c, d};
    EACH(j, 4) words[4 * block + j] = (i32)made[j];
  }
}

INLINE i32 random_word(i64 key, i64 position) {
  i32 words[4];
  random_words<4>(words, key, position & ~3ll);
  return position & 2 ? (position & 1 ? words[3] : words[2]) : position & 1 ? words[1] : words[0];
}
)cuda";

constexpr std::string_view kTallies = R"cuda(
enum Phase { kWeigh, kAdd };

// Sums that do not depend on the order of their terms. A slot has the largest exponent among the
// terms of one address, and their sum in fixed point, with that exponent at bit `precision`.
template <typename T, bool IsHashed>
struct Tally {
  static constexpr bool kIsFloat = (T)0.5 != 0;
  static constexpr int kLimbs = kIsFloat && sizeof(T) == 8 ? 2 : 1;
  static constexpr u32 kNotFinite = 2048;

  T* totals;
  u64* memory;
  i64 slots;
  i32 precision;

  INLINE u64* limbs(i64 slot) const { return memory + slot; }
  INLINE u64* key(i64 slot) const { return memory + kLimbs * slots + slot; }
  INLINE u32* peak(i64 slot) const { return (u32*)(memory + (kLimbs + IsHashed) * slots) + slot; }

  // 32 neighbours stay together, turned by the hash so that no column of the table fills first.
  INLINE i64 slot_of(i64 place) const {
    if constexpr (!IsHashed) return place;
    const u64 hash = ((u64)place >> 5) * 0x9e3779b97f4a7c15ull;
    i64 slot = (i64)__umul64hi(hash, (u64)slots / 32) * 32 + (i64)(((u64)place + (hash >> 24)) % 32);
    while (true) {
      u64 holder = *(volatile u64*)key(slot);
      if (holder == 0) holder = atomicCAS(key(slot), 0ull, (u64)place + 1);
      if (holder == 0 || holder == (u64)place + 1) return slot;
      slot = slot + 32 < slots ? slot + 32 : (slot + 1) % 32;
    }
  }

  INLINE void clear(i64 slot) const {
    if (slot >= slots) return;
    EACH(word, kLimbs + IsHashed) memory[word * slots + slot] = 0;
    *peak(slot) = 0;
  }

  template <Phase Now>
  INLINE void take(i64 place, T term) const {
    if constexpr (!kIsFloat) {
      if (Now == kAdd && term != 0) atomicAdd(limbs(slot_of(place)), (u64)term);
    } else {
      const u64 bits = bit_cast<u64>((f64)term);
      if (bits == 1ull << 63) return;  // -0 changes nothing.
      const u32 exponent = (u32)(bits >> 52 & 2047) + 1;
      const i64 slot = slot_of(place);
      const u32 largest = *(volatile u32*)peak(slot);
      if (Now == kWeigh) {
        if (exponent > largest) atomicMax(peak(slot), exponent);
      } else if (largest == kNotFinite) {
        if (exponent == kNotFinite) atomicOr(limbs(slot), term != term ? 3ull : term > 0 ? 1ull : 2ull);
      } else if (term != 0) {
        const f64 scaled = ldexp((f64)term, precision + 1023 - (i32)largest), whole = rint(scaled);
        atomicAdd(limbs(slot), (u64)(i64)whole);
        if (kLimbs == 2) atomicAdd(limbs(slot) + slots, (u64)(i64)rint(ldexp(scaled - whole, precision)));
      }
    }
  }

  INLINE void settle(i64 slot) const {
    if (slot >= slots || (kIsFloat ? *peak(slot) == 0 : *limbs(slot) == 0)) return;
    T& total = totals[IsHashed ? (i64)*key(slot) - 1 : slot];
    const i64 sum = (i64)*limbs(slot);
    if constexpr (!kIsFloat) {
      total = (T)((u64)total + (u64)sum);
    } else if (*peak(slot) == kNotFinite) {
      total += (T)bit_cast<f32>(sum == 1 ? 0x7f800000u : sum == 2 ? 0xff800000u : 0x7fc00000u);
    } else {
      const f64 rest = kLimbs == 2 ? ldexp((f64)(i64)limbs(slot)[slots], -precision) : 0;
      total = (T)(total + ldexp((f64)sum + rest, (i32)*peak(slot) - 1023 - precision));
    }
  }
};
)cuda";

struct Part {
  std::string_view text;
  std::array<std::string_view, 8> names;  ///< A body that has one of them needs the part.
};

constexpr std::array kParts{
    Part{kHalves, {"f16("}},
    Part{kArithmetic,
         {"truncate<", "quotient(", "left_over(", "whole_power(", "shl(", "shr(", "scale(",
          "normal_cdf("}},
    Part{kDivision, {"divide("}},
    Part{kPacks, {"Pack<"}},
    Part{kSharing, {"shared_at<", "fold<"}},
    Part{kReports, {"report("}},
    Part{kRandom, {"random_word"}},
    Part{kTallies, {"Tally<"}},
};

}  // namespace

std::string with_prelude(std::string_view body) {
  std::string source(kBasics);
  const auto is_used = [&](std::string_view name) {
    return !name.empty() && body.find(name) != std::string_view::npos;
  };
  for (const Part& part : kParts) {
    if (std::ranges::any_of(part.names, is_used)) source += part.text;
  }
  return source.append("\n").append(body);
}

}  // namespace spotweld::cuda
