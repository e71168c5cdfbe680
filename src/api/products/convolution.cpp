// A convolution is a product of the weights with a matrix that has a column for each window.
#include <array>

#include "api/products/ops.h"
#include "api/products/product.h"
#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/promotion.h"

namespace spotweld::api {
namespace {

using ops::OpCall;
using ops::reject;
using ops::Tensor;

/// Height, or width.
struct Axis {
  int64_t size;
  int64_t taps;
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  int64_t reach() const { return (taps - 1) * dilation; }
  int64_t room() const { return size + 2 * padding - reach(); }
  int64_t windows() const { return (room() - 1) / stride + 1; }
};

using Axes = std::array<Axis, 2>;

int64_t parameter(const OpCall& op, size_t operand, const char* name, size_t axis, int64_t least) {
  constexpr int64_t kMost = 1 << 14;  // Keeps sizes from overflowing.
  const Dims list = op.integers(operand);
  if (list.size() != 1 && list.size() != 2)
    reject("the {} needs one number or two, but is {}", name, to_string(list));
  const int64_t value = list[list.size() == 1 ? 0 : axis];
  if (value < least || value > kMost)
    reject("the {} must be from {} to {}, but is {}", name, least, kMost, to_string(list));
  return value;
}

/// The transpose of `windows_of`. Each pixel gathers from the windows that hold it, which is
/// quicker than their scattering to it.
Value folded(Value grad, const Axes& axes) {
  constexpr size_t kRank = 6;
  const int64_t batch = grad.size(3);
  const int64_t channels = grad.size(0);
  // To [batch, channel, y, x, tap y, tap x].
  prim::View map{Dims(kRank), std::vector(kRank, Dims(kRank))};
  map.steps[3][0] = map.steps[0][1] = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    const size_t dim = 4 + i;
    // Each window moves to the pixel where it starts, with zeros between.
    Dims sizes = grad.sizes();
    Dims split = sizes;
    split.insert(split.begin() + dim + 1, 1);
    sizes[dim] *= axis.stride;
    if (axis.stride > 1)
      grad = reshape(pad(reshape(grad, split), dim + 1, 0, axis.stride - 1, 0), sizes);
    grad = pad(grad, dim, axis.reach() - axis.padding, axis.size + axis.padding - sizes[dim], 0);
    map.starts[dim] = axis.reach();
    map.steps[dim][2 + i] = map.steps[1 + i][4 + i] = 1;
    map.steps[dim][4 + i] = -axis.dilation;
  }
  const auto [y, x] = axes;
  const Value terms = view(grad, {batch, channels, y.size, x.size, y.taps, x.taps}, std::move(map));
  return reshape(sum(terms, dim_set(4) | dim_set(5)), {batch, channels, y.size, x.size});
}

/// From [batch, channel, y, x] to [channel, tap y, tap x, batch, window y, window x].
Value windows_of(Value images, const Axes& axes) {
  Value padded = images;
  prim::View map{Dims(4), std::vector(4, Dims(6))};
  map.steps[0][3] = map.steps[1][0] = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    padded = pad(padded, 2 + i, axes[i].padding, axes[i].padding, 0);
    map.steps[2 + i][1 + i] = axes[i].dilation;
    map.steps[2 + i][4 + i] = axes[i].stride;
  }
  const auto [y, x] = axes;
  const Dims sizes{images.size(1), y.taps, x.taps, images.size(0), y.windows(), x.windows()};
  return with_derivative(
      view(padded, sizes, std::move(map)), images,
      [axes](Value grad, Value /*x*/, Value /*y*/) { return folded(grad, axes); });
}

}  // namespace

Tensor conv2d(const OpCall& op) {
  const Tensor input = op.tensor(0);
  const Tensor weight = op.tensor(1);
  ops::require_same_dtype(input, weight);
  ops::require_dtype(input.dtype(), ops::Takes::Numbers);
  if ((input.rank() != 3 && input.rank() != 4) || weight.rank() != 4 || weight.count() == 0) {
    reject("needs an input of 3 or 4 dimensions and a weight of 4 with elements, but got {} and {}",
           to_string(input), to_string(weight));
  }
  Dims sizes = input.sizes();
  if (sizes.size() == 3) sizes.insert(sizes.begin(), 1);
  const int64_t groups = op.integer(6);
  const int64_t filters = weight.size(0);
  if (groups < 1 || filters % groups != 0 || weight.size(1) * groups != sizes[1]) {
    reject("the weight {} in {} groups does not suit the {} channels of {}", to_string(weight),
           groups, sizes[1], to_string(input));
  }
  Axes axes{};
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {sizes[2 + i], weight.size(2 + i), parameter(op, 3, "stride", i, 1),
               parameter(op, 4, "padding", i, 0), parameter(op, 5, "dilation", i, 1)};
    if (axes[i].room() < 1) {
      reject("the weight {} spans {} pixels, but the input {} has {} with its padding",
             to_string(weight), axes[i].reach() + 1, to_string(input),
             axes[i].size + 2 * axes[i].padding);
    }
  }

  // The batch joins the columns, so that the weight's gradient is one product for each group.
  const int64_t depth = weight.count() / filters;
  const Dims by_filter{filters, sizes[0], axes[0].windows(), axes[1].windows()};
  const Value columns = reshape(windows_of(reshape(input.operand(), sizes), axes),
                                {groups, depth, element_count(by_filter) / filters});
  const Value rows = reshape(weight.operand(), {groups, filters / groups, depth});
  Value y = add_bias(op, permute(reshape(product(rows, columns), by_filter), {1, 0, 2, 3}), 1);
  if (input.rank() == 3) y = reshape(y, {filters, y.size(2), y.size(3)});
  return op.result(y, input.dtype());
}

}  // namespace spotweld::api
