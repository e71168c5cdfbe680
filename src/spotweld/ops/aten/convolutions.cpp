// Convolutions in 1, 2 and 3 dimensions. Each is one contraction over windows of the padded input.
#include "spotweld/autodiff/contractions.h"
#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/promotion.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/strides.h"
#include "spotweld/ops/table.h"
#include "spotweld/ops/winograd.h"

namespace spotweld::ops {
namespace {

constexpr Library kConvolutions{"convolutions"};

/// Where an op's schema has each parameter. The input, weight and bias always come first.
struct ConvolutionSchema {
  size_t dilation;
  size_t groups;
  size_t output_padding = 0;  ///< 0 for none.
};

/// One spatial dimension.
struct Side {
  int64_t size;  ///< Of the input.
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t before = 0;
  int64_t after = 0;

  int64_t reach() const { return (taps - 1) * dilation; }
};

class Convolution {
 public:
  Convolution(const OpCall& op, size_t count, ConvolutionSchema at, bool is_transposed)
      : op_(op),
        input_(op.tensor(0)),
        weight_(op.tensor(1)),
        groups_(op.integer(at.groups)),
        is_batched_(input_.rank() == count + 2),
        is_transposed_(is_transposed) {
    require_same_dtype(input_, weight_);
    require_dtype(input_.dtype(), Takes::Numbers);
    if (!is_float(input_.dtype()) && input_.dtype() != DType::I64)
      op.decline("eager convolves narrow integers by only some routes");
    if ((!is_batched_ && input_.rank() != count + 1) || weight_.rank() != count + 2) {
      reject("needs an input of {} or {} dimensions and a weight of {}, but got {} and {}",
             count + 1, count + 2, count + 2, to_string(input_), to_string(weight_));
    }
    if (!is_batched_) input_ = unsqueeze(input_, 0);
    if (weight_.count() == 0)
      fail(ErrorKind::Unsupported, "the weight {} is empty", to_string(weight_));
    if (input_.count() == 0) op.decline("the input is empty");
    if (groups_ < 1 || weight_.size(0) % groups_ != 0 ||
        input_.size(1) != (is_transposed ? weight_.size(0) : weight_.size(1) * groups_)) {
      reject("the weight {} in {} groups does not suit the {} channels of {}", to_string(weight_),
             groups_, input_.size(1), to_string(op.tensor(0)));
    }
    for (size_t i = 0; i < count; ++i) sides_.push_back(side_at(i, count, at));
  }

  Tensor run() const {
    Value y = is_transposed_ ? scattered() : gathered();
    if (op_.has(2)) {
      const Tensor bias = op_.tensor(2);
      require_same_dtype(input_, bias);
      if (bias.sizes() != Dims{y.size(1)})
        reject("the bias must have the sizes [{}], but is {}", y.size(1), to_string(bias));
      y = y + along(bias, 1, y.rank()).operand();
    }
    Dims strides = format_strides(y.sizes(), MemoryFormat::Contiguous);
    if (is_channels_last()) {
      Dims order = strides;
      order[1] = 0;
      strides = dense_strides_like(y.sizes(), order);
    }
    const Tensor batch = op_.result(y, input_.dtype(), strides);
    return is_batched_ ? batch : without_dims(batch, dim_set(0));
  }

 private:
  int64_t parameter(size_t operand, const char* name, size_t side, size_t count,
                    int64_t least) const {
    constexpr int64_t kMost = 1 << 20;  // Keeps sizes from overflowing.
    const Dims list = op_.integers(operand);
    if (list.size() != 1 && list.size() != count)
      reject("the {} needs one number or {}, but is {}", name, count, to_string(list));
    const int64_t value = list[list.size() == 1 ? 0 : side];
    if (value < least || value > kMost)
      reject("the {} must be from {} to {}, but is {}", name, least, kMost, to_string(list));
    return value;
  }

