#pragma once

namespace spotweld {

/// A kind of device that kernels are scheduled and compiled for.
class Target {
 public:
  virtual ~Target() = default;
};

}  // namespace spotweld
