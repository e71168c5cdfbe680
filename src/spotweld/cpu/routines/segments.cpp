// Goes from pointers to each entry's segment, and back.
#include <utility>
#include <vector>

#include "spotweld/cpu/routines/routines.h"

namespace spotweld::cpu {
namespace {

class SegmentIds final : public Callee {
 public:
  SegmentIds(int64_t entries, int64_t segments) : entries_(entries), segments_(segments) {}

  std::string_view name() const override { return "segment ids"; }

  /// Each task finds its first segment by bisection, which ends on any pointers.
  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& threads) const override {
    const auto* ends = static_cast<const int64_t*>(inputs[0]) + 1;
    auto* ids = static_cast<int64_t*>(outputs[0]);
    share_lines(entries_, entries_ / 4, threads, [&](int64_t at, int64_t end) {
      int64_t segment = std::upper_bound(ends, ends + segments_ - 1, at) - ends;
      for (; segment + 1 < segments_ && ends[segment] < end; ++segment) {
        const int64_t stop = std::max(at, ends[segment]);
        std::fill(ids + std::exchange(at, stop), ids + stop, segment);
      }
      std::fill(ids + at, ids + end, segment);
    });
  }

 private:
  int64_t entries_;
  int64_t segments_;
};

/// Each task counts the keys in its share of the entries, and then knows where those entries go.
class CountingSort final : public Callee {
 public:
  CountingSort(int64_t entries, int64_t keys) : entries_(entries), keys_(keys) {}

  std::string_view name() const override { return "counting sort"; }

  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& threads) const override {
    constexpr int64_t kLeastShare = 16384;
    // The counts take no more memory than the entries do.
    const auto tasks = static_cast<int>(
        std::clamp<int64_t>(entries_ / std::max(keys_, kLeastShare), 1, threads.count()));
    std::vector<int64_t> counts(tasks * keys_);
    const auto for_each_entry = [&](auto visit) {
      run_tasks(tasks, threads, [&](int task) {
        const auto* keys = static_cast<const int64_t*>(inputs[0]);
        int64_t* const own = &counts[task * keys_];
        const int64_t last = keys_ - 1;
        const int64_t end = share_begin(entries_, task + 1, tasks);
        for (int64_t at = share_begin(entries_, task, tasks); at < end; ++at)
          visit(at, own[std::clamp<int64_t>(keys[at], 0, last)]);
      });
    };
    for_each_entry([](int64_t /*at*/, int64_t& count) { ++count; });

    auto* const order = static_cast<int64_t*>(outputs[0]);
    int64_t* const pointers = order + entries_;
    int64_t place = 0;
    for (int64_t key = 0; key < keys_; ++key) {
      pointers[key] = place;
      for (int task = 0; task < tasks; ++task) {
        int64_t& count = counts[task * keys_ + key];
        count = std::exchange(place, place + count);
      }
    }
    pointers[keys_] = place;
    // Another thread may have changed the keys since they were counted.
    for_each_entry([order, last = entries_ - 1](int64_t at, int64_t& next) {
      order[std::min(next++, last)] = at;
    });
  }

 private:
  int64_t entries_;
  int64_t keys_;
};

}  // namespace

std::unique_ptr<Callee> make_segment_ids(const Node& node, const Node& pointers) {
  return std::make_unique<SegmentIds>(node.count(), pointers.count() - 1);
}

std::unique_ptr<Callee> make_counting_sort(const Node& node, const Node& keys) {
  return std::make_unique<CountingSort>(keys.count(), node.count() - keys.count() - 1);
}

}  // namespace spotweld::cpu