  Side side_at(size_t i, size_t count, ConvolutionSchema at) const {
    Side side{input_.size(2 + i), weight_.size(2 + i), parameter(3, "stride", i, count, 1),
              parameter(at.dilation, "dilation", i, count, 1)};
    if (!op_.call().op.ends_with(".padding")) {
      side.before = side.after = parameter(4, "padding", i, count, 0);
    } else if (op_.text(4) == "same" && side.stride == 1) {
      side.before = side.reach() / 2;
      side.after = side.reach() - side.before;
    } else if (op_.text(4) != "valid") {
      reject("the padding must be 'valid', or 'same' with a stride of 1, but is '{}'", op_.text(4));
    }
    const int64_t extra =
        at.output_padding == 0 ? 0 : parameter(at.output_padding, "output padding", i, count, 0);
    if (is_transposed_) {
      if (extra >= std::max(side.stride, side.dilation))
        reject("the output padding {} must be below the stride or the dilation", extra);
      side.after -= extra;
      const int64_t left =
          (side.size - 1) * side.stride + side.reach() + 1 - side.before - side.after;
      if (left == 0) op_.decline("eager's routes differ on an empty result");
      if (left <= 0)
        reject("the padding leaves nothing of the result for {}", to_string(op_.tensor(0)));
    } else if (side.size + side.before + side.after <= side.reach()) {
      reject("the weight {} spans {} pixels, but the input {} has {} with its padding",
             to_string(weight_), side.reach() + 1, to_string(op_.tensor(0)),
             side.size + side.before + side.after);
    }
    return side;
  }

  bool is_channels_last() const {
    const auto is_so = [](const Tensor& x) {
      return suggested_format(x.layout()) != MemoryFormat::Contiguous;
    };
    if (sides_.size() == 1) return is_so(unsqueeze(weight_, 2));
    const bool is_asked = is_so(input_) || is_so(weight_);
    if (is_asked && sides_.size() == 3 &&
        (input_.dtype() != DType::F32 || input_.size(0) == 1 || weight_.size(4) == 1))
      op_.decline("eager's strides depend on its route, for a volume that is channels-last");
    return is_asked;
  }

  // The loops are: the batch, the windows, the groups, a group's filters; then the channels that a
  // filter reads, and the taps. So the filters are last among the dimensions, where tiles want
  // them.
  size_t group_loop() const { return 1 + sides_.size(); }
  size_t kept() const { return group_loop() + 2; }

  Dims loops_for(const Dims& windows) const {
    Dims loops{input_.size(0)};
    loops.insert(loops.end(), windows.begin(), windows.end());
    loops.insert(loops.end(), {groups_, weight_.size(0) / groups_});
    loops.insert(loops.end(), weight_.sizes().begin() + 1, weight_.sizes().end());
    return loops;
  }

  prim::View still_map(const Dims& loops) const {
    return {Dims(weight_.rank()), std::vector(weight_.rank(), Dims(loops.size()))};
  }

  Factor filters(const Dims& loops) const {
    prim::View map = still_map(loops);
    map.steps[0][group_loop()] = loops[group_loop() + 1];
    for (size_t d = 0; d < weight_.rank(); ++d) map.steps[d][group_loop() + 1 + d] = 1;
    return {weight_.operand(), std::move(map)};
  }

  prim::View windows_map(const Dims& loops) const {
    prim::View map = still_map(loops);
    map.steps[0][0] = map.steps[1][kept()] = 1;
    map.steps[1][group_loop()] = weight_.size(1);
    for (size_t i = 0; i < sides_.size(); ++i) {
      map.steps[2 + i][1 + i] = sides_[i].stride;
      map.steps[2 + i][kept() + 1 + i] = sides_[i].dilation;
    }
    return map;
  }

  /// The order that moves the channels from dimension 1 to the end, or back.
  Dims moving_channels(bool to_end) const {
    Dims order{0};
    for (int64_t d = 1; d <= std::ssize(sides_); ++d) order.push_back(to_end ? d + 1 : d);
    order.insert(to_end ? order.end() : order.begin() + 1, to_end ? 1 : std::ssize(sides_) + 1);
    return order;
  }

