#include "spotweld/autodiff/contractions.h"

#include <numeric>

#include "spotweld/ir/builder.h"

namespace spotweld::autodiff {
namespace {

/// Each is a contraction of its own. Past this, the windows are stored and then added up.
constexpr int64_t kMostPhases = 64;

/// A dimension of the operand at `stride` * window + `dilation` * tap, where windows overlap.
///
/// Write that position as `stride` * q + r. The taps that reach a phase r are evenly spaced, and
/// each does so from one window. So each phase is a convolution over q, with the windows padded.
struct Overlap {
  size_t dim;
  size_t window;  // A loop, which becomes q.
  size_t tap;     // A loop, which comes to count the taps of one phase.
  size_t phase;   // A new loop.
  int64_t stride;
  int64_t dilation;
  int64_t taps;
  int64_t extent;  // Of the positions that the windows cover.

  int64_t reach() const { return dilation * (taps - 1) / stride; }
  /// Then one contraction serves all phases.
  bool has_equal_phases() const { return dilation == 1 && taps % stride == 0; }
};

class Transposer {
 public:
  Transposer(prim::View map, const Factor& other, Dims loops, Value grad)
      : map_(std::move(map)), loops_(std::move(loops)), count_(loops_.size()) {
    // From here on each factor has a dimension for each loop, of size 1 where it does not move.
    Dims all(count_);
    std::iota(all.begin(), all.end(), 0);
    Dims sizes = grad.sizes();
    sizes.resize(count_, 1);
    factors_[0] = reshape(grad, sizes);
    const DimSet moving = moving_loops(other.map, loops_);
    for (size_t k = 0; k < count_; ++k) sizes[k] = contains(moving, k) ? loops_[k] : 1;
    factors_[1] = seen_along(other, sizes, all);
  }

  Box run(const Dims& source) {
    for (size_t d = 0; d < source.size(); ++d) find_overlap(d);
    const DimSet moving = moving_loops(map_, loops_);
    for (size_t k = 0; k < count_; ++k) {
      if (!contains(moving, k) || std::ranges::count(overlaps_, k, &Overlap::tap) > 0) continue;
      kept_.push_back(k);
      const auto overlap = std::ranges::find(overlaps_, k, &Overlap::window);
      if (overlap != overlaps_.end()) kept_.push_back(overlap->phase);
    }
    loops_.resize(count_ + overlaps_.size(), 1);
    Dims all(count_);
    std::iota(all.begin(), all.end(), 0);
    std::array maps{along_loops(factors_[0], all, loops_.size()).map,
                    along_loops(factors_[1], all, loops_.size()).map};
    return place(join_phases(0, loops_, std::move(maps)), source);
  }

 private:
  using Maps = std::array<prim::View, 2>;

  void find_overlap(size_t dim) {
    std::vector<size_t> walks;
    for (size_t k = 0; k < count_; ++k) {
      if (map_.steps[dim][k] == 0 || loops_[k] == 1) continue;
      const auto moves = [&](const Dims& steps) { return steps[k] != 0; };
      if (std::ranges::count_if(map_.steps, moves) > 1) return;
      walks.push_back(k);
    }
    if (walks.size() != 2) return;
    const auto step = [&](size_t loop) { return std::abs(map_.steps[dim][loop]); };
    const auto span = [&](size_t loop) { return step(loop) * (loops_[loop] - 1); };
    if (step(walks[0]) > span(walks[1]) || step(walks[1]) > span(walks[0])) return;
    if (loops_[walks[0]] < loops_[walks[1]]) std::swap(walks[0], walks[1]);
    const size_t window = walks[0];
    const size_t tap = walks[1];
    const Overlap overlap{dim,          window,    tap,         count_ + overlaps_.size(),
                          step(window), step(tap), loops_[tap], span(window) + span(tap) + 1};
    const int64_t phases = phases_ * (overlap.has_equal_phases() ? 1 : overlap.stride);
    if (phases > kMostPhases) return;
    phases_ = phases;

    for (const size_t loop : walks) {
      if (map_.steps[dim][loop] > 0) continue;
      map_.starts[dim] -= span(loop);
      for (Value& x : factors_) x = slice(x, loop, x.size(loop) - 1, x.size(loop), -1);
    }
    if (factors_[0].size(window) == 1 && factors_[1].size(window) == 1) {
      Dims sizes = factors_[0].sizes();
      sizes[window] = loops_[window];
      factors_[0] = broadcast(factors_[0], sizes);
    }
    const int64_t after = ceil_div(overlap.extent, overlap.stride) - loops_[window];
    for (Value& x : factors_) {
      if (x.size(window) > 1) x = pad(x, window, overlap.reach(), after, 0);
    }
    loops_[window] += after;
    overlaps_.push_back(overlap);
  }

