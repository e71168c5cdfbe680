#pragma once
#include <cstdint>
#include <string>

namespace spotweld::cpu {

constexpr int kCacheLine = 64;
/// Shuffles are cheapest inside each so many bytes of a vector.
constexpr int kShuffleBytes = 16;

/// The processor that code is generated for.
struct Machine {
  std::string name;      ///< As LLVM calls it: "znver2".
  std::string features;  ///< "+avx2,+fma,-avx512f,..."
  std::string triple;    ///< Empty for this process's system. No other's code can be loaded.
  uint64_t digest = 0;   ///< Of all the rest.
  int vector_bytes = 16;
  int vector_registers = 16;
  /// Whether masked loads and stores of every width cost no more than plain ones.
  bool has_masks = false;
  bool has_avx512 = false;
  bool is_x86 = false;
  bool has_fma = true;
  /// Whether multiplying bfloats in pairs is faster than widening them. On Intel's it is not.
  bool pairs_bfloats = false;
  /// Whether one instruction adds four products of bytes to an i32: VNNI.
  bool multiplies_bytes = false;
  /// Of one core's data caches. They set the sizes of blocks, and change no code.
  int64_t first_cache_bytes = 32 << 10;
  int64_t second_cache_bytes = 512 << 10;

  /// Derives the rest from the features.
  Machine(std::string name, std::string features, std::string triple = {});

  /// Whether `features` turns this one on.
  bool has(const std::string& feature) const;
  /// Whether this is an x86 without that feature.
  bool lacks(const std::string& feature) const { return is_x86 && !has(feature); }

  /// Whether code may name instructions on 64 bytes.
  bool has_full_avx512() const { return has_avx512 && vector_bytes == 64; }

  /// This processor, running kernels that are written as for one with wider vectors. LLVM splits
  /// them, so that any host can test every width.
  Machine widened(int bytes) const;
};

Machine host_machine();

}  // namespace spotweld::cpu
