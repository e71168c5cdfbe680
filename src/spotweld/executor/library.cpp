#include "spotweld/executor/library.h"

#include <algorithm>
#include <map>

#include "spotweld/frontend/channels_last.h"
#include "spotweld/ops/strides.h"

namespace spotweld::script {
namespace {

using Operands = std::span<const Value>;
using Tensors = std::span<const TensorSpec>;
using Outcome = std::optional<LibraryResult>;

/// The sizes of the product of two matrices, or of two stacks of them.
std::optional<Dims> product_sizes(const Dims& left, const Dims& right) {
  if (left.size() < 2 || right.size() < 2 || left.back() != right.end()[-2]) return std::nullopt;
  Dims sizes = left.size() >= right.size() ? left : right;
  for (ptrdiff_t d = 3; d <= std::min(std::ssize(left), std::ssize(right)); ++d) {
    const int64_t a = left.end()[-d];
    const int64_t b = right.end()[-d];
    if (a != b && a != 1 && b != 1) return std::nullopt;
    sizes.end()[-d] = a == 1 ? b : a;
  }
  sizes.end()[-2] = left.end()[-2];
  sizes.back() = right.back();
  return sizes;
}

Outcome matmul(Operands /*operands*/, Tensors tensors) {
  const auto sizes = product_sizes(tensors[0].layout.sizes, tensors[1].layout.sizes);
  if (!sizes) return std::nullopt;
  return LibraryResult{Layout::contiguous(*sizes), sizes->size() == 2};
}

template <size_t kRank>
Outcome strict_product(Operands operands, Tensors tensors) {
  const Dims& left = tensors[0].layout.sizes;
  const Dims& right = tensors[1].layout.sizes;
  if (left.size() != kRank || right.size() != kRank || (kRank == 3 && left[0] != right[0])) {
    return std::nullopt;
  }
  return matmul(operands, tensors);
}

Outcome addmm(Operands operands, Tensors tensors) {
  Outcome result = strict_product<2>(operands, tensors.subspan(1));
  const Dims& bias = tensors[0].layout.sizes;
  if (!result || bias != Dims{result->layout.sizes[1]}) return std::nullopt;
  return result;
}

/// Whether the bias, which follows the weight, is absent or has one element for each output.
bool has_usual_bias(Tensors tensors) {
  return tensors.size() == 2 || tensors[2].layout.sizes == Dims{tensors[1].layout.sizes[0]};
}

Outcome linear(Operands /*operands*/, Tensors tensors) {
  Dims sizes = tensors[0].layout.sizes;
  const Dims& weight = tensors[1].layout.sizes;
  if (sizes.empty() || weight.size() != 2 || sizes.back() != weight[1] ||
      !has_usual_bias(tensors)) {
    return std::nullopt;
  }
  sizes.back() = weight[0];
  return LibraryResult{Layout::contiguous(sizes), sizes.size() <= 2};
}

/// A stride, padding or dilation along `axis`, or -1 if the list is not one. One item serves all.
int64_t along(const Value& list, size_t axis, size_t axes) {
  constexpr int64_t kLimit = int64_t{1} << 24;  // Keeps the sums below from overflowing.
  const Container* items = list.container();
  if (items == nullptr || (items->items.size() != 1 && items->items.size() != axes)) return -1;
  const auto* item = items->items[items->items.size() == 1 ? 0 : axis].as<int64_t>();
  return item != nullptr && *item < kLimit ? *item : -1;
}

/// (input, weight, bias, stride, padding, dilation, ...)
Outcome convolve(Operands operands, Tensors tensors, const Value& groups, size_t axes) {
  const Layout& input = tensors[0].layout;
  const Layout& weight = tensors[1].layout;
  if (input.sizes.size() != axes + 2 || weight.sizes.size() != axes + 2 ||
      !has_usual_bias(tensors) || groups.as<int64_t>() == nullptr || weight.sizes[1] == 0 ||
      input.sizes[1] / weight.sizes[1] != *groups.as<int64_t>()) {
    return std::nullopt;
  }
  Dims sizes{input.sizes[0], weight.sizes[0]};
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t stride = along(operands[3], axis, axes);
    const int64_t padding = along(operands[4], axis, axes);
    const int64_t dilation = along(operands[5], axis, axes);
    if (stride < 1 || padding < 0 || dilation < 1) return std::nullopt;
    const int64_t window = dilation * (weight.sizes[axis + 2] - 1) + 1;
    const int64_t room = input.sizes[axis + 2] + 2 * padding - window;
    if (room < 0) return std::nullopt;
    sizes.push_back(room / stride + 1);
  }
  MemoryFormat format = ops::suggested_format(input);
  if (format == MemoryFormat::Contiguous) format = ops::suggested_format(weight);
  const bool prefers_channels_last =
      axes == 2 && is_channels_last_worthwhile(tensors[0].dtype, input.sizes, weight.sizes, sizes);
  return LibraryResult{{sizes, ops::format_strides(sizes, format)}, false, prefers_channels_last};
}

template <size_t kAxes>
Outcome conv(Operands operands, Tensors tensors) {
  return convolve(operands, tensors, operands[6], kAxes);
}

/// What tracing records.
Outcome convolution(Operands operands, Tensors tensors) {
  const size_t rank = tensors[0].layout.sizes.size();
  const auto* is_transposed = operands[6].as<bool>();
  if (rank < 3 || is_transposed == nullptr || *is_transposed) return std::nullopt;
  return convolve(operands, tensors, operands[8], rank - 2);
}

/// (query, key, value, mask, dropout_p, ...)
Outcome attention(Operands operands, Tensors tensors) {
  const Layout& query = tensors[0].layout;
  const Dims& key = tensors[1].layout.sizes;
  const auto dropout = operands[4].number();
  if (!dropout || dropout->as_bool() || query.sizes.size() != 4 || key.size() != 4 ||
      key != tensors[2].layout.sizes || key[0] != query.sizes[0] || key[1] != query.sizes[1] ||
      key[3] != query.sizes[3]) {
    return std::nullopt;
  }
  return LibraryResult{{query.sizes, dense_strides_like(query.sizes, query.strides)}};
}

}  // namespace

LibraryRule library_rule(std::string_view name) {
  static const std::map<std::string_view, LibraryRule> rules{
      {"linear", linear},
      {"matmul", matmul},
      {"mm", strict_product<2>},
      {"bmm", strict_product<3>},
      {"addmm", addmm},
      {"conv1d", conv<1>},
      {"conv2d", conv<2>},
      {"conv3d", conv<3>},
      {"convolution", convolution},
      {"_convolution", convolution},
      {"scaled_dot_product_attention", attention},
  };
  const auto found = rules.find(name);
  return found == rules.end() ? nullptr : found->second;
}

}  // namespace spotweld::script
