#pragma once
#include <cstdint>
#include <ranges>

namespace spotweld {

/// Mixes integers, enums and ranges of them into one hash.
class Hasher {
 public:
  template <typename... Parts>
  Hasher& add(const Parts&... parts) {
    (mix(parts), ...);
    return *this;
  }

  uint64_t value() const { return state_; }

 private:
  template <typename Part>
  void mix(const Part& part) {
    if constexpr (std::ranges::range<Part>) {
      for (const auto& element : part) mix(element);
    } else {
      state_ = (state_ ^ static_cast<uint64_t>(part)) * 0x9e3779b97f4a7c15U;
      state_ ^= state_ >> 32;
    }
  }

  uint64_t state_ = 1;
};

}  // namespace spotweld
