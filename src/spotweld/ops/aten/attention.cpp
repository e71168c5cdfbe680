// Attention, written out as two products and a softmax. passes/attention.h finds that form again,
// as it does where the user wrote it, so that no score is stored.
#include <cmath>
#include <limits>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ir/sampler.h"
#include "spotweld/ops/products.h"
#include "spotweld/ops/promotion.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"
#include "spotweld/ops/strides.h"
#include "spotweld/ops/table.h"
#include "spotweld/ops/tape.h"

namespace spotweld::ops {
namespace {

constexpr Library kAttention{"attention ops", true};
constexpr double kMasked = -std::numeric_limits<double>::infinity();
/// The backward pass holds one call's scores in its workspace.
constexpr int64_t kLongestInTraining = 512;

DimSet last_dim(Value x) { return dim_set(x.rank() - 1); }

/// Splits the heads, which are third from the end, into `groups` of neighbours.
Value grouped(Value x, int64_t groups) {
  Dims sizes = x.sizes();
  const int64_t heads = std::exchange(sizes.end()[-3], groups);
  sizes.insert(sizes.end() - 2, heads / groups);
  return reshape(x, sizes);
}

/// Attention as a function of the queries, keys and values, and then of whichever it has of an
/// additive mask and a seed.
struct Formula {
  double scale;
  bool scales_first;  ///< As eager's route does, so that the same scores overflow.
  bool is_causal;
  bool has_mask;
  double dropped;

  Value operator()(std::span<const Value> inputs) const {
    Value scores = scales_first ? matmul_transposed(inputs[0] * scale, inputs[1])
                                : matmul_transposed(inputs[0], inputs[1]) * scale;
    if (is_causal) {
      const auto along = [&](size_t from_end) {
        return positions(scores.graph(), Dims(scores.sizes()), scores.rank() - from_end);
      };
      const Value query = along(2);
      scores = select(along(1) <= query, scores, kMasked);
    }
    if (has_mask) scores = scores + inputs[3];
    Value weights = safe_softmax(scores, last_dim(scores));
    if (dropped > 0) {
      const Value keep = Sampler(inputs.back(), weights.sizes()).bernoulli(1 - dropped);
      weights = weights * select(keep, weights.constant_like(1 / (1 - dropped)), 0);
    }
    return matmul(weights, inputs[2]);
  }

  /// The backward pass computes the scores again, so that none is saved.
  Value recomputed_for_gradients(const std::vector<Value>& inputs) const {
    const auto rule = [formula = *this](Value grad, Value /*y*/, std::span<const Value> given) {
      Tape tape(grad.graph(), given[0].node().origin);
      std::vector<Value> watched(given.begin(), given.end());
      for (Value& x : std::span(watched).first(formula.has_mask ? 4 : 3)) x = tape.watch(x);
      std::vector<Value> gradients = tape.gradients(formula(watched), grad);
      gradients.resize(given.size());
      return gradients;
    };
    return with_derivative((*this)(inputs), inputs, rule);
  }
};

/// (query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
class ScaledDotProduct {
 public:
  explicit ScaledDotProduct(const OpCall& op)
      : op_(op),
        query_(op.tensor(0)),
        key_(op.tensor(1)),
        value_(op.tensor(2)),
        dropped_(op.real(4)) {
    require_same_dtype(query_, key_);
    require_same_dtype(query_, value_);
    require_dtype(query_.dtype(), Takes::Floats);
    const size_t least = op.flag(7) ? 3 : 2;
    if (std::min({query_.rank(), key_.rank(), value_.rank()}) < least ||
        query_.sizes().back() != key_.sizes().back() || from_end(key_, 2) != from_end(value_, 2)) {
      reject("the query {}, key {} and value {} do not suit one another", to_string(query_),
             to_string(key_), to_string(value_));
    }
    if (query_.count() == 0 || key_.count() == 0 || value_.count() == 0)
      fail(ErrorKind::Unsupported, "an operand is empty");
    if (!(dropped_ >= 0 && dropped_ < 1))
      fail(ErrorKind::Unsupported, "drops with a probability of {}", dropped_);
    if (op.has(3) && op.flag(5)) reject("takes a mask or is_causal, but not both");
    if (!op.flag(7) || from_end(query_, 3) == from_end(key_, 3)) {
      undo_repeats();
      return;
    }
    groups_ = from_end(key_, 3);
    if (from_end(query_, 3) % groups_ != 0 || from_end(value_, 3) != groups_)
      fail(ErrorKind::Unsupported,
           "the heads of the key and the value do not divide the query's alike");
    if (query_.rank() != key_.rank() || query_.rank() != value_.rank())
      fail(ErrorKind::Unsupported, "groups the heads of tensors of different ranks");
  }

