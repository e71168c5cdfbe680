#include "spotweld/sparse/cpu/indices/vectors.h"

#include <hwy/targets.h>

namespace spotweld::sparse {

Vectors& widest_vectors() {
  static Vectors widest = [] {
    const auto targets = HWY_SUPPORTED_TARGETS;
    if ((targets & HWY_AVX3) != 0) return Vectors::Avx512;
    return (targets & HWY_AVX2) != 0 ? Vectors::Avx2 : Vectors::Baseline;
  }();
  return widest;
}

}  // namespace spotweld::sparse
