// Picks among the copies of a function that Highway compiled. Its own HWY_EXPORT takes no templates
// before version 1.2. Include this after <hwy/highway.h>.
#pragma once
#include <hwy/targets.h>

#include "spotweld/sparse/cpu/indices/vectors.h"

#define SPOTWELD_HAS(kind) \
  (::spotweld::sparse::widest_vectors() >= ::spotweld::sparse::Vectors::kind)

#if HWY_TARGETS & HWY_AVX2
#define SPOTWELD_UP_TO_AVX2(function) \
  (SPOTWELD_HAS(Avx2) ? &N_AVX2::function : &HWY_STATIC_DISPATCH(function))
#else
#define SPOTWELD_UP_TO_AVX2(function) (&HWY_STATIC_DISPATCH(function))
#endif

/// The address of the copy for the best instruction set that this processor has.
#if HWY_TARGETS & HWY_AVX3
#define SPOTWELD_BEST(function) \
  (SPOTWELD_HAS(Avx512) ? &N_AVX3::function : SPOTWELD_UP_TO_AVX2(function))
#else
#define SPOTWELD_BEST(function) SPOTWELD_UP_TO_AVX2(function)
#endif
