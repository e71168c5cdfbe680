// Each key is joined to its position in one wider integer, so Highway's quicksort is stable.
#include <hwy/contrib/sort/vqsort.h>

#include <limits>
#include <vector>

#include "spotweld/cpu/routines/routines.h"
#include "spotweld/ir/least_keys.h"

namespace spotweld::cpu {
namespace {

/// A row is sifted before it is sorted if it is so many times longer than what is wanted of it.
constexpr int64_t kSiftedRatio = 8;
constexpr int64_t kBlock = 32;
/// For so few items, starting the quicksort costs more than inserting each.
constexpr int64_t kMostInserted = 20;

struct Narrow {
  using Item = uint64_t;
  static Item join(int64_t key, int64_t at) { return (key + (uint64_t{1} << 31)) << 32 | at; }
  static int64_t key(Item item) { return static_cast<int64_t>(item >> 32) - (int64_t{1} << 31); }
  static int64_t position(Item item) { return static_cast<uint32_t>(item); }
};

struct Wide {
  using Item = hwy::uint128_t;
  static constexpr uint64_t kSign = uint64_t{1} << 63;
  static Item join(int64_t key, int64_t at) { return {static_cast<uint64_t>(at), key ^ kSign}; }
  static int64_t key(Item item) { return static_cast<int64_t>(item.hi ^ kSign); }
  static int64_t position(Item item) { return static_cast<int64_t>(item.lo); }
};

template <typename Key, typename Items>
class RowSorter {
  using Item = typename Items::Item;

 public:
  RowSorter(int64_t length, int64_t count, bool is_stable)
      : length_(length), count_(count), is_stable_(is_stable) {}

  void sort(const Key* keys, int64_t* positions) {
    // One more shows whether the last has a tie.
    const int64_t kept = std::min(count_ + 1, length_);
    items_.resize(kept * kSiftedRatio < length_ ? kept : length_);
    for (int64_t i = 0; i < std::ssize(items_); ++i) items_[i] = Items::join(keys[i], i);
    keep_least(kept);
    if (kept * kSiftedRatio < length_) sift(keys, kept);
    if (is_stable_ || std::ranges::adjacent_find(items_, {}, Items::key) == items_.end()) {
      std::transform(items_.begin(), items_.begin() + count_, positions, Items::position);
      return;
    }
    tied_.resize(length_);
    for (int64_t i = 0; i < length_; ++i) tied_[i] = {keys[i], i};
    select_least_keys(tied_, count_);
    for (int64_t i = 0; i < count_; ++i) positions[i] = tied_[i].second;
  }

 private:
  void keep_least(int64_t kept) {
    if (kept > kMostInserted) {
      sorter_(items_.data(), items_.size(), hwy::SortAscending());
    } else {
      for (int64_t next = 1; next < std::ssize(items_); ++next) insert(next, std::min(next, kept));
    }
    items_.resize(kept);
  }

  /// Into the first `count` items, which are in order. It takes no branch that depends on a key.
  void insert(int64_t next, int64_t count) {
    Item carried = items_[next];
    for (Item& item : std::span(items_).first(count)) {
      const bool swaps = carried < item;
      const Item lesser = swaps ? carried : item;
      carried = swaps ? item : carried;
      item = lesser;
    }
    items_[count] = carried;
  }

  /// A key can be among the least only if it is below the greatest that is kept so far.
  void sift(const Key* keys, int64_t kept) {
    auto bound = static_cast<Key>(Items::key(items_.back()));
    for (int64_t first = kept; first < length_; first += kBlock) {
      const int64_t last = std::min(first + kBlock, length_);
      Key below = 0;
      for (int64_t i = first; i < last; ++i) below += keys[i] < bound ? 1 : 0;
      if (below == 0) continue;
      size_t size = items_.size();
      items_.resize(size + below + 1);
      for (int64_t i = first; i < last; ++i) {
        items_[size] = Items::join(keys[i], i);
        size += keys[i] < bound ? 1 : 0;
      }
      items_.pop_back();
      if (std::ssize(items_) < 2 * kept + kBlock) continue;
      keep_least(kept);
      bound = static_cast<Key>(Items::key(items_.back()));
    }
    keep_least(kept);
  }

  int64_t length_;
  int64_t count_;
  bool is_stable_;
  hwy::Sorter sorter_;
  std::vector<Item> items_;
  std::vector<KeyAndPosition> tied_;
};

template <typename Key, typename Items>
class Sorter final : public Callee {
 public:
  Sorter(const Node& node, const Node& keys)
      : length_(keys.sizes.back()),
        count_(node.sizes.back()),
        rows_(node.count() / count_),
        is_stable_(node.as<prim::Sort>()->is_stable) {}

  std::string_view name() const override { return "sort"; }

  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& threads) const override {
    share_lines(rows_, rows_ * (length_ + kSiftedRatio * count_), threads,
                [&](int64_t begin, int64_t end) {
                  RowSorter<Key, Items> sorter(length_, count_, is_stable_);
                  for (int64_t row = begin; row < end; ++row) {
                    sorter.sort(static_cast<const Key*>(inputs[0]) + row * length_,
                                static_cast<int64_t*>(outputs[0]) + row * count_);
                  }
                });
  }

 private:
  int64_t length_;
  int64_t count_;
  int64_t rows_;
  bool is_stable_;
};

}  // namespace

std::unique_ptr<Callee> make_sort(const Node& node, const Node& keys) {
  if (keys.dtype == DType::I64) return std::make_unique<Sorter<int64_t, Wide>>(node, keys);
  if (keys.sizes.back() > std::numeric_limits<uint32_t>::max())
    return std::make_unique<Sorter<int32_t, Wide>>(node, keys);
  return std::make_unique<Sorter<int32_t, Narrow>>(node, keys);
}

}  // namespace spotweld::cpu
