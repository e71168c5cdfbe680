// Takes the place of everything that calls LLVM. A kernel is scheduled as usual, and is then
// evaluated point by point, as the passes left it. So all that comes before machine code is tested.
#include <bit>
#include <cmath>

#include "harness/other_machines.h"
#include "spotweld/cpu/routines/routines.h"
#include "spotweld/cpu/schedule.h"
#include "spotweld/cpu/scheduled_kernel.h"
#include "spotweld/cpu/tiles/schedule.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/printer.h"
#include "spotweld/kernel/symbolic.h"
#include "spotweld/support/error.h"

namespace spotweld::cpu {
namespace {

class Evaluator {
 public:
  Evaluator(const Kernel& kernel, void* const* buffers)
      : kernel_(kernel), buffers_(buffers), known_(kernel.size()), users_(kernel.axis_count()) {
    for (ExprId id = 0; id < kernel.size(); ++id) {
      for (const AxisId axis : members(kernel[id].axes)) users_[axis].push_back(id);
    }
  }

  void run(Failure* failures) {
    struct Write {
      void* address;
      Scalar value;
      std::optional<Fn> combine;
    };
    std::vector<Write> writes;  // They wait, since a kernel may read what it overwrites.
    for (const Effect& effect : kernel_.effects) {
      for_each_point(effect.axes, [&] {
        if (effect.writes()) {
          writes.push_back(
              {address_of(effect.id, effect.dtype, effect.index), value_of(effect.value),
               effect.kind == Effect::Kind::Add && !effect.replaces ? std::optional(effect.combine)
                                                                    : std::nullopt});
        } else if (!value_of(effect.ok).as_bool() && failures[effect.id].failed == 0) {
          failures[effect.id].failed = 1;
          value_of(effect.value).store(&failures[effect.id].element);
        }
      });
    }
    for (auto [address, value, combine] : writes) {
      const DType dtype = value.dtype();
      if (combine)
        value = evaluate(*combine, dtype, std::array{Scalar::load(dtype, address), value});
      value.store(address);
    }
  }

 private:
  template <typename Visit>
  void for_each_point(AxisSet axes, const Visit& visit) {
    for (const AxisId id : members(axes)) {
      const Axis& axis = kernel_.axis(id);
      if (axis.limit != kNoExpr && (kernel_[axis.limit].axes & axes) != 0) continue;
      const int64_t count = axis.limit == kNoExpr ? axis.extent : value_of(axis.limit).as_int();
      // A reduction may bind an axis that a loop outside it is running through too.
      const int64_t outer = point_[id];
      for (int64_t i = 0; i < count; ++i) {
        move(id, i);
        for_each_point(axes & ~axis_set(id), visit);
      }
      return move(id, outer);
    }
    visit();
  }

  void move(AxisId axis, int64_t to) {
    point_[axis] = to;
    for (const ExprId id : users_[axis]) known_[id].reset();
  }

  Scalar value_of(ExprId id) {
    if (!known_[id]) known_[id] = compute(kernel_[id]);
    return *known_[id];
  }

  int64_t value_of(const Index& index) {
    auto sum = static_cast<uint64_t>(index.offset());
    for (const Index::Term& term : index.terms())
      sum += static_cast<uint64_t>(term.coefficient) * value_of(term.atom).as_int();
    return static_cast<int64_t>(sum);
  }

  void* address_of(BufferId buffer, DType dtype, const Index& index) {
    return static_cast<std::byte*>(buffers_[buffer]) + value_of(index) * byte_size(dtype);
  }

  double attend(const ExprNode& node) {
    std::vector<std::pair<double, double>> terms;
    double largest = -HUGE_VAL;
    for_each_point(node.bound, [&] {
      terms.emplace_back(value_of(node.operands[0]).as_double(),
                         value_of(node.operands[1]).as_double());
      largest = std::max(largest, terms.back().first);
    });
    if (node.id == 1 && std::isinf(largest) && largest < 0) largest = 0;
    double weights = 0;
    double total = 0;
    for (const auto& [score, value] : terms) {
      weights += std::exp(score - largest);
      total += std::exp(score - largest) * value;
    }
    return node.id == 1 && weights == 0 ? 0 : total / weights;
  }

