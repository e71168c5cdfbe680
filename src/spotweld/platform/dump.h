// SPOTWELD_DUMP=1 prints the time that each pass took, and the IR after it, on standard error.
#pragma once
#include <chrono>
#include <string>
#include <string_view>

namespace spotweld {

/// The environment is read once.
bool is_dumping();

/// Times passes that follow one another on a thread. The first begins when this is made.
class PassDump {
 public:
  PassDump() {
    if (is_dumping()) start_ = std::chrono::steady_clock::now();
  }

  /// `describe` gives the IR. It is called only when dumping, and its time is not counted.
  template <typename Describe>
  void after(std::string_view pass, Describe describe) {
    if (!is_dumping()) return;
    const auto time = std::chrono::steady_clock::now() - start_;
    print(pass, time, describe());
    start_ = std::chrono::steady_clock::now();
  }

 private:
  static void print(std::string_view pass, std::chrono::nanoseconds time, const std::string& ir);

  std::chrono::steady_clock::time_point start_;
};

}  // namespace spotweld
