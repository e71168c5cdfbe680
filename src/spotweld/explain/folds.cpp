#include "spotweld/explain/folds.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace spotweld::explain {
namespace {

constexpr int kLongestFold = 256;
/// Hiding fewer steps is not worth a frame.
constexpr int kLeastHidden = 4;

/// Equal for steps that would be drawn alike.
Table<int> looks_of(const Table<Vertex>& steps) {
  using Words = std::vector<std::string>;
  std::map<std::tuple<Vertex::Kind, Words, Words, int64_t, int64_t>, int> known;
  Table<int> looks;
  for (const Vertex& step : steps) {
    Words words{step.title, step.reason};
    for (const Product& product : step.products) words.push_back(product.label);
    const std::tuple look{step.kind, words, step.ops, step.saved_bytes, step.weight_bytes};
    looks.add(known.emplace(look, static_cast<int>(known.size())).first->second);
  }
  return looks;
}

/// Each connection inside one copy, as the writer, its product and the reader.
std::vector<std::tuple<int, size_t, int>> wiring_of(const Table<Vertex>& steps, int first,
                                                    int length) {
  std::vector<std::tuple<int, size_t, int>> wiring;
  for (int at = 0; at < length; ++at) {
    const std::vector<Product>& products = steps[first + at].products;
    for (size_t i = 0; i < products.size(); ++i) {
      for (const Reader& reader : products[i].readers) {
        if (reader.step < first + length) wiring.emplace_back(at, i, reader.step - first);
      }
    }
  }
  return wiring;
}

int hidden_by(const Fold& fold) { return fold.length * (fold.copies - 1); }

/// Improves on `best` if it can, within steps that look like those `length` before them.
void try_run(const Table<Vertex>& steps, int begin, int end, int length, Fold& best) {
  for (int first = begin; first < end;) {
    if (hidden_by({first, length, (end - first) / length}) <= hidden_by(best)) return;
    const auto wiring = wiring_of(steps, first, length);
    Fold fold{first, length, 1};
    while (fold.end() + length <= end && wiring_of(steps, fold.end(), length) == wiring)
      ++fold.copies;
    if (hidden_by(fold) > hidden_by(best)) best = fold;
    first += std::max(1, hidden_by(fold));
  }
}

Fold best_fold(const Table<Vertex>& steps, const Table<int>& looks, int begin, int end) {
  Fold best{begin, 1, 1};
  for (int length = 1; length <= std::min(kLongestFold, (end - begin) / 2); ++length) {
    int start = begin;
    for (int at = begin + length; at <= end; ++at) {
      if (at < end && looks[at] == looks[at - length]) continue;
      if (at - start >= 2 * length) try_run(steps, start, at, length, best);
      start = at - length + 1;
    }
  }
  return best;
}

}  // namespace

std::vector<Fold> find_folds(const Table<Vertex>& steps) {
  const Table<int> looks = looks_of(steps);
  std::vector<Fold> folds;
  for (std::vector<std::pair<int, int>> open{{0, steps.count()}}; !open.empty();) {
    const auto [begin, end] = open.back();
    open.pop_back();
    const Fold fold = best_fold(steps, looks, begin, end);
    if (hidden_by(fold) < kLeastHidden) continue;
    folds.push_back(fold);
    open.insert(open.end(), {{begin, fold.first}, {fold.end(), end}});
  }
  std::ranges::sort(folds, {}, &Fold::first);
  return folds;
}

}  // namespace spotweld::explain