  Scalar compute(const ExprNode& node) {
    switch (node.kind) {
      case ExprKind::Constant: return node.value;
      case ExprKind::Axis: return point_[node.id];
      case ExprKind::Affine: return Scalar(value_of(node.index)).to(node.dtype);
      case ExprKind::InRange:
        return static_cast<uint64_t>(value_of(node.index)) <
               static_cast<uint64_t>(value_of(node.operands[0]).as_int());
      case ExprKind::Load:
        if (!node.operands.empty() && !value_of(node.operands[0]).as_bool())
          return Scalar(0).to(node.dtype);
        return Scalar::load(node.dtype, address_of(node.id, node.dtype, node.index));
      case ExprKind::Apply: {
        SmallVector<Scalar, 4> operands;
        for (const ExprId operand : node.operands) operands.push_back(value_of(operand));
        return evaluate(node.fn, node.dtype, operands);
      }
      case ExprKind::Reduce: {
        if (node.flag == ExprFlag::Attention) return Scalar(attend(node)).to(node.dtype);
        const DType wide = is_float(node.dtype) ? DType::F64 : node.dtype;
        Scalar total = identity_of(node.fn, wide);
        for_each_point(node.bound, [&] {
          total = evaluate(node.fn, wide, std::array{total, value_of(node.operands[0]).to(wide)});
        });
        return total.to(node.dtype);
      }
      default: fail(ErrorKind::Internal, "only a schedule should make this expression");
    }
  }

  const Kernel& kernel_;
  void* const* buffers_;
  std::vector<std::optional<Scalar>> known_;
  std::vector<std::vector<ExprId>> users_;  // By axis.
  std::array<int64_t, kMaxAxes> point_{};
};

class Evaluated final : public ScheduledKernel {
 public:
  Evaluated(Kernel kernel, const Machine& machine, const Limits& limits) : kernel_(kernel) {
    const char* objection = nullptr;
    if (const auto tiles = schedule_tiles(kernel, machine, objection)) {
      name_ = tiles->name;
      scheduled_ = make_symbolic(kernel, tiles->vector_axes()).kernel;
    } else {
      const Schedule loops = schedule_kernel(kernel, machine, limits);
      name_ = loops.name;
      scheduled_ = make_symbolic(kernel, loops.vector_axes).kernel;
    }
    append_structure(scheduled_, key_);
  }

  const CacheKey& key() const override { return key_; }
  std::string compile() const override { return ir(); }
  std::shared_ptr<const Code> load(std::string) const override { return std::make_shared<Code>(); }

  /// One point, whose parameter is the kernel's address. Buffers and checks keep the plan's
  /// numbers.
  std::optional<Launch> launch() const override {
    Launch launch{{}, {std::bit_cast<int64_t>(&kernel_)}, {}};
    const auto cover = [](std::vector<int>& numbers, int last) {
      while (std::ssize(numbers) <= last) numbers.push_back(static_cast<int>(numbers.size()));
    };
    for (const ExprId id : live_exprs(kernel_, ExprKind::Load))
      cover(launch.buffers, kernel_[id].id);
    for (const Effect& effect : kernel_.effects)
      cover(effect.writes() ? launch.buffers : launch.checks, effect.id);
    return launch;
  }

  Symbol link(const Code&) override {
    return +[](void* const* buffers, const int64_t* parameters, std::byte*, Failure* failures,
               int64_t, int64_t) {
      Evaluator(*std::bit_cast<const Kernel*>(parameters[0]), buffers).run(failures);
    };
  }

  std::string schedule_name() const override { return std::string(name_); }
  std::string ir() const override { return to_string(scheduled_); }
  std::string source() const override { return ir(); }

 private:
  Kernel kernel_;
  std::string_view name_;
  Kernel scheduled_;
  CacheKey key_;
};

}  // namespace

// The linker finds these before the library's own.

/// This build has only Highway's headers, and its sort is in a library.
std::unique_ptr<Callee> make_sort(const Node&, const Node&) { return nullptr; }

Machine host_machine() { return {"haswell", "+avx2"}; }

std::unique_ptr<ScheduledKernel> make_kernel(Kernel kernel, const Machine& machine,
                                             const Limits& limits) {
  return std::make_unique<Evaluated>(std::move(kernel), machine, limits);
}

}  // namespace spotweld::cpu

testing::AssertionResult spotweld::test::compiles_for_other_machines(const Graph&) {
  return testing::AssertionFailure() << "this build has no LLVM";
}
