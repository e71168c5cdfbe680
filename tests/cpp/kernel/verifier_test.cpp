#include "spotweld/kernel/verifier.h"

#include <gmock/gmock.h>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/support/error.h"

namespace spotweld::test {
namespace {

/// Stores the sum of each row of a matrix. A test breaks it in one way.
class KernelVerifier : public testing::Test {
 protected:
  KernelVerifier() { reset(); }

  void reset() {
    kernel_ = {};
    row_ = kernel_.add_axis(5);
    column_ = kernel_.add_axis(7);
    x_ = kernel_.load(0, DType::F32, kernel_.along(row_) * 7 + kernel_.along(column_));
    total_ = kernel_.reduce(Fn::Add, x_, axis_set(column_));
    kernel_.store(1, axis_set(row_), kernel_.along(row_), total_);
  }

  Effect& store() { return kernel_.effects[0]; }

  /// What the verifier says of the kernel, which is then made whole again.
  std::string fault() {
    std::string message;
    try {
      verify(kernel_);
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::Internal);
      message = error.what();
    }
    reset();
    return message;
  }

  /// The same, once the kernel stores this expression too.
  std::string fault_with(ExprNode node) {
    kernel_.store(2, axis_set(row_) | axis_set(column_), kernel_.along(row_),
                  kernel_.add(std::move(node)));
    return fault();
  }

  Kernel kernel_;
  AxisId row_ = 0;
  AxisId column_ = 0;
  Expr x_;
  Expr total_;
};

using testing::HasSubstr;

TEST_F(KernelVerifier, AcceptsASoundKernel) {
  EXPECT_EQ(fault(), "");
  EXPECT_EQ(fault_with({ExprKind::Apply, DType::F32, {x_.id(), total_.id()}, Fn::Div}), "");
}

TEST_F(KernelVerifier, RejectsBrokenEffects) {
  store().value = kernel_.size();
  EXPECT_THAT(fault(), HasSubstr("effect 0 of a kernel reads no expression of it"));
  store().value = x_.id();
  EXPECT_THAT(fault(), HasSubstr("effect 0 of a kernel is invalid: it reads an axis outside its"));
  store().axes |= axis_set(9);
  EXPECT_THAT(fault(), HasSubstr("names an axis that it lacks"));
  store().id = -1;
  EXPECT_THAT(fault(), HasSubstr("a buffer that does not exist"));
  store().dtype = DType::F64;
  EXPECT_THAT(fault(), HasSubstr("its value is not of its buffer's dtype"));
  store().index = Index::of(total_.id());
  EXPECT_THAT(fault(), HasSubstr("its index has a term that is no i64 or i32"));
  store().kind = Effect::Kind::Check;
  store().ok = total_.id();
  EXPECT_THAT(fault(), HasSubstr("its condition must be bool"));
}

TEST_F(KernelVerifier, RejectsBrokenExpressions) {
  constexpr DType kF32 = DType::F32;
  const ExprId x = x_.id();
  const ExprId position = kernel_.axis(row_).variable;
  const auto sum = [&](ExprFlag flag, DType dtype, AxisId axis) {
    return ExprNode{ExprKind::Reduce, dtype, {x}, Fn::Add, flag, 0, {}, {}, axis_set(axis)};
  };
  const std::vector<std::pair<ExprNode, std::string>> cases{
      {{ExprKind::Constant, kF32}, "its value has another dtype"},
      {{ExprKind::Apply, kF32, {x, x}, Fn::Exp}, "it has the wrong number of operands"},
      {{ExprKind::Apply, kF32, {x, total_.id()}, Fn::Lt}, "its function gives another dtype"},
      {{ExprKind::Apply, kF32, {x, position}, Fn::Sub}, "i64"},
      {{ExprKind::Load, kF32, {x}}, "it needs a buffer, and a bool mask or none"},
      {{ExprKind::Pick, kF32, {x}}, "it needs an i32 and 32 choices"},
      {{ExprKind::Neighbour, kF32, {total_.id()}}, "it needs a load that fetches its element"},
      {sum(ExprFlag::None, DType::F64, column_), "it needs one operand of its dtype"},
      {sum(ExprFlag::Contraction, kF32, column_), "it must sum a product"},
      {sum(ExprFlag::Attention, kF32, column_), "it needs a score and a value of its dtype"},
  };
  for (const auto& [node, message] : cases) {
    EXPECT_THAT(fault_with(node), testing::AllOf(HasSubstr(": expression "), HasSubstr(message)));
  }
}

}  // namespace
}  // namespace spotweld::test
