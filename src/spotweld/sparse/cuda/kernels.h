// The index kernels. None of them sees a dtype.
#pragma once
#include <span>
#include <string>
#include <string_view>

#include "spotweld/cuda/program.h"

namespace spotweld::sparse::gpu {

std::string index_source();

const cuda::Program& index_program();

template <typename Argument>
void launch(const cuda::StreamQueue& queue, std::string_view entry, cuda::LaunchShape shape,
            const Argument& argument) {
  index_program().launch(queue, entry, shape, std::as_bytes(std::span(&argument, 1)));
}

/// For a kernel whose threads stride over so many items.
cuda::LaunchShape shape_for(int64_t items, const cuda::StreamQueue& queue);

}  // namespace spotweld::sparse::gpu