  Tensor run() const {
    const bool is_flash = is_flash_in_eager();
    if (is_flash && op_.graph().keeps_markers() &&
        std::min(from_end(query_, 2), from_end(key_, 2)) > kLongestInTraining) {
      op_.decline("PyTorch differentiates such long attention in less memory",
                  Split::Kind::Delegated);
    }
    const double scale =
        op_.has(6) ? op_.real(6) : 1 / std::sqrt(static_cast<double>(from_end(query_, 1)));
    const Formula formula{scale, !is_flash && std::abs(scale) < 1, op_.flag(5), op_.has(3),
                          dropped_};
    std::vector<Value> inputs{split(query_.operand()), split(key_.operand()),
                              split(value_.operand())};
    // Eager's other route saves scaled copies, so the user may overwrite these two.
    for (Value& x : std::span(inputs).first(is_flash ? 0 : 2)) x = distinct(x);
    if (formula.has_mask) inputs.push_back(additive_mask(inputs[0], inputs[1], is_flash));
    if (dropped_ > 0) inputs.push_back(op_.draw_seed());
    Value y = formula.recomputed_for_gradients(inputs);
    y = reshape(y, joined(y.sizes()));
    const bool is_like_query = is_flash && y.sizes() == query_.sizes();
    return op_.result(
        y, query_.dtype(),
        is_like_query ? copy_strides(query_.layout()) : contiguous_strides(y.sizes()));
  }

 private:
  static int64_t from_end(const Tensor& x, size_t place) { return x.size(x.rank() - place); }

  /// Models that group their heads often repeat the keys and values themselves, which is a copy.
  void undo_repeats() {
    const auto original = [&](const Tensor& x) -> std::optional<Tensor> {
      const Node& node = x.contents().node();
      if (!node.is<prim::Reshape>() || x.rank() != 4) return std::nullopt;
      const Value repeated(op_.graph(), node.operands[0]);
      if (repeated.rank() != 5 || contains(varying_dims(repeated.node()), 2) ||
          repeated.size(0) != x.size(0) || repeated.size(3) != x.size(2) ||
          repeated.size(4) != x.size(3))
        return std::nullopt;
      return op_.result(squeeze(slice(repeated, 2, 0, 1), dim_set(2)), x.dtype());
    };
    if (query_.rank() != 4) return;
    const std::optional<Tensor> key = original(key_);
    const std::optional<Tensor> value = original(value_);
    if (!key || !value || key->size(1) != value->size(1) || key_.size(1) != query_.size(1) ||
        value_.size(1) != query_.size(1) || key_.layout().strides.back() != 1 ||
        value_.layout().strides.back() != 1)
      return;
    key_ = *key;
    value_ = *value;
    groups_ = key_.size(1);
  }

  Value split(Value x) const { return groups_ == 0 ? x : grouped(x, groups_); }

  Dims joined(Dims sizes) const {
    if (groups_ == 0) return sizes;
    sizes.end()[-4] *= sizes.end()[-3];
    sizes.erase(sizes.end() - 3);
    return sizes;
  }

