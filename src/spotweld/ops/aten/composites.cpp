// Ops that are only other names for, or short combinations of, the rest. A host decomposes them
// itself, but an exported program has them whole.
#include <algorithm>
#include <numbers>
#include <numeric>

#include "spotweld/ir/builder.h"
#include "spotweld/ops/composer.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

constexpr int64_t kMostPieces = 1 << 16;

/// Each takes the same operands as the second.
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"_unsafe_index.Tensor", "index.Tensor"},
    {"_unsafe_index_put", "index_put"},
    {"arctan2", "atan2"},
    {"divide.Scalar", "div.Scalar"},
    {"divide.Tensor", "div.Tensor"},
    {"divide.Tensor_mode", "div.Tensor_mode"},
    {"greater.Scalar", "gt.Scalar"},
    {"greater.Tensor", "gt.Tensor"},
    {"greater_equal.Scalar", "ge.Scalar"},
    {"greater_equal.Tensor", "ge.Tensor"},
    {"less.Scalar", "lt.Scalar"},
    {"less.Tensor", "lt.Tensor"},
    {"less_equal.Scalar", "le.Scalar"},
    {"less_equal.Tensor", "le.Tensor"},
    {"linalg_diagonal", "diagonal"},
    {"linalg_matmul", "matmul"},
    {"multiply.Scalar", "mul.Scalar"},
    {"multiply.Tensor", "mul.Tensor"},
    {"not_equal.Scalar", "ne.Scalar"},
    {"not_equal.Tensor", "ne.Tensor"},
    {"special_erf", "erf"},
    {"special_erfc", "erfc"},
    {"special_exp2", "exp2"},
    {"special_expit", "sigmoid"},
    {"special_expm1", "expm1"},
    {"special_gammaln", "lgamma"},
    {"special_log1p", "log1p"},
    {"special_log_softmax", "log_softmax.int"},
    {"special_logit", "logit"},
    {"special_logsumexp", "logsumexp"},
    {"special_sinc", "sinc"},
    {"special_softmax", "softmax.int"},
    {"special_xlogy", "xlogy.Tensor"},
    {"subtract.Scalar", "sub.Scalar"},
    {"subtract.Tensor", "sub.Tensor"},
    {"swapaxes", "transpose.int"},
    {"swapdims", "transpose.int"},
    // An exported graph uses only the result from then on.
    {"squeeze_", "squeeze"},
    {"squeeze_.dim", "squeeze.dim"},
    {"t_", "t"},
    {"transpose_", "transpose.int"},
    {"unsqueeze_", "unsqueeze"}};

Tensor movedim(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Dims from = op.integers(1);
  const Dims to = op.integers(2);
  if (from.size() != to.size()) reject("the two lists of dimensions differ in length");
  const DimSet moved = wrap_dims(from, x.rank());
  const DimSet taken = wrap_dims(to, x.rank());
  Dims order(x.rank());
  for (size_t i = 0; i < from.size() && x.rank() > 0; ++i)
    order[wrap_dim(to[i], x.rank())] = static_cast<int64_t>(wrap_dim(from[i], x.rank()));
  for (size_t d = 0, next = 0; d < x.rank(); ++d) {
    if (contains(taken, d)) continue;
    while (contains(moved, next)) ++next;
    order[d] = static_cast<int64_t>(next++);
  }
  return permuted(x, order);
}

Tensor reverse_dims(const OpCall& op) {
  Dims order(op.tensor(0).rank());
  for (size_t d = 0; d < order.size(); ++d) order[d] = static_cast<int64_t>(order.size() - 1 - d);
  return permuted(op.tensor(0), order);
}

Tensor with_rank(Tensor x, size_t rank) {
  while (x.rank() < rank) x = unsqueeze(x, x.rank() == 2 ? 2 : 0);
  return x;
}

