#include "spotweld/ops/winograd.h"

#include <cmath>
#include <numbers>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"

namespace spotweld::ops {
namespace {

constexpr int64_t kTaps = 3;

using Matrix = std::vector<std::vector<double>>;

/// Toom and Cook's transforms for `side` outputs: out (filters g * in d).
struct Transforms {
  Matrix in;
  Matrix filters;
  Matrix out;

  explicit Transforms(int64_t side) {
    // These lose half as much as 1 and 2 do. The last point is infinity.
    constexpr double kRoot = std::numbers::sqrt2;
    const std::vector points = side == 2 ? std::vector{0.0, 1.0, -1.0}
                                         : std::vector{0.0, 1 / kRoot, -1 / kRoot, kRoot, -kRoot};
    const size_t count = points.size() + 1;
    in.assign(count, std::vector<double>(count));
    filters.assign(count, std::vector<double>(kTaps));
    out.assign(side, std::vector<double>(count));
    for (size_t j = 0; j < count; ++j) {
      // The polynomial whose roots are the other points, and its value at this one.
      std::vector<double>& polynomial = in[j];
      polynomial[0] = 1;
      double value = 1;
      for (size_t other = 0; other < points.size(); ++other) {
        if (other == j) continue;
        for (size_t k = count; k-- > 0;)
          polynomial[k] = (k > 0 ? polynomial[k - 1] : 0) - points[other] * polynomial[k];
        if (j < points.size()) value *= points[j] - points[other];
      }
      for (int k = 0; k < kTaps && j < points.size(); ++k)
        filters[j][k] = std::pow(points[j], k) / value;
      for (int k = 0; k < side && j < points.size(); ++k) out[k][j] = std::pow(points[j], k);
    }
    filters.back().back() = out.back().back() = 1;
  }
};

/// [a, b, i, j] is m[a][i] * m[b][j]: the transform along both sides at once.
Value squared(Graph& graph, const Matrix& m) {
  const int64_t rows = std::ssize(m);
  const int64_t columns = std::ssize(m[0]);
  const Value number = graph.iota(rows * columns);
  Value flat = graph.constant(0.0, {rows * columns});
  for (int64_t i = 0; i < rows * columns; ++i) {
    if (const double entry = m[i / columns][i % columns]; entry != 0)
      flat = select(eq(number, i), entry, flat);
  }
  return cast(reshape(flat, {rows, 1, columns, 1}) * reshape(flat, {1, rows, 1, columns}),
              DType::F32);
}

/// The time for squares of this side, in multiply-adds. A side of 1 stands for the direct method.
double cost_of(int64_t side, int64_t batch, const Dims& pixels, const Dims& filters,
               bool is_frozen) {
  constexpr double kWeightFromMemory = 26;
  constexpr double kRoundTrip = 14;
  const auto squares =
      static_cast<double>(batch * ceil_div(pixels[0], side) * ceil_div(pixels[1], side));
  const auto points = static_cast<double>((side + 2) * (side + 2));
  const auto made = static_cast<double>(filters[0]);
  const auto channels = static_cast<double>(filters[1]);
  const double products =
      points * made * channels * (std::max(squares, kWeightFromMemory) + (is_frozen ? 2 : 6));
  if (side == 1) return products;
  return products + (is_frozen ? 0 : points * made * channels * (kTaps * kTaps + 2 * kRoundTrip)) +
         squares * points *
             (channels * (points + kRoundTrip) +
              made * (static_cast<double>(side * side) + kRoundTrip));
}

}  // namespace

std::optional<Value> winograd(Value images, Value filters, const std::array<int64_t, 4>& padding,
                              bool are_filters_frozen) {
  const int64_t batch = images.size(0);
  const int64_t channels = images.size(1);
  const int64_t made = filters.size(0);
  const Dims pixels{images.size(2) + padding[0] + padding[1] - 2,
                    images.size(3) + padding[2] + padding[3] - 2};
  const int64_t side = std::ranges::min({1, 2, 4}, {}, [&](int64_t each) {
    return cost_of(each, batch, pixels, filters.sizes(), are_filters_frozen) *
           (each == 1 ? 0.9 : 1);
  });
  if (side == 1 || std::min(channels, made) < 16) return std::nullopt;

  Graph& graph = images.graph();
  const Transforms transforms(side);
  const int64_t span = side + 2;
  const int64_t down = ceil_div(pixels[0], side);
  const int64_t across = ceil_div(pixels[1], side);
  images = pad(images, 2, padding[0], padding[1] + down * side - pixels[0], 0);
  images = pad(images, 3, padding[2], padding[3] + across * side - pixels[1], 0);

  // The loops are the batch, a square's row and column, its points (a, b), and so on.
  Factor squares = along_loops(images, {0, 5, 6, 7}, 8);
  squares.map.steps[2][1] = squares.map.steps[3][2] = side;
  const Value in = contract(along_loops(squared(graph, transforms.in), {3, 4, 6, 7}, 8), squares,
                            {batch, down, across, span, span, channels, span, span}, 6);
  const Value weights = contract(along_loops(squared(graph, transforms.filters), {0, 1, 4, 5}, 6),
                                 along_loops(filters, {3, 2, 4, 5}, 6),
                                 {span, span, channels, made, kTaps, kTaps}, 4);
  const Value products =
      contract(along_loops(in, {0, 1, 2, 3, 4, 6}, 7), along_loops(weights, {3, 4, 6, 5}, 7),
               {batch, down, across, span, span, made, channels}, 6);
  const Value out = contract(along_loops(squared(graph, transforms.out), {2, 4, 6, 7}, 8),
                             along_loops(products, {0, 1, 3, 6, 7, 5}, 8),
                             {batch, down, side, across, side, made, span, span}, 6);
  return slice(slice(reshape(out, {batch, down * side, across * side, made}), 1, 0, pixels[0]), 2,
               0, pixels[1]);
}

}  // namespace spotweld::ops
