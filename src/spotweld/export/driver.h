#pragma once
#include "spotweld/export/image.h"

namespace spotweld::aot {

/// Writes an image's data, and the functions that its header declares. They do what runtime/run.h
/// does in process, but in the caller's memory. `kernels` are the image's, in the same module.
void emit_driver(cpu::Builder& b, const Image& image, const std::string& name,
                 const Platform& platform, std::vector<cpu::Reg> kernels);

}  // namespace spotweld::aot
