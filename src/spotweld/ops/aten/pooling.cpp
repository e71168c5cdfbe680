// Max and average pooling over the last 1 to 3 dimensions: a view of windows, and a reduction.
#include <algorithm>

#include "spotweld/ir/derivative.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/selection.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"

namespace spotweld::ops {
namespace {

constexpr int64_t kVectorOfChannels = 8;

/// How windows are laid along one dimension.
struct Sweep {
  int64_t size;   ///< Of the input.
  int64_t count;  ///< Of the windows.
  int64_t taps;
  int64_t stride;  ///< 0 for adaptive windows, which are unevenly spaced.
  int64_t padding = 0;
  int64_t dilation = 1;
};

Value even_windows(Value x, size_t dim, const Sweep& sweep, Scalar fill) {
  const int64_t reach = (sweep.count - 1) * sweep.stride + (sweep.taps - 1) * sweep.dilation + 1;
  const Value padded = pad(x, dim, sweep.padding, reach - sweep.padding - sweep.size, fill);
  Dims sizes = x.sizes();
  sizes[dim] = sweep.count;
  sizes.push_back(sweep.taps);
  prim::View map{Dims(x.rank()), std::vector(x.rank(), Dims(sizes.size()))};
  for (size_t d = 0; d < x.rank(); ++d) map.steps[d][d] = d == dim ? sweep.stride : 1;
  map.steps[dim].back() = sweep.dilation;
  return view(padded, sizes, std::move(map));
}

Value adaptive_windows(Value x, size_t dim, const Sweep& sweep, Scalar fill) {
  Dims sizes = x.sizes();
  sizes[dim] = sweep.count;
  sizes.push_back(sweep.taps);
  std::vector<Value> where;
  for (size_t d = 0; d < x.rank(); ++d) where.push_back(positions(x.graph(), sizes, d));
  const Value end = ((where[dim] + 1) * sweep.size + (sweep.count - 1)) / sweep.count;
  where[dim] = where[dim] * sweep.size / sweep.count + positions(x.graph(), sizes, x.rank());
  return select(where[dim] < end, gather(x, where), fill);
}

/// Adds each value at its flat position among the dimensions from `first` on.
Value unpool(Value values, Value flat, const Dims& sizes, size_t first) {
  std::vector<Value> where = positions_with(cast(flat, DType::I64), first);
  where.resize(first + 1);
  Dims merged(sizes.begin(), sizes.begin() + static_cast<ptrdiff_t>(first));
  merged.push_back(element_count(sizes) / element_count(merged));
  return reshape(scatter_add(values, where, merged), sizes);
}

/// The geometry multiplies these numbers, which must not overflow.
void require_moderate(const Dims& numbers) {
  constexpr int64_t kMost = 1 << 30;
  if (std::ranges::any_of(numbers, [](int64_t n) { return n < -kMost || n > kMost; }))
    fail(ErrorKind::Unsupported, "{} is too large for a window", to_string(numbers));
}

class Pooling {
 public:
  Pooling(const OpCall& op, size_t rank) : op_(op), x_(op.tensor(0)), first_(x_.rank() - rank) {
    if (x_.rank() != rank + 1 && x_.rank() != rank + 2) {
      fail(op.name().starts_with("adaptive_avg") ? ErrorKind::Value : ErrorKind::Runtime,
           "needs {} or {} dimensions, but got {}", rank + 1, rank + 2, to_string(x_));
    }
    if (std::ranges::count(x_.sizes().begin() + (first_ - 1), x_.sizes().end(), 0) > 0)
      fail(ErrorKind::Unsupported, "only the batch may be empty, but got {}", to_string(x_));
    if (!takes_dtype()) fail(ErrorKind::Unsupported, "eager may not take {}", to_string(x_));
    if (!is_float(x_.dtype())) op.require_cpu();
    if (rank < 3) return;
    // On a GPU, each of eager's 3-D kernels has its own idea of layouts and of 16-bit floats.
    if (!is_contiguous(x_.layout()) || is_half(x_.dtype())) op.require_cpu();
    if (first_ == 1 && is_max_pool() && !is_contiguous(x_.layout()) && adjacent_channels() > 1)
      fail(ErrorKind::Unsupported, "the input is a channels-last volume with no batch");
  }

  /// For the schemas that start (self, kernel_size, stride, padding).
  Pooling& by_kernel(const Dims& dilations, bool ceil_mode) {
    const Dims taps = per_dim(op_.integers(1));
    const Dims strides = op_.integers(2).empty() ? taps : per_dim(op_.integers(2));
    const Dims paddings = per_dim(op_.integers(3));
    for (size_t i = 0; i < taps.size(); ++i) {
      Sweep sweep{x_.size(first_ + i), 0, taps[i], strides[i], paddings[i], per_dim(dilations)[i]};
      const int64_t room = sweep.size + 2 * sweep.padding - (sweep.taps - 1) * sweep.dilation - 1 +
                           (ceil_mode ? sweep.stride - 1 : 0);
      if (std::min({sweep.taps, sweep.stride, sweep.dilation}) <= 0 || sweep.padding < 0 ||
          sweep.padding > sweep.taps / 2 || room < 0 ||
          (op_.name() == "avg_pool3d" && sweep.size < sweep.taps)) {
        reject("no windows of {} with stride {}, padding {} and dilation {} suit {}",
               to_string(taps), to_string(strides), to_string(paddings), to_string(dilations),
               to_string(x_));
      }
      sweep.count = room / sweep.stride + 1;
      // A window may not start in the padding.
      if (ceil_mode && (sweep.count - 1) * sweep.stride >= sweep.size + sweep.padding)
        --sweep.count;
      sweeps_.push_back(sweep);
    }
    return *this;
  }

