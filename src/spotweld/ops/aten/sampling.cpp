// grid_sample and affine_grid. A grid's coordinates run from -1 to 1, the last axis first.
#include <algorithm>

#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/interpolation.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

/// Rounds as eager does, since a pixel position's last bit is a large part of a weight. Its planar
/// kernel contracts the last step, and its volumetric one does not.
Value in_pixels(Value coordinate, int64_t size, bool align_corners, bool contracts) {
  const double scale = static_cast<double>(align_corners ? size - 1 : size) / 2;
  if (align_corners) return (coordinate + 1) * scale;
  return contracts ? fma(coordinate + 1, scale, -0.5) : (coordinate + 1) * scale - 0.5;
}

template <typename Mode>
Mode mode_of(int64_t number, Mode last) {
  if (number < 0 || number > static_cast<int64_t>(last))
    fail(ErrorKind::Unsupported, "there is no mode {}", number);
  return static_cast<Mode>(number);
}

Tensor grid_sample(const OpCall& op) {
  const Tensor image = op.tensor(0);
  const Tensor grid = op.tensor(1);
  const size_t rank = op.name().ends_with("2d")   ? 4
                      : op.name().ends_with("3d") ? 5
                                                  : std::clamp<size_t>(image.rank(), 4, 5);
  const auto axes = static_cast<int64_t>(rank) - 2;
  if (image.rank() != rank || grid.rank() != rank) {
    reject("the input and the grid need {} dimensions, but are {} and {}", rank, to_string(image),
           to_string(grid));
  }
  if (grid.size(0) != image.size(0) || grid.size(rank - 1) != axes) {
    reject("a grid for {} needs its batch size and {} coordinates for each point, but is {}",
           to_string(image), axes, to_string(grid));
  }
  if (std::count(image.sizes().begin() + 2, image.sizes().end(), 0) > 0)
    reject("the input {} has no pixels", to_string(image));
  require_same_dtype(image, grid);
  require_dtype(image.dtype(), Takes::Floats);

  const Sampler sampler{mode_of(op.integer(2), Filter::Cubic),
                        mode_of(op.integer(3), Padding::Reflection), op.flag(4)};
  const Value points = unsqueeze(grid.operand(), 1);
  std::vector<Value> where;
  for (size_t d = 2; d < rank; ++d) {
    const Value coordinate = slice(points, rank, static_cast<int64_t>(rank - 1 - d), 1);
    where.push_back(in_pixels(squeeze(coordinate, dim_set(rank)), image.size(d),
                              sampler.align_corners, axes == 2));
  }
  // Each of eager's kernels has its own way with a point that is not finite.
  constexpr int kOutside = -100;
  const bool is_like_cuda = op.conventions().non_finite_points_are_outside;
  for (size_t d = 0; d < where.size(); ++d) {
    Value& pixel = where[d];
    const int64_t last = image.size(d + 2) - 1;
    if (sampler.padding == Padding::Zeros) {
      if (sampler.filter == Filter::Linear && (is_like_cuda || axes == 3))
        pixel = select(is_finite(pixel), pixel, kOutside);
    } else if (axes == 3 && !is_like_cuda && sampler.filter != Filter::Cubic) {
      pixel = sampler.padding == Padding::Border ? select(pixel < last, pixel, last)
                                                 : select(is_finite(pixel), pixel, last);
    }
  }
  return op.result(interpolate(image.operand(), where, sampler), image.dtype());
}

/// The coordinates of the pixels' centres along `dim`. As in eager's linspace, each half counts
/// from its own end, so they are symmetric.
Value centres(Graph& graph, DType dtype, const Dims& sizes, size_t dim, bool align_corners) {
  const int64_t last = sizes[dim] - 1;
  if (last <= 0) return graph.constant(Scalar(0).to(dtype));
  Dims line(sizes.size(), 1);
  line[dim] = sizes[dim];
  const Value pixel = positions(graph, line, dim);
  const Value step = graph.constant(Scalar(2).to(dtype)) / last;
  const Value at = cast(cast(pixel, last < (1 << 24) ? DType::I32 : DType::I64), dtype);
  const Value corners = select(at < sizes[dim] / 2, fma(step, at, -1), fma(step, at - last, 1));
  return align_corners ? corners : corners * last / sizes[dim];
}

Tensor affine_grid(const OpCall& op) {
  const Tensor theta = op.tensor(0);
  Dims sizes = op.integers(1);
  if (sizes.size() != 4 && sizes.size() != 5)
    reject("the size must be that of images or volumes, but is {}", to_string(sizes));
  const int64_t axes = std::ssize(sizes) - 2;
  if (theta.sizes() != Dims{sizes[0], axes, axes + 1} || std::ranges::min(sizes) < 0) {
    reject("size {} needs matrices of shape {}, but got {}", to_string(sizes),
           to_string(Dims{sizes[0], axes, axes + 1}), to_string(theta));
  }
  if (!is_float(theta.dtype())) fail(ErrorKind::Unsupported, "the matrices are not floats");

  sizes.erase(sizes.begin() + 1);
  sizes.push_back(axes);
  Dims column_sizes(sizes.size(), 1);
  column_sizes.front() = sizes[0];
  column_sizes.back() = axes;
  const Value matrices = theta.operand();
  const auto column = [&](int64_t k) { return reshape(slice(matrices, 2, k, 1), column_sizes); };
  const auto term = [&](int64_t k) {
    return column(k) *
           centres(op.graph(), matrices.dtype(), sizes, static_cast<size_t>(axes - k), op.flag(2));
  };
  Value grid = term(0);
  for (int64_t k = 1; k < axes; ++k) grid = grid + term(k);
  return op.result(broadcast(grid + column(axes), sizes), theta.dtype());
}

}  // namespace

void add_sampling(Table& table) {
  table.add({"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"}, grid_sample);
  table.add({"affine_grid_generator"}, affine_grid);
}

}  // namespace spotweld::ops
