// Loads and stores of whole vectors. No masked-off lane's address is ever touched.
#pragma once
#include <span>

#include "spotweld/cpu/llvm/builder.h"

namespace spotweld::cpu {

/// Lane i is at `first` + i * `stride` + `offsets`[i], counted in elements.
struct VectorAddress {
  Type element;
  int lanes;
  Reg first;
  int64_t stride = 1;
  Reg offsets = nullptr;
};

/// How far each lane is from `first`.
Reg offsets_of(Builder& b, const VectorAddress& address);

/// A null mask has every lane on. Masked-off lanes load as zero.
Reg load_vector(Builder& b, const VectorAddress& address, Reg mask);
void store_vector(Builder& b, const VectorAddress& address, Reg value, Reg mask);

/// Vector k has the element k places after each lane's address, for k below `run`: a power of two,
/// or a long stride. Lanes that `tail` turns off read nothing of their own.
std::vector<Reg> load_runs(Builder& b, const VectorAddress& address, int run, Reg tail);

/// Stores vector k at `first` + k, for as many vectors as the stride: together they leave no gaps.
void store_interleaved(Builder& b, const VectorAddress& address, std::span<const Reg> values,
                       Reg mask);

/// Stores contiguous lanes around the cache, where their address is aligned for that.
void stream_vectors(Builder& b, Reg first, std::span<const Reg> values, int bytes_each);

/// Transposes a square of as many vectors as they have lanes.
void transpose_square(Builder& b, std::vector<Reg>& rows);

}  // namespace spotweld::cpu