  /// For the schemas (self, output_size).
  Pooling& by_output_size() {
    if (op_.integers(1).size() != x_.rank() - first_) {
      fail(ErrorKind::Unsupported, "needs an output size for each pooled dimension");
    }
    require_moderate(op_.integers(1));
    for (const int64_t count : op_.integers(1)) {
      if (count <= 0) fail(ErrorKind::Unsupported, "an output size is {}", count);
      const int64_t size = x_.size(first_ + sweeps_.size());
      int64_t taps = 0;
      for (int64_t i = 0; i < count; ++i) {
        taps = std::max(taps, ceil_div((i + 1) * size, count) - i * size / count);
      }
      sweeps_.push_back({size, count, taps, size % count == 0 ? taps : 0});
    }
    return *this;
  }

  Tensor maxima() const {
    if (adjacent_channels() >= kVectorOfChannels) refuse_large_scatter();
    Value largest = reduce_windows(Fn::Max, lowest());
    if (op_.graph().keeps_markers() && x_.count() > 0) {
      const auto rule = [first = first_](Value grad, Value /*y*/, std::span<const Value> inputs) {
        return std::vector{unpool(grad, inputs[1], inputs[0].sizes(), first), Value()};
      };
      largest = with_derivative(largest, {x_.operand(), winners()}, rule);
    }
    return result(largest, x_.dtype());
  }

  Tensor positions_of_maxima() const { return result(winners(), DType::I64); }

  Tensor averages(bool count_padding, std::optional<int64_t> divisor = std::nullopt) const {
    if (divisor == 0) reject("the divisor cannot be 0");
    if (std::ranges::any_of(sweeps_, [](const Sweep& s) { return s.stride == 0; }))
      refuse_large_scatter();
    // Lanes would run along a row, and load its elements one by one.
    if (sweeps_.back().stride == 0 && adjacent_channels() < kVectorOfChannels)
      refuse_if_large("at windows of uneven sizes");
    const bool is_thin = adjacent_channels() > 1 && adjacent_channels() < kVectorOfChannels;
    if (is_thin && sweeps_.back().stride > 1 && sweeps_.back().taps <= 3)
      refuse_if_large("at small strided windows on a few interleaved channels");
    const Value total = reduce_windows(Fn::Add, 0);
    if (divisor) return result(total / *divisor, x_.dtype());
    return result(total / cast(window_sizes(count_padding), total.dtype()), x_.dtype());
  }

 private:
  bool is_max_pool() const { return op_.name().starts_with("max"); }

  bool takes_dtype() const {
    if (is_float(x_.dtype())) return !is_half(x_.dtype()) || op_.name() != "avg_pool3d";
    return x_.dtype() == DType::I64 && op_.name() != "max_pool1d" &&
           (is_max_pool() || op_.name().starts_with("avg"));
  }

  Scalar lowest() const { return Scalar::lowest(compute_dtype(x_.dtype())); }

  Dims per_dim(const Dims& given) const {
    const size_t rank = x_.rank() - first_;
    require_moderate(given);
    if (given.size() == 1) return Dims(rank, given[0]);
    if (given.size() != rank) reject("{} should be 1 or {} numbers", to_string(given), rank);
    return given;
  }

  DimSet leading() const { return dims_below(first_); }
  DimSet taps() const { return dims_below(sweeps_.size()) << x_.rank(); }

  /// How many channels of a pixel lie side by side in memory.
  int64_t adjacent_channels() const {
    return x_.layout().strides[first_ - 1] == 1 ? x_.size(first_ - 1) : 1;
  }

  /// Fusion repays a slower kernel only while the cost of a call matters more.
  void refuse_if_large(const char* reason) const {
    constexpr int64_t kMostElements = 1 << 14;
    if (x_.count() > kMostElements) op_.decline(fmt::format("PyTorch is faster {}", reason));
  }

  /// For a gradient that kernels scatter an element at a time.
  void refuse_large_scatter() const {
    if (op_.graph().keeps_markers()) refuse_if_large("at its gradient");
  }

  /// Adds a last dimension of taps for pooled dimension `i`. Taps outside the input read `fill`.
  Value windows_along(size_t i, Value x, Scalar fill) const {
    return (sweeps_[i].stride > 0 ? even_windows : adaptive_windows)(x, first_ + i, sweeps_[i],
                                                                     fill);
  }

