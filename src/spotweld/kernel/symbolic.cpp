#include "spotweld/kernel/symbolic.h"

#include <algorithm>
#include <map>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/rewrite.h"
#include "spotweld/kernel/staging.h"

namespace spotweld {
namespace {

int number_in(std::vector<int>& seen, int id) {
  const auto number = static_cast<int>(std::ranges::find(seen, id) - seen.begin());
  if (number == std::ssize(seen)) seen.push_back(id);
  return number;
}

class Abstractor {
 public:
  Abstractor(const Kernel& concrete, AxisSet vector_axes, int64_t kept_stride)
      : concrete_(concrete), kept_stride_(kept_stride) {
    // Copying keeps the live axes in order.
    for (const AxisId axis : members(used_axes(concrete))) {
      if (has_axis(vector_axes, axis))
        vector_axes_ |= axis_set(static_cast<AxisId>(result_.parameters.size()));
      result_.parameters.push_back(concrete.axis(axis).extent);
    }
  }

  SymbolicKernel run() {
    Kernel& kernel = result_.kernel;
    result_.axis_of = copy_kernel(concrete_, kernel, [&](ExprId id, ExprNode node) {
      if (node.kind == ExprKind::Constant && node.dtype != DType::Bool)
        return parameter(node.value);
      // That sum has shorter code, so its 1 stays a constant.
      if (const ExprId power = exp_added_to_one(concrete_, id); power != kNoExpr) {
        node.operands[concrete_[id].operands[0] == power ? 1 : 0] =
            kernel.constant(Scalar(1).to(node.dtype)).id();
      }
      if (node.kind == ExprKind::Load) node.id = number_in(result_.buffers, node.id);
      node.index = abstract(node.index, id);
      return kernel.add(std::move(node));
    });
    for (Effect& effect : kernel.effects) {
      effect.id = number_in(effect.kind == Effect::Kind::Check ? result_.failures : result_.buffers,
                            effect.id);
      effect.index = abstract(effect.index, ~effect.id);
    }
    return std::move(result_);
  }

 private:
  Expr parameter(Scalar value) {
    value.store(&result_.parameters.emplace_back());
    return result_.kernel.parameter(static_cast<int>(result_.parameters.size()) - 1, value.dtype());
  }

  /// Numbers share a parameter only where they are equal for a reason: the same `owner`.
  Expr shared_parameter(int64_t owner, int64_t value) {
    const auto [at, is_new] = shared_.try_emplace({owner, value});
    if (is_new) at->second = parameter(value);
    return at->second;
  }

  Index abstract(const Index& index, int owner) {
    Kernel& kernel = result_.kernel;
    Index result;
    int64_t interleaved = 1;
    for (const Index::Term& term : index.terms()) {
      const bool is_lane =
          kernel[term.atom].kind == ExprKind::Axis && has_axis(vector_axes_, kernel[term.atom].id);
      if (std::abs(term.coefficient) <= (is_lane ? kShortStride : 1) ||
          (is_lane && term.coefficient == kept_stride_)) {
        result.add_term(term.atom, term.coefficient);
        if (is_lane) interleaved = std::abs(term.coefficient);
      } else {
        result.add_term(
            (shared_parameter(term.atom, term.coefficient) * Expr(kernel, term.atom)).id(), 1);
      }
    }
    // Interleaved stores are recognised by differing in nothing but a small offset.
    const int64_t phase = index.offset() % interleaved;
    if (index.offset() != phase) {
      result.add_term(shared_parameter((int64_t{1} << 40) + owner, index.offset() - phase).id(), 1);
    }
    return result + phase;
  }

  const Kernel& concrete_;
  int64_t kept_stride_;
  AxisSet vector_axes_ = 0;
  SymbolicKernel result_;
  std::map<std::pair<int64_t, int64_t>, Expr> shared_;
};

template <typename... Fields>
void append(CacheKey& key, Fields... fields) {
  (key.push_back(static_cast<int64_t>(fields)), ...);
}

int64_t packed(ExprKind kind, DType dtype, Fn fn, ExprFlag flag) {
  return static_cast<int>(kind) | static_cast<int>(dtype) << 8 | static_cast<int>(fn) << 16 |
         static_cast<int>(flag) << 24;
}

void append_index(CacheKey& key, const Index& index) {
  append(key, index.offset(), index.terms().size());
  for (const Index::Term& term : index.terms()) append(key, term.atom, term.coefficient);
}

}  // namespace

SymbolicKernel make_symbolic(const Kernel& concrete, AxisSet vector_axes, int64_t kept_stride) {
  return Abstractor(concrete, vector_axes, kept_stride).run();
}

void append_structure(const Kernel& kernel, CacheKey& key) {
  key.reserve(key.size() + 10 * (static_cast<size_t>(kernel.size()) + kernel.effects.size()));
  append(key, kernel.size(), kernel.effects.size());
  for (ExprId id = 0; id < kernel.size(); ++id) {
    const ExprNode& node = kernel[id];
    append(key, packed(node.kind, node.dtype, node.fn, node.flag), node.id, node.value.bits(),
           node.bound, node.operands.size());
    key.insert(key.end(), node.operands.begin(), node.operands.end());
    append_index(key, node.index);
    if (node.kind == ExprKind::Axis) append(key, kernel.axis(node.id).limit);
  }
  for (const Effect& effect : kernel.effects) {
    append(key, effect.kind, effect.id, effect.axes, effect.value, effect.ok, effect.dtype,
           effect.overwrites, effect.streams, effect.replaces, effect.combine);
    append_index(key, effect.index);
  }
}

}  // namespace spotweld