  /// Eager's other route spells the op out, and gives a contiguous result.
  bool is_flash_in_eager() const {
    const bool has_only_heads = query_.rank() == 3 && groups_ != 0;
    const auto suits = [&](const Tensor& x) {
      return x.rank() == query_.rank() && (x.size(0) == query_.size(0) || has_only_heads) &&
             x.sizes().back() == query_.sizes().back() && x.layout().strides.back() == 1;
    };
    return dropped_ == 0 && (query_.rank() == 3 || query_.rank() == 4) && suits(query_) &&
           suits(key_) && suits(value_) &&
           (!op_.has(3) || op_.tensor(3).rank() == 2 || op_.tensor(3).rank() == query_.rank());
  }

  Value additive_mask(Value queries, Value keys, bool is_flash) const {
    Dims stacks = keys.sizes();
    stacks.end()[-2] = 1;
    Dims sizes = broadcast_sizes(queries.sizes(), stacks);
    sizes.back() = from_end(key_, 2);
    const Tensor mask = op_.tensor(3);
    const DType dtype = mask.dtype();
    if (dtype != DType::Bool && dtype != DType::F32 && dtype != query_.dtype())
      reject("the mask {} must be bool, f32 or of the query's dtype", to_string(mask));
    if (mask.rank() < 2 || (dtype == DType::F32 && query_.dtype() == DType::F64))
      op_.decline("eager's routes differ on such a mask");
    const Dims whole = joined(sizes);
    if (broadcast_sizes(whole, mask.sizes()) != whole)
      reject("the mask {} does not suit scores of sizes {}", to_string(mask), to_string(whole));
    const Value added = dtype == DType::Bool
                            ? select(mask.value(), queries.constant_like(0), kMasked)
                            : mask.value(queries.dtype());
    // Eager saves the user's own mask only there.
    const bool is_saved = is_flash && dtype != DType::Bool;
    return split(broadcast(is_saved ? added : distinct(added), whole));
  }

  const OpCall& op_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
  double dropped_;
  int64_t groups_ = 0;  // Of query heads that share a key's head. 0 if they are not grouped.
};

// The two ops behind the fast paths of nn.MultiheadAttention and nn.TransformerEncoderLayer. Eager
// calls them only where no gradient is needed.

/// Where a schema has each parameter of the attention.
struct Positions {
  size_t sizes;  ///< The embedding's size and the heads, then two weights, each with its bias.
  size_t mask;
  size_t mask_type;
};

class MultiHead {
 public:
  MultiHead(const OpCall& op, Positions at)
      : op_(op), at_(at), dtype_(op.tensor(0).dtype()), heads_(op.integer(at.sizes + 1)) {
    const Tensor x = op.tensor(0);
    const int64_t width = op.integer(at.sizes);
    require_dtype(dtype_, Takes::Floats);
    for (size_t i = 0; i < op.operand_count(); ++i) {
      if (i != at.mask && op.is_tensor(i)) require_same_dtype(x, op.tensor(i));
    }
    if (x.rank() != 3 || x.size(2) != width || x.count() == 0 || heads_ < 1 ||
        width % heads_ != 0 || op.tensor(at.sizes + 2).sizes() != Dims{3 * width, width} ||
        op.tensor(at.sizes + 3).sizes() != Dims{3 * width})
      fail(ErrorKind::Unsupported, "its sizes are unusual: the input is {}", to_string(x));
  }

  /// As if an op of eager's ended here.
  Value rounded(Value x) const { return cast(cast(x, dtype_), x.dtype()); }

  Value layer(Value x, size_t weight) const {
    return rounded(linear(x, op_.tensor(weight), op_.tensor(weight + 1)));
  }

  /// [batch, head, query, key]
  Value weights(Value queries, Value keys) const {
    const Value left = projected(queries, 0);
    Value scores = matmul_transposed(left, projected(keys, 1)) *
                   (1 / std::sqrt(static_cast<double>(left.sizes().back())));
    if (op_.has(at_.mask)) scores = select(is_hidden(scores.sizes()), kMasked, scores);
    return softmax(scores, last_dim(scores));
  }

  Value output(Value weights, Value values) const {
    const Value heads = permute(rounded(matmul(weights, projected(values, 2))), {0, 2, 1, 3});
    return layer(reshape(heads, values.sizes()), at_.sizes + 4);
  }

