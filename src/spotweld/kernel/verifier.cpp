#include "spotweld/kernel/verifier.h"

#include <algorithm>

#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/printer.h"
#include "spotweld/support/error.h"

namespace spotweld {
namespace {

class KernelVerifier {
 public:
  explicit KernelVerifier(const Kernel& kernel) : kernel_(kernel) {}

  void run() {
    // Before anything follows them.
    for (number_ = 0; number_ < std::ssize(kernel_.effects); ++number_) {
      kernel_.effects[number_].for_each_input([&](ExprId input) {
        if (input < 0 || input >= kernel_.size())
          fail(ErrorKind::Internal, "effect {} of a kernel reads no expression of it", number_);
      });
      if (!exist(kernel_.effects[number_].axes))
        fail(ErrorKind::Internal, "effect {} of a kernel names an axis that it lacks", number_);
    }
    for (ExprId id = 0; id < kernel_.size(); ++id) {
      if (!exist(kernel_[id].bound))
        fail(ErrorKind::Internal, "expression {} binds an axis that the kernel lacks", id);
    }
    subject_ = "expression";
    for (const ExprId id : live_exprs(kernel_)) {
      number_ = id;
      check(kernel_[id]);
    }
    subject_ = "effect";
    for (number_ = 0; number_ < std::ssize(kernel_.effects); ++number_)
      check(kernel_.effects[number_]);
  }

 private:
  void check(const ExprNode& node) const {
    node.for_each_input([&](ExprId input) { expect(input < number_, "an input comes after it"); });
    check(node.index);
    const size_t count = node.operands.size();
    const auto dtype_of = [&](size_t i) { return kernel_[node.operands[i]].dtype; };
    switch (node.kind) {
      case ExprKind::Constant:
        return expect(count == 0 && node.value.dtype() == node.dtype,
                      "its value has another dtype");
      case ExprKind::Parameter: return expect(count == 0 && node.id >= 0, "it names no parameter");
      case ExprKind::Axis:
        return expect(node.id < kernel_.axis_count() && kernel_.axis(node.id).variable == number_,
                      "it is not the variable of its axis");
      case ExprKind::Affine:
        return expect(count == 0 && node.dtype == DType::I64, "it must be i64");
      case ExprKind::Apply: return check_function(node);
      case ExprKind::Library:
        return expect(count > 2 && dtype_of(0) == DType::Bool && dtype_of(1) == node.dtype,
                      "it needs a condition, a value of its own dtype, and operands");
      case ExprKind::Pick:
        return expect(count == 33 && dtype_of(0) == DType::I32, "it needs an i32 and 32 choices");
      case ExprKind::InRange:
        return expect(count == 1 && node.dtype == DType::Bool && !is_float(dtype_of(0)),
                      "it must be bool, and have one integer bound");
      case ExprKind::Load:
        return expect(node.id >= 0 && (count == 0 || (count == 1 && dtype_of(0) == DType::Bool)),
                      "it needs a buffer, and a bool mask or none");
      case ExprKind::Neighbour:
        return expect(count == 1 && kernel_[node.operands[0]].kind == ExprKind::Load &&
                          node.id < kernel_[node.operands[0]].value.as_int(),
                      "it needs a load that fetches its element");
      case ExprKind::Reduce:
        if (node.flag == ExprFlag::Attention) {
          return expect(count == 3 && dtype_of(0) == node.dtype && dtype_of(1) == node.dtype,
                        "it needs a score and a value of its dtype, and a count");
        }
        if (node.flag == ExprFlag::Quantized) {
          return expect(count == 2 && dtype_of(0) == DType::I32 && dtype_of(1) == DType::I32,
                        "it needs two words");
        }
        expect(node.flag != ExprFlag::Contraction ||
                   (count == 1 && kernel_[node.operands[0]].fn == Fn::Mul),
               "it must sum a product");
        if (count == 2) {
          return expect(dtype_of(0) == node.dtype && dtype_of(1) == node.dtype &&
                            (kernel_[node.operands[1]].axes & node.bound) == 0,
                        "it needs terms and a first total of its dtype");
        }
        [[fallthrough]];
      case ExprKind::Stage:
        return expect(count == 1 && dtype_of(0) == node.dtype, "it needs one operand of its dtype");
    }
  }

  void check_function(const ExprNode& node) const {
    expect(std::ssize(node.operands) == info(node.fn).arity, "it has the wrong number of operands");
    if (node.fn == Fn::Cast || node.fn == Fn::Bitcast) return;
    SmallVector<DType, 4> dtypes;
    for (const ExprId operand : node.operands) dtypes.push_back(kernel_[operand].dtype);
    bool is_right = false;
    try {
      is_right = result_dtype(node.fn, dtypes) == node.dtype;
    } catch (const Error& error) {
      expect(false, error.what());
    }
    expect(is_right, "its function gives another dtype");
  }

  void check(const Effect& effect) const {
    check(effect.index);
    expect(effect.id >= 0, "it names a buffer that does not exist");
    if (effect.kind == Effect::Kind::Prefetch) return;
    effect.for_each_input([&](ExprId input) {
      expect(is_subset(kernel_[input].axes, effect.axes), "it reads an axis outside its loops");
    });
    if (effect.writes()) {
      expect(kernel_[effect.value].dtype == effect.dtype, "its value is not of its buffer's dtype");
    } else {
      expect(effect.ok != kNoExpr && kernel_[effect.ok].dtype == DType::Bool,
             "its condition must be bool");
    }
  }

  void check(const Index& index) const {
    for (const Index::Term& term : index.terms()) {
      const DType dtype = kernel_[term.atom].dtype;
      expect(dtype == DType::I64 || dtype == DType::I32,
             "its index has a term that is no i64 or i32");
    }
  }

  bool exist(AxisSet axes) const {
    return kernel_.axis_count() == kMaxAxes || axes >> kernel_.axis_count() == 0;
  }

  void expect(bool holds, const char* fault) const {
    if (holds) return;
    fail(ErrorKind::Internal, "{} {} of a kernel is invalid: {}\n{}", subject_, number_, fault,
         to_string(kernel_));
  }

  const Kernel& kernel_;
  const char* subject_ = "effect";
  int number_ = 0;
};

}  // namespace

void verify(const Kernel& kernel) { KernelVerifier(kernel).run(); }

}  // namespace spotweld
