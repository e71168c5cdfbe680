// How kernels appear in profilers. No name reaches a kernel's code, or its key in the caches.
#pragma once
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace spotweld {

class Code;

/// "spotweld::persistent[add,layer_norm]": short, and with nothing in it that needs escaping.
std::string kernel_name(std::string_view schedule, std::span<const std::string> ops);

/// The host's profiler. It is told, on the calling thread, when each kernel begins and ends.
class Profiler {
 public:
  virtual ~Profiler() = default;
  virtual void begin(const std::string& name) = 0;
  virtual void end() noexcept = 0;
};

/// One kernel's time in a profiler, which may be null. `name` is called only if it is not.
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

/// Has the same effect as SPOTWELD_PERF_MAP=1 in the environment.
void start_perf_map();
bool wants_perf_map();

/// Names code for Linux's `perf`. Kernels that share code get the first one's name. The code is
/// never unloaded after this, since the map cannot say that an address has changed hands.
void add_to_perf_map(const std::shared_ptr<const Code>& code, const std::string& name);

}  // namespace spotweld
