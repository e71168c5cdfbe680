#pragma once
#include <cstdint>

namespace spotweld::sparse {

enum class Vectors : uint8_t { Baseline, Avx2, Avx512 };

/// What the loops over indices use: the widest that this processor has. Tests may lower it.
Vectors& widest_vectors();

}  // namespace spotweld::sparse
