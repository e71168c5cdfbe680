// Seeded random graphs, against the interpreter. SPOTWELD_SEEDS=first:last picks others.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "harness/harness.h"
#include "spotweld/cpu/target.h"
#include "spotweld/ir/contraction.h"
#include "spotweld/passes/pipeline.h"

namespace spotweld::test {
namespace {

/// Of one contraction. The interpreter is slow.
constexpr int64_t kMostTerms = 60'000;

/// Builds with wrapping integers, so that every order of evaluation gives the same bits.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed)
      : random_(seed), dtype_(pick({DType::I32, DType::I32, DType::I16, DType::I64})) {
    most_elements_ = below(8) == 0 ? 300'000 : 6000;
    Dims sizes{1};
    for (int64_t rank = below(4); rank >= 0; --rank) {
      sizes.push_back(pick<int64_t>({1, 2, 3, 4, 6, 12, 17, 32, 70, 260, 1100}));
      if (element_count(sizes) > most_elements_) sizes.pop_back();
    }
    if (below(2) == 0) sizes.erase(sizes.begin());
    values_.push_back(new_input(sizes));
    for (int64_t steps = 2 + below(10); steps > 0; --steps) values_.push_back(step(recent()));
    for (int64_t outputs = below(3); outputs >= 0; --outputs) {
      const Value result = outputs == 0 ? values_.back() : any_value();
      graph_.output(result, random_strides(result.sizes(), false));
    }
    for (const Value input : inputs_) {
      const Value value = any_value();
      if (value.sizes() != input.sizes() || below(2) == 0) continue;
      const prim::Input place = *input.node().as<prim::Input>();
      graph_.write(place.argument, {input.sizes(), place.strides}, value);
    }
  }

  const Graph& graph() const { return graph_; }

 private:
  int64_t below(int64_t bound) {
    return static_cast<int64_t>(random_() % static_cast<uint64_t>(bound));
  }
  size_t index_below(size_t bound) { return random_() % bound; }

  template <typename T>
  T pick(std::initializer_list<T> options) {
    return std::data(options)[index_below(options.size())];
  }

  Value any_value() { return values_[index_below(values_.size())]; }
  Value recent() { return below(4) == 0 ? any_value() : values_.back(); }

  Dims random_order(size_t rank) {
    Dims order(rank);
    std::iota(order.begin(), order.end(), 0);
    for (size_t d = rank; d > 1; --d) std::swap(order[d - 1], order[index_below(d)]);
    return order;
  }

  Dims random_strides(Dims sizes, bool with_gaps) {
    if (with_gaps && !sizes.empty() && below(4) == 0) sizes[index_below(sizes.size())] += 1;
    return below(3) == 0 ? dense_strides_like(sizes, random_order(sizes.size()))
                         : contiguous_strides(sizes);
  }

  Value new_input(const Dims& sizes) {
    return inputs_.emplace_back(
        graph_.input(graph_.argument_count(), dtype_, {sizes, random_strides(sizes, true)}));
  }

  /// An earlier value that broadcasts to x's shape, or else a new one.
  Value partner_of(Value x) {
    for (int attempt = 0; attempt < 4; ++attempt) {
      const Value other = any_value();
      const Dims& sizes = other.sizes();
      const auto fits = [](int64_t a, int64_t b) { return a == b || a == 1 || b == 1; };
      if (other.rank() == x.rank() && std::ranges::equal(sizes, x.sizes(), fits) &&
          element_count(broadcast_sizes(sizes, x.sizes())) <= most_elements_) {
        return other;
      }
    }
    Dims sizes = x.sizes();
    for (int64_t& size : sizes) size = below(3) == 0 ? 1 : size;
    return new_input(sizes);
  }

  /// One that is no larger than x.
  Value part_of(Value x) {
    Value partner = partner_of(x);
    for (size_t d = 0; d < x.rank(); ++d)
      partner = slice(partner, d, 0, std::min(partner.size(d), x.size(d)));
    return partner;
  }

  Value random_reshape(Value x) {
    Dims sizes;
    int64_t rest = x.count();
    for (int attempt = 0; attempt < 6 && sizes.size() < 3; ++attempt) {
      const auto size = pick<int64_t>({2, 3, 4, 5, 6, 17, 35, 64});
      if (rest % size != 0) continue;
      rest /= sizes.emplace_back(size);
    }
    sizes.insert(sizes.begin() + below(std::ssize(sizes) + 1), rest);
    return reshape(x, sizes);
  }

  Value random_slice(Value x, size_t dim) {
    const auto stride = pick<int64_t>({1, 1, 2, 3, 5});
    const int64_t start = below(std::min<int64_t>(x.size(dim), 4));
    const int64_t count = ceil_div(x.size(dim) - start, stride);
    return below(3) == 0 ? slice(x, dim, start + (count - 1) * stride, count, -stride)
                         : slice(x, dim, start, count, stride);
  }

