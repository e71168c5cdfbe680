// The distances between all pairs of rows, and renorm, which limits the norms of slices.
#include <cmath>

#include "spotweld/ops/composer.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/products.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

constexpr Library kDistances{"distances by matrix products"};

Value norm_of(const OpCall& op, Value x, double order, const Dims& dims) {
  return Composer(op)("linalg_vector_norm", {op.result(x, x.dtype()), order, dims, true}).value();
}

void require_rows(const Tensor& x, double order) {
  if (x.rank() < 2) reject("takes matrices, but got {}", to_string(x));
  if (!is_float(x.dtype())) reject("takes only floats, but got {}", to_string(x));
  if (!(order >= 0)) reject("p cannot be negative, but is {}", order);
}

/// Along the last dimension. Unlike a norm's, its gradient goes in full to each of the largest
/// gaps.
Tensor lengths_of(const OpCall& op, Value gaps, double order) {
  const DType dtype = op.tensor(0).dtype();
  if (is_half(dtype)) op.decline("eager does not take 16-bit floats");
  // The count of gaps that are not zero is NaN if one is.
  Value lengths = order == 0 || gaps.sizes().back() == 0
                      ? sum(minimum(ceil(abs(gaps)), 1), dim_set(gaps.rank() - 1))
                      : norm_of(op, gaps, order, {-1});
  if (std::isinf(order)) {
    lengths = with_derivative(lengths, gaps, [](Value grad, Value x, Value y) {
      return select(eq(abs(x), y), grad * sign(x), 0);
    });
  }
  return op.result(squeeze(lengths, dim_set(gaps.rank() - 1)), dtype);
}

void require_pair(const Tensor& a, const Tensor& b, double order) {
  require_rows(a, order);
  require_rows(b, order);
  require_same_dtype(a, b);
  if (a.sizes().back() != b.sizes().back())
    reject("the rows of {} and {} differ in length", to_string(a), to_string(b));
}

/// From |a|^2 + |b|^2 - 2 a.b, which is fast but cancels for points that are close.
Tensor euclidean_distances(const OpCall& op) {
  const Tensor a = op.tensor(0);
  const Tensor b = op.tensor(1);
  require_pair(a, b, 2);
  const auto squares = [](const Tensor& x) {
    const DimSet last = dim_set(x.rank() - 1);
    return squeeze(sum(x.operand() * x.operand(), last), last);
  };
  const Value square = unsqueeze(squares(a), a.rank() - 1) + unsqueeze(squares(b), b.rank() - 2) -
                       matmul_transposed(a.operand(), b.operand()) * 2;
  const auto rule = [](Value grad, Value /*x*/, Value y) {
    return select(eq(y, 0), 0, grad / select(eq(y, 0), 1, y * 2));
  };
  return op.result(with_derivative(sqrt(fast_max(square, 0)), square, rule), a.dtype());
}

/// (x1, x2, p, compute_mode)
Tensor cdist(const OpCall& op) {
  constexpr int64_t kMostRowsByGaps = 25;  // Eager's bound for mode 0, which decides the rounding.
  const Tensor a = op.tensor(0);
  const Tensor b = op.tensor(1);
  const double order = op.real(2);
  require_pair(a, b, order);
  const int64_t mode = op.has(3) ? op.integer(3) : 0;
  if (mode < 0 || mode > 2) reject("there is no mode {}", mode);
  const int64_t rows = std::max(a.size(a.rank() - 2), b.size(b.rank() - 2));
  if (order == 2 && !op.is_standalone() && (mode == 1 || (mode == 0 && rows > kMostRowsByGaps)))
    return euclidean_distances(op);
  const Value gaps = unsqueeze(a, a.rank() - 1).operand() - unsqueeze(b, b.rank() - 2).operand();
  // On the CPU, eager's largest gap passes over NaNs here, though not in pdist.
  return lengths_of(op, std::isinf(order) ? select(is_nan(gaps), 0, gaps) : gaps, order);
}

Tensor pdist(const OpCall& op) {
  const Tensor x = op.tensor(0);
  require_rows(x, op.real(1));
  if (x.rank() != 2 || !is_contiguous(x.layout()))
    reject("takes one contiguous matrix, but got {}", to_string(x));
  Composer call(op);
  const Tensor pairs = call("triu_indices", {x.size(0), x.size(0), 1, DType::I64});
  const auto rows = [&](int side) {
    return call("index_select", {x, 0, call("select.int", {pairs, 0, side})}).operand();
  };
  return lengths_of(op, rows(0) - rows(1), op.real(1));
}

/// (self, p, dim, maxnorm)
Tensor renorm(const OpCall& op) {
  constexpr double kMargin = 1e-7;  // Eager's.
  const Tensor x = op.tensor(0);
  const double order = op.real(1);
  const double limit = op.real(3);
  if (x.rank() < 2) reject("needs at least 2 dimensions, but got {}", to_string(x));
  if (!(order > 0 && limit >= 0))
    reject("p must be positive and maxnorm not negative, but they are {} and {}", order, limit);
  require_dtype(x.dtype(), Takes::Floats);
  Dims others;
  for (size_t d = 0; d < x.rank(); ++d) {
    if (d != wrap_dim(op.integer(2), x.rank())) others.push_back(static_cast<int64_t>(d));
  }
  Value norm = norm_of(op, x.operand(), order, others);
  const Value exceeds = norm > limit;
  // A slice that is left alone passes its gradient on, even if its norm is NaN.
  if (op.graph().keeps_markers())
    norm = norm_of(op, select(exceeds, x.operand(), 1), order, others);
  return op.result(x.operand() * select(exceeds, limit / (norm + kMargin), 1), x.dtype());
}

}  // namespace

void add_distances(Table& table) {
  table.add({"cdist"}, cdist, Scope::Standalone);
  table.add({"_cdist_forward"}, cdist);
  table.add({"_euclidean_dist"}, euclidean_distances, kDistances);
  table.add({"_pdist_forward"}, pdist);
  table.add_with_in_place({"renorm"}, renorm);
}

}  // namespace spotweld::ops
