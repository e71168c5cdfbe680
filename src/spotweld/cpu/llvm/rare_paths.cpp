#include "spotweld/cpu/llvm/rare_paths.h"

#include <algorithm>
#include <vector>

#include "spotweld/cpu/llvm/functions.h"
#include "spotweld/math/rare_paths.h"

namespace spotweld::cpu {
namespace {

/// Every expression of `formulas`, whose parameters are `state`.
std::vector<Reg> emit_formulas(Builder& b, const Kernel& formulas, std::span<const Reg> state) {
  const int lanes = Builder::lanes_of(state[0]);
  std::vector<Reg> values;
  for (ExprId id = 0; id < formulas.size(); ++id) {
    const ExprNode& node = formulas[id];
    if (node.kind == ExprKind::Parameter) {
      values.push_back(state[node.id]);
    } else if (node.kind == ExprKind::Constant) {
      values.push_back(lanes == 0 ? b.constant(node.value)
                                  : b.splat(b.constant(node.value), lanes));
    } else {
      ensure(node.kind == ExprKind::Apply, "a rare path is plain arithmetic");
      std::vector<Reg> operands;
      for (const ExprId operand : node.operands) operands.push_back(values[operand]);
      values.push_back(
          emit_function(b, node.fn, formulas[node.operands.back()].dtype, node.dtype, operands));
    }
  }
  return values;
}

/// A long formula is a function of its own, so that a module compiles it once for all its uses.
Reg call_formula(Builder& b, const std::string& name, Expr formula, std::vector<Reg> state) {
  std::vector<Type> types(state.size(), LLVMTypeOf(state[0]));
  const auto count = static_cast<unsigned>(state.size());
  Type type = LLVMFunctionType(types[0], types.data(), count, 0);
  Reg function = LLVMGetNamedFunction(b.module(), name.c_str());
  if (function == nullptr) {
    LLVMBasicBlockRef here = b.block();
    function = LLVMAddFunction(b.module(), name.c_str(), type);
    LLVMSetLinkage(function, LLVMPrivateLinkage);
    // The caller's attributes decide in which registers vectors are passed.
    const auto whole = static_cast<LLVMAttributeIndex>(LLVMAttributeFunctionIndex);
    Reg caller = LLVMGetBasicBlockParent(here);
    std::vector<LLVMAttributeRef> attributes(LLVMGetAttributeCountAtIndex(caller, whole));
    LLVMGetAttributesAtIndex(caller, whole, attributes.data());
    for (LLVMAttributeRef each : attributes) LLVMAddAttributeAtIndex(function, whole, each);

    LLVMPositionBuilderAtEnd(
        b, LLVMAppendBasicBlockInContext(LLVMGetModuleContext(b.module()), function, ""));
    std::vector<Reg> parameters(count);
    LLVMGetParams(function, parameters.data());
    LLVMBuildRet(b, emit_formulas(b, formula.kernel(), parameters)[formula.id()]);
    LLVMPositionBuilderAtEnd(b, here);
  }
  return LLVMBuildCall2(b, type, function, state.data(), count, "");
}

Reg iterate(Builder& b, const math::RarePath& path, Reg where, std::vector<Reg> state) {
  Reg goes_on = LLVMConstAllOnes(b.integer(1));
  Variables variables{&goes_on};
  for (Reg& each : state) variables.push_back(&each);
  b.loop(
      b.i64(0), 1, variables, [&](Reg /*step*/) { return goes_on; },
      [&](Reg /*step*/) {
        const std::vector<Reg> values = emit_formulas(b, path.next[0].kernel(), state);
        std::ranges::transform(path.next, state.begin(), [&](Expr x) { return values[x.id()]; });
        goes_on = b.any(b.bit_and(where, values[path.goes_on->id()]));
      });
  return state[0];
}

/// No vector unit divides integers. The lanes that are not wanted divide by 1, which cannot trap.
Reg divide_integers(Builder& b, Reg where, Reg dividend, Reg divisor) {
  return LLVMBuildSDiv(b, dividend, b.select(where, divisor, b.int_like(divisor, 1)), "");
}

}  // namespace

Reg emit_rare_path(Builder& b, Fn fn, DType dtype, std::span<const Reg> operands) {
  Reg where = operands[0];
  const std::vector<Reg> state(operands.begin() + 1, operands.end());
  const auto emit = [&] {
    if (fn == Fn::Div) return divide_integers(b, where, state[1], state[2]);
    Kernel formulas;
    std::vector<Expr> parameters;
    for (int i = 0; i < std::ssize(state); ++i) parameters.push_back(formulas.parameter(i, dtype));
    const math::RarePath path = math::rare_path(fn, parameters);
    if (path.goes_on) return iterate(b, path, where, state);
    const std::string name =
        fmt::format("rare_{}_{}x{}", info(fn).name, name_of(dtype), Builder::lanes_of(where));
    return call_formula(b, name, path.next[0], state);
  };
  Reg result = state[0];
  b.branch(b.any(where), {&result}, [&] { result = b.select(where, emit(), result); });
  return result;
}

}  // namespace spotweld::cpu
