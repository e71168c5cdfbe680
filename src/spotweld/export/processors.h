// The platforms and processors that an object can be built for.
#pragma once
#include <array>
#include <string>
#include <vector>

#include "spotweld/cpu/llvm/builder.h"

namespace spotweld::aot {

struct Processor {
  std::string name;
  cpu::Machine machine;
  std::string tuning;  ///< LLVM's name for the processor whose costs it assumes.
  /// The bits that it needs in ECX of CPUID's leaf 1, in EBX of its leaf 7, in XCR0, and in ECX of
  /// leaf 7.
  std::array<uint32_t, 4> needs = {};
};

struct Platform {
  cpu::Machine oldest;                ///< What all but the kernels is compiled for.
  std::vector<Processor> processors;  ///< The fastest first.

  bool is_windows() const { return oldest.triple.find("windows") != std::string::npos; }
};

/// See Request.
Platform find_platform(const std::string& platform, const std::string& cpu, bool is_quantized);

/// Gives the number of the first processor that this one can stand for, or else their count.
cpu::Reg emit_detection(cpu::Builder& b, const Platform& platform);

}  // namespace spotweld::aot