  /// Pooling: a padded window view, then its sum.
  Value random_windows(Value x, size_t dim) {
    const int64_t width = 2 + below(4);
    const int64_t stride = 1 + below(2);
    x = pad(x, dim, width / 2, width / 2, 5);
    Dims sizes = x.sizes();
    sizes[dim] = (sizes[dim] - width) / stride + 1;
    const Dims result = sizes;
    sizes.push_back(width);
    prim::View map{Dims(x.rank()), std::vector(x.rank(), Dims(sizes.size()))};
    for (size_t d = 0; d < x.rank(); ++d) map.steps[d][d] = d == dim ? stride : 1;
    map.steps[dim].back() = 1;
    return reshape(sum(view(x, sizes, map), dim_set(x.rank())), result);
  }

  Value random_gather(Value x, size_t dim) {
    Value where = abs(cast(partner_of(x), DType::I64) % x.size(dim));
    where =
        check(where, below(16) == 0 ? ne(where, 3) : where >= 0, ErrorKind::Index, "bad index ");
    const Dims sizes = broadcast_sizes(x.sizes(), where.sizes());
    x = broadcast(x, sizes);
    std::vector<Value> all;
    for (size_t d = 0; d < sizes.size(); ++d)
      all.push_back(d == dim ? where : positions(graph_, sizes, d));
    return gather(x, all);
  }

  /// Into fewer or more places along one or two dimensions, some of them out of range.
  Value random_scatter(Value x, DimSet dims) {
    Dims sizes = x.sizes();
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (contains(dims, d) && below(2) == 0) sizes[d] = 1 + below(sizes[d] + 2);
    }
    const auto scatter = [&](Value values) {
      std::vector<Value> where;
      for (size_t d = 0; d < sizes.size(); ++d) {
        const Value own = positions(graph_, x.sizes(), d);
        const Value loaded = contains(dims, d) ? cast(part_of(x), DType::I64) : own;
        where.push_back(!contains(dims, d) || below(2) == 0 ? loaded : loaded + own);
      }
      return scatter_add(values, where, sizes);
    };
    Value total = scatter(x);
    for (int64_t terms = below(4); terms > 0; --terms) {
      total = total + (below(2) == 0 ? scatter(x + terms) : part_of(total));
    }
    return total;
  }

  /// As interpolation and its transpose: a few neighbours of a place that takes some work to find.
  Value random_taps(Value x, size_t dim) {
    const int64_t width = std::min<int64_t>(2 + below(4), x.size(dim));
    Dims sizes = x.sizes();
    const auto with_taps = [](Value value) {
      Dims longer = value.sizes();
      longer.push_back(1);
      return reshape(value, longer);
    };
    const Value seed = with_taps(cast(part_of(x), DType::I32)) * 37;
    sizes.push_back(width);
    const Value start = abs(seed / 3) % (x.size(dim) + 2) - 1;
    const Value tap = positions(graph_, sizes, x.rank());
    const Value weight = cast(start + cast(tap, DType::I32), dtype_);
    std::vector<Value> where;
    for (size_t d = 0; d < x.rank(); ++d)
      where.push_back(d == dim ? cast(start, DType::I64) : positions(graph_, sizes, d));
    if (below(2) == 0) {
      where[dim] = where[dim] + tap;
      return scatter_add(with_taps(x) * weight, where, x.sizes());
    }
    prim::View windows{Dims(x.rank()), std::vector(x.rank(), Dims(sizes.size()))};
    for (size_t d = 0; d < x.rank(); ++d) windows.steps[d][d] = 1;
    windows.steps[dim].back() = 1;
    sizes[dim] -= width - 1;
    where.push_back(tap);
    const Value taps = gather(view(x, sizes, windows), where);
    return reshape(sum(taps * weight, dim_set(x.rank())), x.sizes());
  }

  /// A few updates in a row, of slices or at positions from data, with reads between them.
  Value random_updates(Value x, size_t dim) {
    const bool is_argument = x.node().is<prim::Input>();
    Value version = x;
    for (int64_t updates = below(4); updates >= 0; --updates) {
      Value part = version;
      while (part.id() == version.id()) part = random_slice(version, dim);  // Not the whole of it.
      values_.push_back(below(2) == 0 ? part : part * 3);
      const prim::View map = *part.node().as<prim::View>();
      std::vector<Value> where = positions_of(graph_, map, part.sizes(), x.sizes());
      if (below(3) == 0) where[dim] = cast(part_of(part), DType::I64);
      const Value values = pick({part + 1, part_of(part), slice(version, dim, 0, part.size(dim))});
      version = below(4) == 0
                    ? version + scatter_add(broadcast(values, part.sizes()), where, x.sizes())
                    : update(version, where, broadcast(values, part.sizes()));
    }
    if (is_argument && below(2) == 0) {
      const prim::Input place = *x.node().as<prim::Input>();
      graph_.write(place.argument, {x.sizes(), place.strides}, version);
    }
    return below(2) == 0 ? version : version + part_of(version);
  }