 private:
  /// By the query's, the key's or the value's third of the weight. [batch, head, token, feature]
  Value projected(Value x, int64_t third) const {
    const int64_t width = x.size(2);
    const auto part = [&](size_t operand) {
      return narrow(op_.tensor(operand), 0, third * width, width);
    };
    const Value y = rounded(linear(x, part(at_.sizes + 2), part(at_.sizes + 3)));
    return permute(reshape(y, {y.size(0), y.size(1), heads_, width / heads_}), {0, 2, 1, 3});
  }

  Value is_hidden(Dims scores) const {
    const Tensor mask = op_.tensor(at_.mask);
    const int64_t type = op_.has(at_.mask_type) ? op_.integer(at_.mask_type) : -1;
    const Value hidden = cast(mask.value(), DType::Bool);
    if (type == 1 && mask.sizes() == Dims{scores[0], scores[3]})
      return reshape(hidden, {scores[0], 1, 1, scores[3]});
    if ((type == 0 && mask.sizes() == Dims{scores[2], scores[3]}) ||
        (type == 2 && mask.sizes() == scores))
      return hidden;
    fail(ErrorKind::Unsupported, "the mask {} is not one of type {}", to_string(mask), type);
  }

  const OpCall& op_;
  Positions at_;
  DType dtype_;
  int64_t heads_;
};

Results multi_head_attention(const OpCall& op) {
  const MultiHead attention(op, {3, 9, 12});
  const Tensor query = op.tensor(0);
  if (op.tensor(1).sizes() != query.sizes() || op.tensor(2).sizes() != query.sizes())
    reject("the key and the value must have the sizes of the query {}", to_string(query));
  const Value queries = query.operand();
  const Value weights = attention.weights(queries, op.tensor(1).operand());
  const Tensor y = op.result(attention.output(weights, op.tensor(2).operand()), query.dtype());
  if (!op.flag(10)) return {y, Tensor::absent(op.graph(), query.dtype())};
  const Value shown = op.flag(11) ? squeeze(mean(weights, dim_set(1)), dim_set(1)) : weights;
  return {y, op.result(shown, query.dtype())};
}

Tensor encoder_layer(const OpCall& op) {
  const MultiHead attention(op, {1, 18, 19});
  const DType dtype = op.tensor(0).dtype();
  const auto normalized = [&](Value x, size_t weight) {
    const Dims width{x.size(2)};
    if (op.tensor(weight).sizes() != width || op.tensor(weight + 1).sizes() != width)
      reject("a norm's weight and bias must have the sizes {}", to_string(width));
    const Moments m = row_moments(op.result(x, dtype), dim_set(2));
    const Value factor = cast(1 / sqrt(m.variance() + op.real(9)), x.dtype());
    const Value y = (x - cast(m.mean, x.dtype())) * factor;
    const Value scale = op.tensor(weight).operand();
    return attention.rounded(fma(y, scale, op.tensor(weight + 1).operand()));
  };
  const auto residual = [&](Value x, size_t norm, const auto& block) {
    const Value y = attention.rounded(x + block(op.flag(8) ? normalized(x, norm) : x));
    return op.flag(8) ? y : normalized(y, norm);
  };
  const Value attended = residual(op.tensor(0).operand(), 10, [&](Value x) {
    return attention.output(attention.weights(x, x), x);
  });
  return op.result(residual(attended, 12,
                            [&](Value x) {
                              const Value h = attention.layer(x, 14);
                              const Value active =
                                  op.flag(7) ? h * call(Fn::NormalCdf, h) : fast_max(h, 0);
                              return attention.layer(attention.rounded(active), 16);
                            }),
                   dtype);
}

}  // namespace

void add_attention(Table& table) {
  table.add(
      {"scaled_dot_product_attention"}, [](const OpCall& op) { return ScaledDotProduct(op).run(); },
      kAttention);
  table.add({"_native_multi_head_attention"}, multi_head_attention, kAttention);
  table.add({"_transformer_encoder_layer_fwd"}, encoder_layer, kAttention);
}

}  // namespace spotweld::ops