std::vector<Tensor> with_rank(std::vector<Tensor> tensors, size_t rank) {
  for (Tensor& x : tensors) x = with_rank(x, rank);
  return tensors;
}

Tensor hstack(const OpCall& op) {
  const std::vector<Tensor> parts = with_rank(op.tensors(0), 1);
  return Composer(op)("cat", {parts, !parts.empty() && parts[0].rank() == 1 ? 0 : 1});
}

Tensor column_stack(const OpCall& op) {
  std::vector<Tensor> parts = op.tensors(0);
  for (Tensor& x : parts) x = x.rank() < 2 ? reshaped(x, {x.count(), 1}) : x;
  return Composer(op)("cat", {parts, 1});
}

Results broadcast_all(const OpCall& op, std::vector<Tensor> tensors) {
  Dims sizes;
  for (const Tensor& x : tensors) sizes = broadcast_sizes(sizes, x.sizes());
  for (Tensor& x : tensors) x = Composer(op)("expand", {x, sizes});
  return tensors;
}

Results meshgrid(const OpCall& op) {
  std::vector<Tensor> axes = op.tensors(0);
  const bool swaps = op.has(1) && op.text(1) == "xy" && axes.size() > 1;
  for (size_t d = 0; d < axes.size(); ++d) {
    if (axes[d].rank() > 1) reject("takes only vectors, but got {}", to_string(axes[d]));
    axes[d] = along(with_rank(axes[d], 1), swaps && d < 2 ? 1 - d : d, axes.size());
  }
  return broadcast_all(op, std::move(axes));
}

Results tensor_split(const OpCall& op) {
  const Tensor x = op.tensor(0);
  if (x.rank() == 0) reject("cannot split {}", to_string(x));
  const int64_t size = x.size(wrap_dim(op.integer(2), x.rank()));
  Dims ends = op.integers(1);
  if (op.call().op.ends_with("sections")) {
    const int64_t count = op.integer(1);
    if (count < 1 || count > kMostPieces) reject("cannot split into {} pieces", count);
    ends.clear();
    for (int64_t i = 1; i < count; ++i)
      ends.push_back(size / count * i + std::min(i, size % count));
  }
  ends.push_back(size);
  std::vector<Tensor> pieces;
  for (size_t i = 0; i < ends.size(); ++i)
    pieces.push_back(
        Composer(op)("slice.Tensor", {x, op.integer(2), i > 0 ? ends[i - 1] : 0, ends[i]}));
  return pieces;
}

Tensor tile(const OpCall& op) {
  Dims times = op.integers(1);
  while (times.size() < op.tensor(0).rank()) times.insert(times.begin(), 1);
  return Composer(op)("repeat", {op.tensor(0), times});
}

Tensor repeat_interleave(const OpCall& op) {
  const Tensor x = op.has(2) ? op.tensor(0) : reshaped(op.tensor(0), {op.tensor(0).count()});
  const size_t dim = op.has(2) ? wrap_dim(op.integer(2), x.rank()) : 0;
  if (x.rank() == 0 || op.integer(1) < 0) reject("cannot repeat {} so", to_string(x));
  Dims sizes = x.sizes();
  sizes.insert(sizes.begin() + static_cast<ptrdiff_t>(dim) + 1, op.integer(1));
  Composer call(op);
  const Tensor repeated = call("clone", {call("expand", {unsqueeze(x, dim + 1), sizes})});
  return call("flatten.using_ints", {repeated, dim, dim + 1});
}

Tensor diff(const OpCall& op) {
  Composer call(op);
  std::vector<Tensor> parts;
  for (const size_t i : {3, 0, 4}) {
    if (op.has(i)) parts.push_back(op.tensor(i));
  }
  const int64_t dim = op.integer(2);
  Tensor x = call("cat", {op.integer(1) > 0 ? parts : std::vector{op.tensor(0)}, dim});
  if (op.integer(1) < 0 || op.integer(1) > kMostPieces) reject("the order is out of range");
  for (int64_t i = 0; i < op.integer(1); ++i) {
    x = call(x.dtype() == DType::Bool ? "logical_xor" : "sub.Tensor",
             {call("slice.Tensor", {x, dim, 1}), call("slice.Tensor", {x, dim, 0, -1})});
  }
  return x;
}

