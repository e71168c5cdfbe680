#pragma once
#include <string>

namespace spotweld {

/// The host's profiler. It is told, on the calling thread, when each step begins and ends.
class Profiler {
 public:
  virtual ~Profiler() = default;
  virtual void begin(const std::string& name) = 0;
  virtual void end() noexcept = 0;
};

/// One step's time in a profiler, which may be null. `name` is called only if it is not.
class ProfiledRange {
 public:
  template <typename Name>
  ProfiledRange(Profiler* profiler, Name name) : profiler_(profiler) {
    if (profiler != nullptr) profiler->begin(name());
  }
  ProfiledRange(const ProfiledRange&) = delete;
  ProfiledRange& operator=(const ProfiledRange&) = delete;
  ~ProfiledRange() {
    if (profiler_ != nullptr) profiler_->end();
  }

 private:
  Profiler* profiler_;
};

}  // namespace spotweld