  /// Sums along `dims`, whole or in windows, against weights that have some of the other dimensions
  /// and one of their own. Only floats are tiled, and these are so small that no sum is rounded.
  Value random_contraction(Value x, DimSet dims) {
    struct Loop {
      int64_t size;
      size_t dim;  ///< Of x.
      int64_t step;
      bool moves_weights;
    };
    std::vector<Loop> kept;
    std::vector<Loop> summed;
    int64_t terms = x.count();
    for (size_t d = 0; d < x.rank(); ++d) {
      const int64_t size = x.size(d);
      if (!contains(dims, d)) {
        kept.push_back({size, d, 1, below(4) == 0});
      } else if (size < 5 || 3 * terms > kMostTerms || below(3) > 0) {
        summed.push_back({size, d, 1, true});
      } else {
        const int64_t stride = 1 + below(2);
        const int64_t dilation = 1 + below(2);
        kept.push_back({ceil_div(size - 2 * dilation, stride), d, stride, false});
        summed.push_back({3, d, dilation, true});
        terms *= 3;
      }
    }
    const int64_t filters = std::min(pick<int64_t>({1, 3, 16, 17, 40, 70}), kMostTerms / terms);
    kept.insert(kept.begin() + below(std::ssize(kept) + 1), {filters, 0, 0, true});
    const size_t rank = kept.size();
    kept.insert(kept.end(), summed.begin(), summed.end());

    Dims loops;
    Dims weight_loops;
    Dims sizes;
    prim::View map{Dims(x.rank()), std::vector(x.rank(), Dims(kept.size()))};
    for (const auto [size, dim, step, moves_weights] : kept) {
      map.steps[dim][loops.size()] = step;
      if (moves_weights) {
        weight_loops.push_back(std::ssize(loops));
        sizes.push_back(size);
      }
      loops.push_back(size);
    }
    const DType stored = pick({kF32, kF32, DType::F64, DType::BF16, DType::F16, DType::I32});
    const DType computed = is_half(stored) ? kF32 : stored;
    const Value weights =
        graph_.input(graph_.argument_count(), stored, {sizes, random_strides(sizes, true)});
    const Factor a{cast(cast(cast(x % 8, computed), stored), computed), map};
    const Factor b = along_loops(cast(weights, computed), weight_loops, loops.size());
    const Value y = below(2) == 0 ? contract(a, b, loops, rank) : contract(b, a, loops, rank);
    return cast(cast(y * 4, DType::I32), dtype_);
  }

  Value step(Value x) {
    if (x.rank() == 0) return reshape(x, {1});
    const size_t dim = index_below(x.rank());
    const DimSet dims = dim_set(dim) | (below(3) == 0 ? dim_set(index_below(x.rank())) : 0);
    const Fn combine = pick({Fn::Add, Fn::Add, Fn::Max});
    const bool may_grow = x.count() <= most_elements_;
    switch (below(25)) {
      case 0: return permute(x, random_order(x.rank()));
      case 1: return random_reshape(x);
      case 2: return random_slice(x, dim);
      case 3: return reduce(combine, x, dims);
      case 4:
      case 5: return x - reduce(combine, x, dims);
      case 6: return pad(x, dim, below(3), below(3), -2);
      case 7: return may_grow ? concat({random_slice(x, dim), x * 3}, dim) : x;
      case 8: return random_windows(x, dim);
      case 9: return random_gather(x, dim);
      case 10: return x + cast(positions(graph_, x.sizes(), dim), dtype_);
      case 11: return x / 3 + x % 5;  // Costly enough to be staged.
      case 12:
      case 13: return random_scatter(x, dims);
      case 14:
      case 15: return may_grow ? random_taps(x, dim) : x;
      case 16:
      case 17:
      case 18: {
        const Value base = below(3) == 0 ? inputs_[0] : x;
        return base.size(dim % base.rank()) > 1 ? random_updates(base, dim % base.rank()) : x;
      }
      case 19:
      case 20:
      case 21: return x.count() <= kMostTerms / 4 ? random_contraction(x, dims) : x;
      default: return call(pick({Fn::Add, Fn::Mul, Fn::Xor, Fn::Sub}), x, partner_of(x));
    }
  }

  std::mt19937 random_;
  DType dtype_;
  int64_t most_elements_ = 0;
  Graph graph_;
  std::vector<Value> values_;
  std::vector<Value> inputs_;
};

TEST(RandomGraphs, MatchTheInterpreter) {
  unsigned first = 0;
  unsigned last = 230;
  if (const char* seeds = std::getenv("SPOTWELD_SEEDS")) {
    char* colon = nullptr;
    first = static_cast<unsigned>(std::strtoul(seeds, &colon, 10));
    last = *colon == ':' ? static_cast<unsigned>(std::strtoul(colon + 1, nullptr, 10)) : first;
  }
  unsigned tiled = 0;
  for (unsigned seed = first; seed <= last; ++seed) {
    const RandomGraph random(seed);
    ASSERT_TRUE(matches_interpreter(random.graph(), *targets()[seed % targets().size()]))
        << "seed " << seed;
    for (PlannedKernel& planned : plan_kernels(random.graph(), cpu_target().limits(), {}).kernels)
      tiled += cpu_target().schedule(std::move(planned.kernel))->schedule_name() == "tiles" ? 1 : 0;
  }
  EXPECT_GE(tiled, (last - first) / 25);
}

}  // namespace
}  // namespace spotweld::test