Tensor cross(const OpCall& op) {
  const Dims sizes = op.tensor(0).sizes();
  const int64_t dim = op.has(2) ? op.integer(2) : std::ranges::find(sizes, 3) - sizes.begin();
  return Composer(op)("linalg_cross", {op.tensor(0), op.tensor(1), dim});
}

Tensor norm_of(const OpCall& op, const Tensor& x, Scalar order, const Dims& dims, bool keeps) {
  return Composer(op)("linalg_vector_norm",
                      {x, order, dims.empty() ? Composer::Term() : Composer::Term(dims), keeps});
}

Tensor linalg_norm(const OpCall& op) {
  const Tensor x =
      op.has(4) ? Composer(op)("to.dtype", {op.tensor(0), op.dtype_or(4, {})}) : op.tensor(0);
  const bool is_named = op.call().op.ends_with("str");
  const size_t count = op.has(2) ? op.integers(2).size() : x.rank();
  if (is_named ? op.text(1) != "fro" : op.has(1) && count != 1)
    fail(ErrorKind::Unsupported, "the only norm of matrices is the Frobenius norm");
  return norm_of(op, x, op.has(1) && !is_named ? op.scalar(1) : 2, op.integers(2), op.flag(3));
}

Tensor pairwise_distance(const OpCall& op) {
  Composer call(op);
  const Tensor gaps =
      call("add.Scalar", {call("sub.Tensor", {op.tensor(0), op.tensor(1)}), op.scalar(3)});
  return norm_of(op, gaps, op.scalar(2), {-1}, op.flag(4));
}

Tensor prelu(const OpCall& op) {
  const Tensor x = op.tensor(0);
  Dims sizes(x.rank(), 1);
  if (x.rank() > 1) sizes[1] = op.tensor(1).count();
  return Composer(op)("_prelu_kernel",
                      {x, reshaped(op.tensor(1), resolve_sizes(op.tensor(1), sizes))});
}

Tensor take_along_dim(const OpCall& op) {
  Composer call(op);
  const Tensor x = op.tensor(0);
  const Tensor index = op.tensor(1);
  if (!op.has(2)) return call("gather", {call("ravel", {x}), 0, call("ravel", {index})});
  if (x.rank() != index.rank() || x.rank() == 0) reject("the indices need the input's rank");
  const size_t dim = wrap_dim(op.integer(2), x.rank());
  Dims sizes = x.sizes();
  sizes[dim] = 1;
  Dims wide = sizes = broadcast_sizes(sizes, index.sizes());
  wide[dim] = x.size(dim);
  const Tensor from_start = call("where.self", {call("lt.Scalar", {index, 0}),
                                                call("add.Scalar", {index, x.size(dim)}), index});
  return call("gather", {call("expand", {x, wide}), dim, call("expand", {from_start, sizes})});
}

Tensor l1_loss(const OpCall& op) {
  Composer call(op);
  const Tensor gaps = call("abs", {call("sub.Tensor", {op.tensor(0), op.tensor(1)})});
  return op.integer(2) == 0 ? gaps : call(op.integer(2) == 1 ? "mean" : "sum", {gaps});
}

/// It returns the new running statistics, where the other forms update them.
Results functional_batch_norm(const OpCall& op) {
  Composer call(op);
  const Tensor mean = call("clone", {op.tensor(3)});
  const Tensor variance = call("clone", {op.tensor(4)});
  std::vector<Tensor> results =
      call.all("native_batch_norm", {op.tensor(0), op.optional_tensor(1), op.optional_tensor(2),
                                     mean, variance, op.flag(5), op.scalar(6), op.scalar(7)});
  results.insert(results.end(), {mean, variance});
  return results;
}

}  // namespace

