#include "spotweld/ops/products.h"

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"
#include "spotweld/ops/op_call.h"

namespace spotweld::ops {
namespace {

Dims batch_of(Value x) {
  return {x.sizes().begin(), x.sizes().end() - std::min<size_t>(x.rank(), 2)};
}

Value multiply(Value a, Value b, bool is_transposed) {
  Dims loops = broadcast_sizes(batch_of(a), batch_of(b));
  const auto stacks = std::ssize(loops);
  std::array<Dims, 2> along;
  for (size_t i = 0; i < 2; ++i) {
    const Value x = i == 0 ? a : b;
    for (auto d = stacks - std::ssize(batch_of(x)); d < stacks; ++d) along.at(i).push_back(d);
    if (x.rank() == 1) continue;
    along.at(i).push_back(std::ssize(loops));
    loops.push_back(x.size(x.rank() - (i == 0 || is_transposed ? 2 : 1)));
  }
  const auto kept = std::ssize(loops);
  loops.push_back(a.sizes().back());
  along[0].push_back(kept);
  along[1].insert(along[1].end() - (is_transposed || b.rank() == 1 ? 0 : 1), kept);
  return contract(along_loops(a, along[0], loops.size()), along_loops(b, along[1], loops.size()),
                  loops, static_cast<size_t>(kept));
}

}  // namespace

Value matmul(Value a, Value b) { return multiply(a, b, false); }

Value matmul_transposed(Value a, Value b) { return multiply(a, b, true); }

Value linear(Value x, const Tensor& weight, const std::optional<Tensor>& bias) {
  if (x.rank() == 0 || weight.rank() == 0 || weight.rank() > 2 ||
      weight.sizes().back() != x.sizes().back()) {
    reject("the weight {} does not suit an input of sizes {}: their last sizes must be equal",
           to_string(weight), to_string(x.sizes()));
  }
  const Value y = matmul_transposed(x, weight.operand());
  if (!bias) return y;
  require_same_dtype(weight, *bias);
  if (broadcast_sizes(y.sizes(), bias->sizes()) != y.sizes())
    reject("the bias {} does not suit a result of sizes {}", to_string(*bias),
           to_string(y.sizes()));
  return y + bias->operand();
}

}  // namespace spotweld::ops
