#include "spotweld/platform/cores.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <limits>
#include <sstream>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#include <unistd.h>
#endif

#include "spotweld/platform/win32.h"

namespace spotweld {
namespace {

int cores_in_mask() {
#ifdef __linux__
  // The kernel refuses a mask that is shorter than its own.
  for (size_t sets = 1; sets <= 64; sets *= 2) {
    std::vector<cpu_set_t> mask(sets);
    const size_t bytes = sets * sizeof(cpu_set_t);
    if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
    if (errno != EINVAL) break;
  }
#elif defined(_WIN32)
  // A mask covers one group of 64 cores, so a full one says nothing about the rest.
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all) != 0 && own != all)
    return std::popcount(own);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

/// The table of mounts writes a space as \040.
std::string unescaped(const std::string& path) {
  std::string plain;
  for (size_t at = 0; at < path.size(); ++at) {
    if (path[at] != '\\' || at + 3 >= path.size()) {
      plain += path[at];
      continue;
    }
    int code = 0;
    for (int digit = 0; digit < 3; ++digit) code = 8 * code + (path[++at] - '0');
    plain += static_cast<char>(code);
  }
  return plain;
}

/// A mounted tree of control groups that can limit processor time.
struct Mount {
  bool is_version_2;
  std::string group;  ///< At its top, with no last slash. A container sees only part of the tree.
  std::string folder;
};

/// Lines are as in "37 36 0:33 /docker/a /sys/fs/cgroup/cpu rw shared:7 - cgroup cgroup rw,cpu".
std::vector<Mount> mounts_under(const std::string& root) {
  std::vector<Mount> mounts;
  std::ifstream table(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::string other, group, folder, type, options;
    words >> other >> other >> other >> group >> folder;
    while (words && other != "-") words >> other;
    words >> type >> other >> options;
    if (type == "cgroup2" || (type == "cgroup" && lists_cpu(options)))
      mounts.push_back(
          {type == "cgroup2", group == "/" ? "" : unescaped(group), root + unescaped(folder)});
  }
  return mounts;
}

/// Lines are as in "4:cpu,cpuacct:/docker/a", and for version 2 "0::/docker/a".
std::optional<std::string> own_group(const std::string& root, bool is_version_2) {
  std::ifstream table(root + "/proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(table, number, ':') &&
                                               std::getline(table, controllers, ':') &&
                                               std::getline(table, group);) {
    if (is_version_2 ? controllers.empty() : lists_cpu(controllers)) return group;
  }
  return std::nullopt;
}

/// A group with no limit has "max" in version 2, and -1 in version 1.
std::optional<int> quota_in(const std::string& folder, bool is_version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_version_2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(
      std::min<int64_t>((quota - 1) / period + 1, std::numeric_limits<int>::max()));
}

}  // namespace

std::optional<int> cores_in_quota(const std::string& root) {
  std::optional<int> least;
  for (const Mount& mount : mounts_under(root)) {
    const auto group = own_group(root, mount.is_version_2);
    // A group outside the process's namespace begins with "/..".
    if (!group || !(*group + "/").starts_with(mount.group + "/") || group->starts_with("/.."))
      continue;
    for (std::string below = group->substr(mount.group.size());; below.erase(below.rfind('/'))) {
      if (const auto cores = quota_in(mount.folder + below, mount.is_version_2))
        least = std::min(*cores, least.value_or(*cores));
      if (below.empty()) break;
    }
  }
  return least;
}

int usable_cores() {
  const int cores = std::max(cores_in_mask(), 1);
  return std::min(cores, cores_in_quota().value_or(cores));
}

std::optional<int64_t> cache_bytes([[maybe_unused]] int level) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
  const int64_t bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return bytes;
#endif
  return std::nullopt;
}

}  // namespace spotweld
