// The CUDA target, on the emulator.
#pragma once
#include <span>

#include "spotweld/compiler/executable.h"

namespace spotweld::test {

/// The small one has two multiprocessors, so that small inputs take the paths of large ones.
enum class Gpu : DeviceId { A100, H100, Small };

Target& emulated_gpu(Gpu model);

/// Runs `program` on host memory, and waits. `bytes` has the size of each argument, then of each
/// output. Blocks and threads run in order, or else shuffled.
void run_emulated(const Executable& program, const Memory& memory, std::span<const int64_t> bytes,
                  bool is_shuffled);

}  // namespace spotweld::test
