#pragma once
#include <llvm-c/Core.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "spotweld/cpu/llvm/handles.h"
#include "spotweld/cpu/machine.h"
#include "spotweld/support/scalar.h"

namespace spotweld::cpu {

using Reg = LLVMValueRef;
using Type = LLVMTypeRef;

/// Variables that a loop or a branch may assign. They become phi nodes, so no IR pass is needed.
using Variables = std::vector<Reg*>;

/// One LLVM module, and structured ways to write the body of a function.
class Builder {
 public:
  /// The function returns nothing. It has a pointer for each 'p', an i64 for each 'i', and an i32
  /// for each 'w'.
  Builder(const Machine& machine, const std::string& name, std::string_view signature);
  /// A module with no function yet.
  explicit Builder(const Machine& machine);
  /// Starts to write another function. A null `result` is void.
  Reg begin_function(const std::string& name, std::string_view signature, Type result = nullptr);

  const Machine& machine() const { return machine_; }
  LLVMModuleRef module() const { return module_.get(); }
  Reg argument(unsigned number) const { return LLVMGetParam(function_, number); }
  /// For the instructions that have no shorthand here.
  operator LLVMBuilderRef() const { return builder_.get(); }

  Type integer(int bits) const;
  Type pointer() const;
  /// In registers a bool is one bit, and a 16-bit float is the float32 of the same value.
  Type register_type(DType dtype) const;
  Type memory_type(DType dtype) const;
  /// `element`, or a vector of it if `like` is a vector.
  static Type shaped(Type element, Reg like);
  static int lanes_of(Reg value);

  Reg i64(int64_t value) const;
  Reg constant(Scalar value) const;
  /// An integer constant of the same type and shape as `like`.
  Reg int_like(Reg like, int64_t value);
  /// first, first + step, ...
  static Reg ramp(Type element, int lanes, int64_t first, int64_t step);

  Reg add(Reg a, Reg b) { return LLVMBuildAdd(*this, a, b, ""); }
  Reg sub(Reg a, Reg b) { return LLVMBuildSub(*this, a, b, ""); }
  Reg mul(Reg a, Reg b) { return LLVMBuildMul(*this, a, b, ""); }
  Reg bit_and(Reg a, Reg b) { return LLVMBuildAnd(*this, a, b, ""); }
  Reg compare(LLVMIntPredicate test, Reg a, Reg b) { return LLVMBuildICmp(*this, test, a, b, ""); }
  Reg less(Reg a, Reg b) { return compare(LLVMIntSLT, a, b); }
  Reg select(Reg condition, Reg a, Reg b) { return LLVMBuildSelect(*this, condition, a, b, ""); }
  Reg min(Reg a, Reg b) { return select(less(a, b), a, b); }
  Reg bitcast(Reg value, Type element) {
    return LLVMBuildBitCast(*this, value, shaped(element, value), "");
  }
  Reg resize(Reg value, Type element, bool is_signed = true);

  Reg splat(Reg scalar, int lanes);
  /// Lanes of `a`, then of `b`, by number; -1 for any value.
  Reg shuffle(Reg a, Reg b, const std::vector<int>& picks);
  /// The first lanes of a vector, or all of them over again.
  Reg with_lanes(Reg vector, int lanes);
  /// A mask whose first `count` lanes are on. The count fits an i32, and may be negative.
  Reg first_lanes(Reg count, int lanes);
  /// The lanes of a vector of bools as the bits of one integer.
  Reg bits_of(Reg mask);
  Reg any(Reg mask);

  Reg offset(Type element, Reg base, Reg index) {
    return LLVMBuildGEP2(*this, element, base, &index, 1, "");
  }
  Reg load(Type type, Reg address);
  Reg store(Reg value, Reg address);
  /// Into the second-level cache, which can wait for more lines than the first, unless `is_near`.
  void prefetch(Reg address, bool is_near = false);
  Reg stack_slot(Type type);
  /// A copy of a vector in memory, from which `lane_of` reads a lane that a loop counts.
  Reg spill(Reg vector);
  Reg lane_of(Reg spilled, Reg lane);

  Reg intrinsic(std::string_view name, std::vector<Type> overloads, std::vector<Reg> arguments);
  /// Calls a function, or a pointer to one. A null `result` is void.
  Reg call(Reg function, std::vector<Reg> arguments, Type result = nullptr);

  /// Gives the first counter value that failed `goes_on`.
  Reg loop(Reg first, int64_t step, const Variables& variables,
           const std::function<Reg(Reg)>& goes_on, const std::function<void(Reg)>& body);
  Reg loop(Reg first, Reg end, int64_t step, const Variables& variables,
           const std::function<void(Reg)>& body);
  /// A loop from 0 that is tested at its end, so it takes one jump a turn. The count is positive.
  void repeat(Reg count, const Variables& variables, const std::function<void(Reg)>& body);
  enum class Odds : uint8_t { Long, Even };
  /// At long odds, `unlikely` is laid out away from the hot path.
  void branch(Reg is_unlikely, const Variables& variables, const std::function<void()>& unlikely,
              const std::function<void()>& otherwise = {}, Odds odds = Odds::Long);

  LLVMBasicBlockRef block() const { return LLVMGetInsertBlock(*this); }
  /// Emits at the end of an earlier block, to keep invariant work out of the loops after it.
  Reg at_end_of(LLVMBasicBlockRef earlier, const std::function<Reg()>& emit);

 private:
  LLVMBasicBlockRef new_block();
  Reg phi(Reg value, LLVMBasicBlockRef from);

  const Machine& machine_;
  Owned<LLVMContextRef> context_;
  Owned<LLVMModuleRef> module_;
  Owned<LLVMBuilderRef> builder_;
  Reg function_ = nullptr;
};

}  // namespace spotweld::cpu
