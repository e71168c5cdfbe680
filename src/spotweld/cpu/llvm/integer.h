#pragma once
#include "spotweld/cpu/llvm/builder.h"

namespace spotweld::cpu {

/// An i64 of the code being written, with ordinary operators. Division is of natural numbers.
class Int {
 public:
  Int(Builder& b, Reg reg) : b_(&b), reg_(reg) {}
  Int(Builder& b, int64_t value) : b_(&b), reg_(b.i64(value)) {}

  operator Reg() const { return reg_; }
  /// For a list of Variables.
  Reg* variable() { return &reg_; }

  template <typename T>
  Int operator+(T other) const {
    return with(LLVMAdd, other);
  }
  template <typename T>
  Int operator-(T other) const {
    return with(LLVMSub, other);
  }
  template <typename T>
  Int operator*(T other) const {
    return with(LLVMMul, other);
  }
  template <typename T>
  Int operator/(T other) const {
    return with(LLVMUDiv, other);
  }
  template <typename T>
  Int operator%(T other) const {
    return with(LLVMURem, other);
  }

  template <typename T>
  Reg below(T other) const {
    return b_->less(reg_, lift(other));
  }
  template <typename T>
  Reg equals(T other) const {
    return b_->compare(LLVMIntEQ, reg_, lift(other));
  }
  template <typename T>
  Int min(T other) const {
    return {*b_, b_->min(reg_, lift(other))};
  }
  template <typename T>
  Int max(T other) const {
    return unless(below(other), other);
  }
  /// `other` where the condition holds, and else this.
  template <typename T>
  Int unless(Reg condition, T other) const {
    return {*b_, b_->select(condition, lift(other), reg_)};
  }

 private:
  static Reg lift(Int other) { return other.reg_; }
  Reg lift(int64_t other) const { return b_->i64(other); }

  template <typename T>
  Int with(LLVMOpcode operation, T other) const {
    return {*b_, LLVMBuildBinOp(*b_, operation, reg_, lift(other), "")};
  }

  Builder* b_;
  Reg reg_;
};

}  // namespace spotweld::cpu
