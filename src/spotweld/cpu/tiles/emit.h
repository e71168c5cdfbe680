#pragma once
#include "spotweld/cpu/tiles/frame.h"

namespace spotweld::cpu {

// Each writes the body of a KernelFunction, but for its return.

/// For each panel and each block of terms: packs it, and multiplies a block of rows by it. After
/// the last block of terms, each group of rows goes through the epilogue while its totals are in
/// cache.
void emit_products(TileFrame& frame);

/// For each block of keys and each group of queries: the scores, a running softmax, and the product
/// with the values. Earlier totals are scaled down whenever a row's maximum grows.
void emit_attention(TileFrame& frame);

}  // namespace spotweld::cpu
