#include "spotweld/platform/dump.h"

#include <fmt/core.h>

#include <cstdio>

#include "spotweld/platform/private_directory.h"

namespace spotweld {

bool is_dumping() {
  static const bool is_on = [] {
    const std::string value = environment_variable("SPOTWELD_DUMP");
    return !value.empty() && value != "0";
  }();
  return is_on;
}

void PassDump::print(std::string_view pass, std::chrono::nanoseconds time, const std::string& ir) {
  // In one piece, since kernels are compiled on several threads.
  const std::string text = fmt::format("== {}: {} us\n{}", pass, time.count() / 1000, ir);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace spotweld
