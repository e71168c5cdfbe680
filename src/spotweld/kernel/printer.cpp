#include "spotweld/kernel/printer.h"

#include <fmt/core.h>

#include "spotweld/kernel/analysis.h"

namespace spotweld {
namespace {

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel) {}

  std::string line(ExprId id) const {
    const ExprNode& node = kernel_[id];
    if (node.kind == ExprKind::Constant) return "";
    if (node.kind != ExprKind::Axis) {
      return fmt::format("{} = {} {}\n", name(id), name_of(node.dtype), definition(node));
    }
    const Axis& axis = kernel_.axis(node.id);
    const std::string bound = axis.limit == kNoExpr ? "" : name(axis.limit) + " <= ";
    return fmt::format("axis {} < {}{}\n", name(id), bound, axis.extent);
  }

  std::string line(const Effect& effect) const {
    const std::string place = fmt::format("buffer{}[{}]", effect.id, sum(effect.index));
    std::string action = fmt::format("{} = {}", place, name(effect.value));
    if (effect.kind == Effect::Kind::Add)
      action = place + (effect.replaces ? " := " : " += ") + name(effect.value);
    if (effect.combine != Fn::Add)
      action = fmt::format("{} {}= {}", place, info(effect.combine).name, name(effect.value));
    if (effect.kind == Effect::Kind::Prefetch) action = "prefetch " + place;
    if (effect.kind == Effect::Kind::Check) {
      action = fmt::format("check {} of {}", name(effect.ok), name(effect.value));
    }
    return fmt::format("for ({}) {}\n", list(effect.axes), action);
  }

 private:
  std::string name(ExprId id) const {
    const ExprNode& node = kernel_[id];
    if (node.kind == ExprKind::Constant) return to_string(node.value);
    return node.kind == ExprKind::Axis ? fmt::format("i{}", node.id) : fmt::format("%{}", id);
  }

  std::string list(std::span<const ExprId> ids) const {
    std::string text;
    for (const ExprId id : ids) text += (text.empty() ? "" : ", ") + name(id);
    return text;
  }

  std::string list(AxisSet axes) const {
    std::string text;
    for (const AxisId axis : members(axes))
      text += fmt::format("{}i{}", text.empty() ? "" : ", ", axis);
    return text;
  }

  std::string sum(const Index& index) const {
    std::string text =
        index.offset() != 0 || index.is_constant() ? std::to_string(index.offset()) : "";
    for (const Index::Term& term : index.terms()) {
      if (!text.empty()) text += " + ";
      if (term.coefficient != 1) text += fmt::format("{} * ", term.coefficient);
      text += name(term.atom);
    }
    return text;
  }

  std::string definition(const ExprNode& node) const {
    const std::string operands = list(node.operands);
    const std::string_view fn = info(node.fn).name;
    switch (node.kind) {
      case ExprKind::Parameter: return fmt::format("parameter{}", node.id);
      case ExprKind::Affine: return sum(node.index);
      case ExprKind::Library: return fmt::format("library {}({})", fn, operands);
      case ExprKind::InRange: return fmt::format("0 <= {} < {}", sum(node.index), operands);
      case ExprKind::Load:
        if (node.value.as_int() > 1)
          return fmt::format("buffer{}[{}], {} at once", node.id, sum(node.index),
                             node.value.as_int());
        return fmt::format("buffer{}[{}]{}{}", node.id, sum(node.index),
                           operands.empty() ? "" : " if ", operands);
      case ExprKind::Neighbour: return fmt::format("neighbour {} of {}", node.id, operands);
      case ExprKind::Reduce:
        return fmt::format("{} of {} over ({})",
                           node.flag == ExprFlag::Attention     ? "attention"
                           : node.flag == ExprFlag::Quantized   ? "quantized product"
                           : node.flag == ExprFlag::Contraction ? "contract"
                                                                : fmt::format("reduce {}", fn),
                           operands, list(node.bound));
      case ExprKind::Stage:
        return fmt::format("stage {} over ({}) at local[{}]", operands, list(node.bound),
                           sum(node.index));
      default: return fmt::format("{}({})", fn, operands);
    }
  }

  const Kernel& kernel_;
};

}  // namespace

std::string to_string(const Kernel& kernel) {
  const Printer printer(kernel);
  std::string text;
  for (const ExprId id : live_exprs(kernel)) text += printer.line(id);
  for (const Effect& effect : kernel.effects) text += printer.line(effect);
  return text;
}

}  // namespace spotweld
