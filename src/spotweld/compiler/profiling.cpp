#include "spotweld/compiler/profiling.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "spotweld/kernel/target.h"
#include "spotweld/platform/fork.h"
#include "spotweld/platform/perf_map.h"
#include "spotweld/platform/private_directory.h"

namespace spotweld {
namespace {

constexpr size_t kMostOpsInName = 8;
constexpr size_t kLongestWord = 48;

/// A graph's text may call an op anything.
std::string as_word(std::string_view text) {
  std::string word(text.substr(0, kLongestWord));
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
  };
  std::ranges::replace_if(word, std::not_fn(is_plain), '_');
  return word;
}

std::atomic<bool> is_perf_map_started;

struct PerfMap {
  std::mutex mutex;
  std::set<std::shared_ptr<const Code>> named;
  std::string lines;
  size_t written = 0;
  int64_t generation = 0;
};

}  // namespace

std::string kernel_name(std::string_view schedule, std::span<const std::string> ops) {
  std::vector<std::string_view> listed;
  std::string list;
  for (const std::string& op : ops) {
    if (std::ranges::count(listed, op) > 0) continue;
    if (!listed.empty()) list += ',';
    if (listed.size() == kMostOpsInName) {
      list += "...";
      break;
    }
    listed.push_back(op);
    list += as_word(op);
  }
  return fmt::format("spotweld::{}[{}]", as_word(schedule), list);
}

void start_perf_map() { is_perf_map_started = true; }

bool wants_perf_map() {
  if (is_perf_map_started) return true;
  const std::string value = environment_variable("SPOTWELD_PERF_MAP");
  return !value.empty() && value != "0";
}

void add_to_perf_map(const std::shared_ptr<const Code>& code, const std::string& name) {
  const auto* native = dynamic_cast<const NativeCode*>(code.get());
  if (native == nullptr) return;
  static auto* const map = new PerfMap;  // Threads may compile while the process exits.
  const ForkDelay delay;
  const std::scoped_lock lock(map->mutex);
  if (map->named.insert(code).second)
    map->lines += fmt::format("{:x} {:x} {}\n", native->address, native->bytes, name);
  // The child of a fork has its parent's code, and a file of its own.
  if (std::exchange(map->generation, fork_generation()) != fork_generation()) map->written = 0;
  const std::string_view fresh = std::string_view(map->lines).substr(map->written);
  if (!fresh.empty() && append_to_perf_map(fresh)) map->written = map->lines.size();
}

}  // namespace spotweld