void add_composites(Table& table) {
  const auto add = [&](Table::Names names, const Decomposition& decompose) {
    table.add(names, decompose, Scope::Standalone);
  };
  for (const auto& [alias, name] : kAliases) {
    add({alias}, [name, decompose = table.find(name)->decompose](const OpCall& op) {
      Call renamed = op.call();
      renamed.op = name;
      return decompose(op.with(renamed));
    });
  }
  add({"conj", "positive", "real", "resolve_conj", "resolve_neg"},
      [](const OpCall& op) { return op.tensor(0); });
  add({"movedim.int", "movedim.intlist", "moveaxis.int", "moveaxis.intlist"}, movedim);
  add({"numpy_T", "matrix_H"}, reverse_dims);
  add({"mT", "mH", "adjoint"}, [](const OpCall& op) {
    return op.tensor(0).rank() == 0 ? op.tensor(0) : transposed(op.tensor(0), -2, -1);
  });
  for (const size_t rank : {1, 2, 3}) {
    const std::string name = fmt::format("atleast_{}d", rank);
    add({name}, [rank](const OpCall& op) { return with_rank(op.tensor(0), rank); });
    add({name + ".Sequence"}, [rank](const OpCall& op) { return with_rank(op.tensors(0), rank); });
  }
  add({"hstack"}, hstack);
  add({"column_stack"}, column_stack);
  add({"vstack", "row_stack"},
      [](const OpCall& op) { return Composer(op)("cat", {with_rank(op.tensors(0), 2), 0}); });
  add({"dstack"},
      [](const OpCall& op) { return Composer(op)("cat", {with_rank(op.tensors(0), 3), 2}); });
  add({"broadcast_tensors"}, [](const OpCall& op) { return broadcast_all(op, op.tensors(0)); });
  add({"meshgrid", "meshgrid.indexing"}, meshgrid);
  add({"tensor_split.sections", "tensor_split.indices"}, tensor_split);
  add({"tile"}, tile);
  add({"repeat_interleave.self_int"}, repeat_interleave);
  add({"flipud"}, [](const OpCall& op) { return Composer(op)("flip", {op.tensor(0), Dims{0}}); });
  add({"fliplr"}, [](const OpCall& op) { return Composer(op)("flip", {op.tensor(0), Dims{1}}); });
  add({"diag"}, [](const OpCall& op) {
    return Composer(op)(op.tensor(0).rank() == 1 ? "diag_embed" : "diagonal_copy",
                        {op.tensor(0), op.integer(1)});
  });
  add({"diff"}, diff);
  add({"cross"}, cross);
  add({"linalg_norm", "linalg_norm.ord_str"}, linalg_norm);
  add({"linalg_vecdot"}, [](const OpCall& op) {
    Composer call(op);
    return call("sum.dim_IntList",
                {call("mul.Tensor", {op.tensor(0), op.tensor(1)}), op.integers(2)});
  });
  add({"pairwise_distance"}, pairwise_distance);
  add({"prelu"}, prelu);
  add({"isfinite"}, [](const OpCall& op) {
    Composer call(op);
    return call(
        "logical_not",
        {call("logical_or", {call("isnan", {op.tensor(0)}), call("isinf", {op.tensor(0)})})});
  });
  add({"special_ndtr"}, [](const OpCall& op) {
    Composer call(op);
    return call(
        "mul.Scalar",
        {call("erfc", {call("mul.Scalar", {op.tensor(0), -std::numbers::sqrt2 / 2})}), 0.5});
  });
  add({"take_along_dim"}, take_along_dim);
  add({"l1_loss"}, l1_loss);
  add({"_native_batch_norm_legit_functional"}, functional_batch_norm);
}

}  // namespace spotweld::ops