  std::optional<Value> by_winograd() const {
    const auto suits = [](const Side& side) {
      return side.taps == 3 && side.stride == 1 && side.dilation == 1;
    };
    if (!op_.options().winograd || input_.dtype() != DType::F32 || groups_ != 1 ||
        sides_.size() != 2 || !std::ranges::all_of(sides_, suits))
      return std::nullopt;
    const Value images = input_.operand();
    return winograd(images, weight_.operand(),
                    {sides_[0].before, sides_[0].after, sides_[1].before, sides_[1].after},
                    op_.options().freeze && !op_.graph().keeps_markers());
  }

  Value gathered() const {
    if (const std::optional<Value> y = by_winograd()) return permute(*y, moving_channels(false));
    Value x = input_.contents();
    // For uneven padding eager saves a padded copy, so the user may overwrite the input.
    if (std::ranges::any_of(sides_, [](const Side& side) { return side.before != side.after; }))
      x = distinct(x);
    Dims windows;
    for (const Side& side : sides_) {
      x = pad(x, 2 + windows.size(), side.before, side.after, 0);
      windows.push_back((side.size + side.before + side.after - side.reach() - 1) / side.stride +
                        1);
    }
    const Dims loops = loops_for(windows);
    const Factor images{cast(x, compute_dtype(input_.dtype())), windows_map(loops)};
    Dims sizes(loops.begin(), loops.begin() + group_loop());
    sizes.push_back(weight_.size(0));
    return permute(reshape(contract(images, filters(loops), loops, kept()), sizes),
                   moving_channels(false));
  }

  /// The transpose of the convolution whose result would have the input's sizes.
  Value scattered() const {
    const Dims loops = loops_for({input_.sizes().begin() + 2, input_.sizes().end()});
    Dims sizes{input_.size(0), weight_.size(1) * groups_};
    for (const Side& side : sides_)
      sizes.push_back((side.size - 1) * side.stride + side.reach() + 1);
    const Value x = reshape(permute(input_.operand(), moving_channels(true)),
                            {loops.begin(), loops.begin() + kept()});
    Value y = autodiff::add_up(
        {autodiff::transpose_contraction(windows_map(loops), sizes, filters(loops), loops, x)},
        sizes);
    for (size_t i = 0; i < sides_.size(); ++i)
      y = pad(y, 2 + i, -sides_[i].before, -sides_[i].after, 0);
    return y;
  }

  const OpCall& op_;
  Tensor input_;
  Tensor weight_;
  int64_t groups_;
  bool is_batched_;
  bool is_transposed_;
  std::vector<Side> sides_;
};

Decomposition plain(size_t sides) {
  return [sides](const OpCall& op) { return Convolution(op, sides, {5, 6}, false).run(); };
}

Decomposition transposed(size_t sides) {
  return [sides](const OpCall& op) { return Convolution(op, sides, {7, 6, 5}, true).run(); };
}

Tensor convolution(const OpCall& op) {
  const size_t rank = op.tensor(1).rank();
  if (rank < 3 || rank > 5 || op.tensor(0).rank() != rank) {
    reject("needs an input and a weight of 3, 4 or 5 dimensions, but got {} and {}",
           to_string(op.tensor(0)), to_string(op.tensor(1)));
  }
  return Convolution(op, rank - 2, {5, 8, 7}, op.flag(6)).run();
}

}  // namespace

void add_convolutions(Table& table) {
  table.add({"conv1d", "conv1d.padding"}, plain(1), kConvolutions);
  table.add({"conv2d", "conv2d.padding"}, plain(2), kConvolutions);
  table.add({"conv3d", "conv3d.padding"}, plain(3), kConvolutions);
  table.add({"conv_transpose1d"}, transposed(1), kConvolutions);
  table.add({"conv_transpose2d.input"}, transposed(2), kConvolutions);
  table.add({"conv_transpose3d.input"}, transposed(3), kConvolutions);
  table.add({"convolution", "_convolution"}, convolution, kConvolutions);
}

}  // namespace spotweld::ops
