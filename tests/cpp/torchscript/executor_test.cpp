// The executor under a host that is plain C++.
#include "spotweld/torchscript/executor.h"

#include <gmock/gmock.h>

#include "spotweld/cpu/target.h"
#include "spotweld/platform/thread_pool.h"
#include "spotweld/runtime/stats.h"
#include "spotweld/torchscript/text/parser.h"

namespace spotweld::torchscript {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct Vector {
  std::vector<float> data;
  int64_t size = std::ssize(data);
  int64_t stride = 1;
};

Value vector_of(std::vector<float> data) {
  return make_tensor(std::make_shared<Vector>(Vector{std::move(data)}));
}

Vector& contents(const Handle& tensor) { return *static_cast<Vector*>(tensor.get()); }
std::vector<float>& contents(const Value& value) { return contents(value.tensor()->handle).data; }

Argument argument_of(const Handle& tensor) {
  Vector& x = contents(tensor);
  return {true, DType::F32, x.data.data(), {&x.size, 1}, {&x.stride, 1}};
}

/// For programs whose results are new vectors.
class PlainRegion final : public HostRegion {
 public:
  explicit PlainRegion(Program program) : region_(std::move(program), cpu_target()) {}

  std::vector<Value> run(std::span<const Value> values, Observer* /*observer*/) const override {
    std::vector<Argument> arguments;
    std::vector<void*> inputs;
    for (const Value& value : values) {
      arguments.push_back(value.tensor() ? argument_of(value.tensor()->handle)
                                         : Argument{.is_tensor = false, .number = *value.number()});
      inputs.push_back(arguments.back().data);
    }
    const auto plan = region_.plan_for(arguments);
    std::vector<int64_t> numbers(arguments.size());
    for (const int i : plan->numbers) {
      arguments[i].number.store(&numbers[i]);
      inputs[i] = &numbers[i];
    }
    std::vector<Value> outputs;
    std::vector<void*> addresses;
    for (const OutputSpec& output : plan->executable.outputs()) {
      outputs.push_back(vector_of(std::vector<float>(output.layout.span())));
      addresses.push_back(contents(outputs.back()).data());
    }
    ThreadPool threads(1);
    plan->executable.run({inputs, addresses}, threads);
    return outputs;
  }

 private:
  mutable Region region_;
};

/// Writes down the first element of its operand.
class Note final : public HostOp {
 public:
  explicit Note(std::vector<float>& notes) : HostOp({}), notes_(notes) {}

  Value call(std::span<const Value> operands) const override {
    notes_.push_back(contents(operands[0])[0]);
    return {};
  }

  std::variant<Program, std::string> expand(std::span<const Value>,
                                            std::span<const TensorSpec>) const override {
    return "it is no composite";
  }

 private:
  std::vector<float>& notes_;
};

/// Its one object has one attribute.
class PlainHost final : public Host {
 public:
  DispatchState dispatch_state() const override { return {}; }
  bool records_gradients() const override { return false; }
  std::optional<Argument> describe(const Handle& x) const override { return argument_of(x); }
  bool needs_gradient(const Handle&) const override { return false; }
  Value attribute(const Handle&, const std::string&) const override { return deep_copy(field); }
  void set_attribute(const Handle&, const std::string&, const Value& value) const override {
    field = deep_copy(value);
  }
  int64_t identity(const Handle&) const override { return 0; }
  std::optional<Value> convert(const Value&, const Type&) const override { return std::nullopt; }
  std::vector<std::string> overloads(const std::string& name) const override {
    if (name == "test::note") return {"test::note(Tensor x) -> ()"};
    if (name == "aten::mul_")
      return {"aten::mul_.Scalar(Tensor(a!) self, Scalar other) -> Tensor(a!)"};
    if (name != "aten::mul") return {};
    return {"aten::mul.int(int a, int b) -> int",
            "aten::mul.Scalar(Tensor self, Scalar other) -> Tensor"};
  }
  std::unique_ptr<HostOp> link(const Schema*, const Handle&) const override {
    return std::make_unique<Note>(notes);
  }
  std::unique_ptr<HostRegion> compile(Program program, std::vector<int>,
                                      HostRegion::Fallback) const override {
    ++regions;
    return std::make_unique<PlainRegion>(std::move(program));
  }
  void poll() const override { ++polls; }
  void raise(const std::string& type, const std::string& message) const override {
    throw std::logic_error(type + ": " + message);
  }

