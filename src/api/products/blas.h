// Products of stacks of matrices, on any CBLAS.
#pragma once
#include "spotweld/platform/threads.h"
#include "spotweld/support/dtype.h"
#include "spotweld/support/layout.h"

namespace spotweld::api::blas {

/// Whether it multiplies such factors, if they are contiguous. Never, in a build without BLAS.
bool takes(DType dtype, const Dims& left, const Dims& right);

/// Whether it reads a factor where it lies: by rows or by columns, with any gaps between those.
bool takes(const Layout& matrices);

/// The pointers are to the first elements. `result` is contiguous.
void multiply(DType dtype, const void* left, const Layout& left_layout, const void* right,
              const Layout& right_layout, void* result, Threads& threads);

}  // namespace spotweld::api::blas