  size_t place_of(size_t loop) const { return std::ranges::find(kept_, loop) - kept_.begin(); }

  /// The result along `kept_`, for all phases of the overlaps from `next` on.
  Value join_phases(size_t next, Dims loops, Maps maps) const {
    if (next == overlaps_.size()) return multiply(loops, maps);
    const Overlap& overlap = overlaps_[next];
    const int64_t common = std::gcd(overlap.stride, overlap.dilation);
    const int64_t spacing = overlap.stride / common;
    const auto from_tap = [&](int64_t first) {
      loops[overlap.tap] = ceil_div(overlap.taps - first, spacing);
      for (size_t i = 0; i < maps.size(); ++i) {
        prim::View& map = maps.at(i);
        if (factors_.at(i).size(overlap.window) > 1) {
          map.starts[overlap.window] = overlap.reach() - overlap.dilation * first / overlap.stride;
          map.steps[overlap.window][overlap.tap] = -overlap.dilation / common;
        }
        if (factors_.at(i).size(overlap.tap) > 1) {
          map.starts[overlap.tap] = first;
          map.steps[overlap.tap][overlap.tap] = spacing;
          map.steps[overlap.tap][overlap.phase] = 1;
        }
      }
      return join_phases(next + 1, loops, maps);
    };
    if (overlap.has_equal_phases()) {
      loops[overlap.phase] = overlap.stride;
      return from_tap(0);
    }
    std::vector<Value> phases(overlap.stride);
    for (int64_t first = 0; first < std::min(spacing, overlap.taps); ++first)
      phases[overlap.dilation * first % overlap.stride] = from_tap(first);
    for (Value& phase : phases) {
      if (!phase.is_defined()) phase = broadcast(phases[0].constant_like(0), phases[0].sizes());
    }
    return concat(phases, place_of(overlap.phase));
  }

  Value multiply(const Dims& loops, const Maps& maps) const {
    std::vector<size_t> order = kept_;
    for (size_t k = 0; k < loops.size(); ++k) {
      if (loops[k] > 1 && place_of(k) == kept_.size()) order.push_back(k);
    }
    Dims sizes;
    prim::View renamed{Dims(loops.size()), std::vector(loops.size(), Dims(order.size()))};
    for (const size_t loop : order) {
      renamed.steps[loop][sizes.size()] = 1;
      sizes.push_back(loops[loop]);
    }
    return contract({factors_[0], compose(maps[0], renamed, sizes.size())},
                    {factors_[1], compose(maps[1], renamed, sizes.size())}, sizes, kept_.size());
  }

  /// Joins each q to its phase. What is left is the transpose of a view.
  Box place(Value result, const Dims& source) const {
    prim::View map{map_.starts, std::vector(source.size(), Dims(kept_.size()))};
    for (size_t d = 0; d < source.size(); ++d) {
      for (size_t i = 0; i < kept_.size(); ++i)
        map.steps[d][i] = kept_[i] < count_ ? map_.steps[d][kept_[i]] : 0;
    }
    Dims joined = result.sizes();
    for (const Overlap& overlap : overlaps_) {
      const size_t at = place_of(overlap.window);
      joined[at] *= std::exchange(joined[at + 1], 1);
      map.steps[overlap.dim][at] = 1;
    }
    result = reshape(result, joined);
    for (const Overlap& overlap : overlaps_)
      result = slice(result, place_of(overlap.window), 0, overlap.extent);
    return transpose_view(map, source, result);
  }

  prim::View map_;
  Dims loops_;
  size_t count_;  // Of the contraction's own loops.
  std::array<Value, 2> factors_;
  std::vector<Overlap> overlaps_;
  int64_t phases_ = 1;
  std::vector<size_t> kept_;
};

}  // namespace

Box transpose_contraction(const prim::View& map, const Dims& source, const Factor& other,
                          const Dims& loops, Value grad) {
  return Transposer(map, other, loops, grad).run(source);
}

}  // namespace spotweld::autodiff