  mutable Value field;
  mutable std::vector<float> notes;
  mutable int regions = 0;
  mutable int polls = 0;
};

const Switches kEveryOp{.single_ops = true};

TEST(Executor, CanBeInterruptedInShortLoopsThatNest) {
  const PlainHost host;
  const Executor executor(parse_graph(R"(
    graph(%n : int, %true : bool):
      = prim::Loop(%n, %true)
        block0(%i : int):
          = prim::Loop(%n, %true)
            block0(%j : int):
              -> (%true)
          -> (%true)
      return ())"),
                          host, kEveryOp);
  executor.run({int64_t{100}, true}, nullptr);
  EXPECT_GE(host.polls, 30);
}

TEST(Executor, FusesAcrossBranchesAndShortLoops) {
  const PlainHost host;
  const Executor executor(parse_graph(R"(
    graph(%x : Tensor, %n : int, %flag : bool):
      %true : bool = prim::Constant[value=1]()
      %two : int = prim::Constant[value=2]()
      %y : Tensor = prim::Loop(%n, %true, %x)
        block0(%i : int, %a : Tensor):
          %b : Tensor = aten::mul(%a, %two)
          -> (%true, %b)
      %z : Tensor = prim::If(%flag)
        block0():
          %k : int = aten::mul(%n, %n)
          %c : Tensor = aten::mul(%y, %k)
          -> (%c)
        block1():
          -> (%y)
      return (%z))"),
                          host, kEveryOp);
  const auto check = [&](std::vector<float> x, int64_t n, bool flag, float last, int launches) {
    const int64_t before = stats().launched;
    EXPECT_EQ(contents(executor.run({vector_of(std::move(x)), n, flag})[0]).back(), last);
    EXPECT_EQ(stats().launched - before, launches);
  };
  check({1, 2}, 3, true, 2 * 8 * 9, 1);
  check({1, 2, 3}, 3, true, 3 * 8 * 9, 1);
  EXPECT_EQ(host.regions, 1) << "new sizes reuse the schedule";
  check({1, 2}, 3, false, 2 * 8, 1);
  check({1}, 20, false, 1 << 20, 20);
  check({1}, 30, false, 1 << 30, 30);
  EXPECT_EQ(host.regions, 3) << "all the steps of a long loop share one";
}

TEST(Executor, EffectsHappenOnceAndBeforeAnException) {
  const PlainHost host;
  host.field = make_list({});
  const Executor executor(parse_graph(R"(
    graph(%self : Module, %x : Tensor):
      %two : int = prim::Constant[value=2]()
      %text : str = prim::Constant[value="stop"]()
      %a : Tensor = aten::mul_(%x, %two)
       = test::note(%x)
      %b : Tensor = aten::mul_(%a, %two)
      %list : int[] = prim::GetAttr[name="list"](%self)
      %same : int[] = aten::append(%list, %two)
       = prim::RaiseException(%text) # m.py:4:0
       = test::note(%x)
      return ())"),
                          host, kEveryOp);
  const Value x = vector_of({1});
  for (int call = 0; call < 2; ++call) {
    EXPECT_THAT([&] { executor.run({Handle(std::make_shared<int>()), x}); },
                ThrowsMessage<std::logic_error>("builtins.Exception: stop\n  at m.py:4"));
  }
  EXPECT_THAT(host.notes, ElementsAre(2, 8));
  EXPECT_THAT(contents(x), ElementsAre(16));
  EXPECT_EQ(host.field.container()->items.size(), 2);
}

TEST(Executor, AGraphThatLiesAboutItsTypesGetsAnError) {
  const PlainHost host;
  for (const char* node :
       {"= prim::If(%x) block0(): -> () block1(): -> ()",
        "= prim::Loop(%x, %x) block0(%i : int): -> (%x)", "%a : int = prim::ListUnpack(%x)",
        "= prim::RaiseException(%x)", "%a : int = prim::GetAttr[name=\"a\"](%x)"}) {
    const Executor executor(parse_graph(fmt::format("graph(%x : float): {} return ()", node)), host,
                            {});
    EXPECT_THAT([&] { executor.run({0.5}); }, ThrowsMessage<Error>(HasSubstr("but got a float")));
  }
}

}  // namespace
}  // namespace spotweld::torchscript