  Value windows(Value x, Scalar fill) const {
    for (size_t i = 0; i < sweeps_.size(); ++i) x = windows_along(i, x, fill);
    return x;
  }

  /// Wide windows that overlap are reduced a dimension at a time: 7 + 7 taps, and not 49.
  Value reduce_windows(Fn combine, Scalar fill) const {
    constexpr int64_t kLeastOverlap = 4;
    const auto is_shared = [](const Sweep& s) {
      return s.stride > 0 && s.taps >= kLeastOverlap * s.stride;
    };
    Value x = x_.operand();
    if (std::ranges::none_of(sweeps_, is_shared)) return reduce(combine, windows(x, fill), taps());
    for (size_t i = 0; i < sweeps_.size(); ++i)
      x = reduce(combine, windows_along(i, x, fill), dim_set(x.rank()));
    return x;
  }

  Value padded_below() const { return windows(x_.operand(), lowest()); }

  /// The last NaN of a window, or else the first of its largest elements.
  Value winners() const {
    const Value x = padded_below();
    const Value flat = flat_positions(op_.graph(), x_.sizes(), dims_below(x_.rank()) & ~leading());
    const Scalar never = Scalar::highest(flat.dtype());
    const Value position = windows(flat, never);
    const Value wins = eq(x, reduce(Fn::Max, x, taps()));
    const Value key =
        reduce(Fn::Min, select(is_nan(x), ~position, select(wins, position, never)), taps());
    return select(key < 0, ~key, key);
  }

  /// How many elements each window averages over.
  Value window_sizes(bool count_padding) const {
    int64_t uniform = 1;
    std::optional<Value> varying;
    for (size_t i = 0; i < sweeps_.size(); ++i) {
      const Sweep& s = sweeps_[i];
      const int64_t low = count_padding ? -s.padding : 0;
      const int64_t high = s.size + (count_padding ? s.padding : 0);
      if (s.stride > 0 && low == -s.padding && (s.count - 1) * s.stride + low + s.taps <= high) {
        uniform *= s.taps;
        continue;
      }
      Dims sizes(x_.rank() + sweeps_.size(), 1);
      sizes[first_ + i] = s.count;
      const Value window = positions(op_.graph(), sizes, first_ + i);
      const Value start = s.stride > 0 ? window * s.stride - s.padding : window * s.size / s.count;
      const Value end = s.stride > 0 ? start + s.taps : ((window + 1) * s.size - 1) / s.count + 1;
      const Value length = minimum(end, high) - maximum(start, low);
      varying = varying ? *varying * length : length;
    }
    return varying ? *varying * uniform : op_.graph().constant(uniform);
  }

  Tensor result(Value reduced, DType dtype) const {
    const Value value = squeeze(reduced, taps());
    return op_.result(value, dtype, result_strides(value.sizes()));
  }

  Dims result_strides(Dims sizes) const {
    if (first_ < 2 || (sweeps_.size() == 3 && !is_max_pool())) return contiguous_strides(sizes);
    if (sweeps_.size() > 1) return format_strides(sizes, suggested_format(x_.layout()));
    // Eager pools a line as an image of height 1.
    sizes.insert(sizes.begin() + 2, 1);
    Dims strides = format_strides(sizes, suggested_format(unsqueeze(x_, 2).layout()));
    strides.erase(strides.begin() + 2);
    return strides;
  }

  const OpCall& op_;
  Tensor x_;
  size_t first_;  // The first pooled dimension.
  std::vector<Sweep> sweeps_;
};

Results with_positions(const Pooling& pooling) {
  return {pooling.maxima(), pooling.positions_of_maxima()};
}

}  // namespace

void add_pooling(Table& table) {
  for (const size_t rank : {1, 2, 3}) {
    const auto name = [rank](const char* stem) { return fmt::format("{}_pool{}d", stem, rank); };
    table.add({name("max")}, [rank](const OpCall& op) {
      const Tensor maxima = Pooling(op, rank).by_kernel(op.integers(4), op.flag(5)).maxima();
      return rank == 1 ? maxima.copy(maxima.sizes(), contiguous_strides(maxima.sizes())) : maxima;
    });
    table.add({name("max") + "_with_indices"}, [rank](const OpCall& op) {
      return with_positions(Pooling(op, rank).by_kernel(op.integers(4), op.flag(5)));
    });
    table.add({name("avg")}, [rank](const OpCall& op) {
      std::optional<int64_t> divisor;
      if (op.has(6)) divisor = op.integer(6);
      return Pooling(op, rank).by_kernel({1}, op.flag(4)).averages(op.flag(5), divisor);
    });
    table.add({name("adaptive_max")}, [rank](const OpCall& op) {
      return with_positions(Pooling(op, rank).by_output_size());
    });
    const auto adaptive_average = [rank](const OpCall& op) {
      return Pooling(op, rank).by_output_size().averages(false);
    };
    table.add({name("adaptive_avg")}, adaptive_average);
    if (rank > 1) table.add({name("_adaptive_avg")}, adaptive_average);
  }
}

}  // namespace spotweld::ops
