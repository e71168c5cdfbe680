// Targets that keep composites whole, beside one that declares nothing.
#include <gmock/gmock.h>

#include <cmath>
#include <deque>
#include <random>
#include <set>

#include "harness/harness.h"
#include "spotweld/compiler/region.h"
#include "spotweld/cpu/target.h"
#include "spotweld/ir/parser.h"
#include "spotweld/platform/thread_pool.h"

namespace spotweld::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Generates its kernels as the processor does.
struct PlainTarget : Target {
  Limits limits() const override { return cpu_target().limits(); }
  std::unique_ptr<ScheduledKernel> schedule(Kernel kernel) const override {
    return cpu_target().schedule(std::move(kernel));
  }
};

/// Both norms, written out by hand for float32 matrices with a weight and a bias. Layer norm
/// measures each row, and batch norm each column.
class HandWrittenNorm final : public Callee {
 public:
  HandWrittenNorm(TypedCall call, int& runs) : call_(std::move(call)), runs_(runs) {}

  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& /*threads*/) const override {
    ++runs_;
    const bool is_batch = call_.call.op == "batch_norm";
    const size_t across = is_batch ? 1 : 0;
    const Layout& from = call_.inputs[0].layout;
    const int64_t length = from.sizes[1 - across];
    const auto input = [&](size_t i) { return static_cast<float*>(inputs[i]); };
    for (int64_t line = 0; line < from.sizes[across]; ++line) {
      const auto at = [&](const Layout& layout, int64_t i) {
        return line * layout.strides[across] + i * layout.strides[1 - across];
      };
      const auto count = static_cast<double>(length);
      double mean = 0;
      double squares = 0;
      for (int64_t i = 0; i < length; ++i) mean += input(0)[at(from, i)] / count;
      for (int64_t i = 0; i < length; ++i) squares += std::pow(input(0)[at(from, i)] - mean, 2);
      double variance = squares / count;
      if (is_batch && number(5) == 0) {
        mean = input(3)[line];
        variance = input(4)[line];
      } else if (is_batch) {
        input(3)[line] += static_cast<float>(number(6) * (mean - input(3)[line]));
        input(4)[line] += static_cast<float>(number(6) * (squares / (count - 1) - input(4)[line]));
      }
      for (int64_t i = 0; i < length; ++i) {
        const double y =
            (input(0)[at(from, i)] - mean) / std::sqrt(variance + number(is_batch ? 7 : 4));
        const int64_t column = is_batch ? line : i;
        static_cast<float*>(outputs[0])[at(call_.outputs[0].layout, i)] =
            static_cast<float>(y * input(1)[column] + input(2)[column]);
      }
    }
  }

 private:
  double number(size_t i) const {
    return std::get<Scalar>(call_.call.operands[i].value).as_double();
  }

  TypedCall call_;
  int& runs_;
};

struct NormTarget final : PlainTarget {
  bool provides(std::string_view op) const override {
    return op == "layer_norm" || op == "batch_norm";
  }
  std::unique_ptr<Callee> provide(TypedCall& call) const override {
    offers.push_back(to_string(call));
    const TensorType& x = call.inputs[0];
    const bool suits = x.dtype == kF32 && x.layout.sizes.size() == 2 &&
                       (call.call.op == "batch_norm" || x.layout.strides[1] == 1);
    return suits ? std::make_unique<HandWrittenNorm>(call, runs) : nullptr;
  }

  mutable std::vector<std::string> offers;
  mutable int runs = 0;
};

/// Keeps any op that it is told to, and runs it as a program of its own.
struct AnyOpTarget final : PlainTarget {
  struct Alone final : Callee {
    explicit Alone(const TypedCall& call) {
      const auto count = static_cast<int>(call.inputs.size());
      std::vector<ArgumentSpec> specs;
      for (int i = 0; i < count; ++i)
        specs.emplace_back(TensorSpec{call.inputs[i].dtype, call.inputs[i].layout, i});
      const Graph alone = decompose({count, {call.call}, {{count}}}, specs, {}).graph;
      Graph graph = alone.empty_copy();
      for (NodeId id = 0; id < alone.size(); ++id) graph.add(alone[id]);
      graph.add_result({alone.results()[0].node, call.outputs[0].layout.strides});
      executable.emplace(graph, cpu_target(), Options{.interpret = true});
    }
    void run(std::span<void* const> inputs, std::span<void* const> outputs,
             Threads& threads) const override {
      executable->run({inputs, outputs}, threads);
    }
    std::optional<Executable> executable;
  };

  bool provides(std::string_view op) const override { return ops.contains(op); }
  std::unique_ptr<Callee> provide(TypedCall& call) const override {
    return std::make_unique<Alone>(call);
  }

  std::set<std::string, std::less<>> ops;
};

struct Array {
  Layout layout;
  DType dtype = kF32;
  bool needs_gradient = false;
  std::vector<int64_t> memory = std::vector<int64_t>(static_cast<size_t>(layout.span()));

  void* at(int64_t i) { return reinterpret_cast<std::byte*>(memory.data()) + i * byte_size(dtype); }
  Argument argument() {
    return {true, dtype, memory.data(), layout.sizes, layout.strides, {}, needs_gradient};
  }
};

using Arrays = std::deque<Array>;

Array filled(Layout layout, DType dtype = kF32) {
  static std::minstd_rand random(1);
  Array array{std::move(layout), dtype};
  for (int64_t i = 0; i < array.layout.span(); ++i)
    Scalar(static_cast<double>(random() % 64 + 1) / 16).to(dtype).store(array.at(i));
  return array;
}

struct Outcome {
  Arrays tensors;  ///< The arguments afterwards, the results, and then any gradients.
  Names launches;
};

Arrays launch(const Specialization& plan, const std::vector<Argument>& arguments) {
  static ThreadPool threads(1);
  std::vector<void*> inputs;
  for (const Argument& argument : arguments) inputs.push_back(argument.data);
  Arrays outputs;
  std::vector<void*> addresses;
  for (const OutputSpec& spec : plan.executable.outputs())
    addresses.push_back(outputs.emplace_back(Array{spec.layout, spec.dtype}).memory.data());
  plan.executable.run({inputs, addresses}, threads);
  return outputs;
}

/// With the first output as its own cotangent.
Arrays gradients(const PlannedRecord& planned, Arrays& inputs, Arrays& outputs) {
  std::vector<Argument> arguments;
  for (const auto& [port, is_tracked, is_exclusive] : planned.record.saved) {
    Arrays& side = port.side == autodiff::Port::Side::Output ? outputs : inputs;
    arguments.push_back(side.at(port.index).argument());
    arguments.back().needs_gradient = false;
  }
  arguments.push_back(outputs[0].argument());
  for (const autodiff::Saved& saved : planned.record.saved) {
    if (saved.is_tracked) arguments.push_back({.is_tensor = false});
  }
  return launch(*planned.backward->plan_for(arguments), arguments);
}

/// Leaves what the program wrote in `inputs`, even if it throws.
Outcome run_on(Target& target, const Program& program, Arrays& inputs, const Options& options) {
  std::vector<Argument> arguments;
  for (Array& input : inputs) arguments.push_back(input.argument());
  const auto plan = Region(program, target, options).plan_for(arguments);
  Arrays outputs = launch(*plan, arguments);
  Outcome outcome{inputs, {}};
  for (const Returned& returned : plan->returned) {
    if (returned.from == Returned::From::Output) outcome.tensors.push_back(outputs[returned.index]);
  }
  for (const PlannedRecord& record : plan->records)
    std::ranges::move(gradients(record, inputs, outputs), std::back_inserter(outcome.tensors));
  for (const KernelReport& kernel : plan->executable.report()) {
    std::string& line = outcome.launches.emplace_back(kernel.schedule == "whole" ? "whole" : "");
    for (const std::string& op : kernel.ops) line += (line.empty() ? "" : " ") + op;
  }
  return outcome;
}

/// Gives what `target` launched. Only the plain route is ever interpreted, since the interpreter
/// makes no opaque call.
Names expect_routes_agree(Target& target, const Program& program, const Arrays& inputs,
                          Options options = {}) {
  const bool interprets = std::exchange(options.interpret, false);
  PlainTarget plain;
  Arrays copies = inputs;
  Outcome want = run_on(plain, program, copies,
                        {.keep_float32 = options.keep_float32, .interpret = interprets});
  Outcome got = run_on(target, program, copies = inputs, options);
  EXPECT_THAT(want.launches, testing::Each(testing::Not(testing::StartsWith("whole"))));
  EXPECT_EQ(got.tensors.size(), want.tensors.size());
  for (size_t t = 0; t < std::min(got.tensors.size(), want.tensors.size()); ++t) {
    Array& a = got.tensors[t];
    Array& b = want.tensors[t];
    EXPECT_TRUE(a.dtype == b.dtype && a.layout == b.layout) << "tensor " << t;
    for (int64_t i = 0; i < b.layout.span() && !testing::Test::HasFailure(); ++i) {
      const double value = Scalar::load(b.dtype, b.at(i)).as_double();
      EXPECT_NEAR(Scalar::load(a.dtype, a.at(i)).as_double(), value,
                  (is_half(b.dtype) ? 2e-2 : 1e-4) * (1 + std::abs(value)))
          << "tensor " << t << " at " << i;
    }
  }
  return got.launches;
}

constexpr int64_t kRows = 6;
constexpr int64_t kColumns = 20;

Operand ref(int id) { return {Ref{id}}; }
Operand number(Scalar value) { return {value}; }
Call unary(const char* op, int x) { return {op, {ref(x)}}; }
Call add(int a, int b) { return {"add.Tensor", {ref(a), ref(b), number(1)}}; }

/// The arguments are a matrix, a weight, a bias, a running mean and a running variance.
Arrays norm_inputs(const Layout& x = Layout::contiguous({kRows, kColumns}), DType dtype = kF32) {
  Arrays inputs{filled(x, dtype)};
  for (int i = 0; i < 4; ++i) inputs.push_back(filled(Layout::contiguous({kColumns}), dtype));
  return inputs;
}

Call layer_norm(int x, int64_t width = kColumns) {
  return {"layer_norm",
          {ref(x), {Operand::List{number(width)}}, ref(1), ref(2), number(1e-5), number(true)}};
}

Call batch_norm(int x, bool training = true) {
  return {"batch_norm",
          {ref(x), ref(1), ref(2), ref(3), ref(4), number(training), number(0.25), number(1e-5),
           number(true)}};
}

const Program kBothNorms{
    5,
    {unary("sin", 0), add(5, 0), unary("exp", 0), layer_norm(6), unary("tanh", 8), add(9, 5),
     batch_norm(10), unary("relu", 11), add(12, 7)},
    {{13}}};

TEST(WholeOps, ArriveIntactWhileTheirNeighboursFuse) {
  NormTarget target;
  Names launches = expect_routes_agree(target, kBothNorms, norm_inputs());
  EXPECT_EQ(std::erase(launches, "batch_norm"), 4);  // Each running statistic goes in, and back.
  EXPECT_THAT(launches, ElementsAre("sin add", "whole layer_norm", "sin tanh add",
                                    "whole batch_norm", "exp relu add"));
  EXPECT_THAT(
      target.offers,
      ElementsAre("layer_norm(f32[6, 20], [20], f32[20], f32[20], 1e-05, true) -> f32[6, 20]",
                  "batch_norm(f32[6, 20], f32[20], f32[20], written f32[20], written "
                  "f32[20], true, 0.25, 1e-05, true) -> f32[6, 20]"));
  EXPECT_EQ(target.runs, 2);
}

TEST(WholeOps, ReadArgumentsAndWriteOutputsWithNoCopy) {
  NormTarget target;
  EXPECT_THAT(expect_routes_agree(target, {5, {batch_norm(0, false)}, {{5}}}, norm_inputs()),
              ElementsAre("whole batch_norm"));
  EXPECT_THAT(
      expect_routes_agree(target, {5, {add(0, 1), layer_norm(5)}, {{5}, {6}}}, norm_inputs()),
      ElementsAre("add", "whole layer_norm"));
}

TEST(WholeOps, ShareMemoryAlongAChain) {
  NormTarget target;
  Program chain{5, {layer_norm(0)}, {{25}}};
  for (int x = 5; x < 25; x += 2)
    chain.calls.insert(chain.calls.end(), {unary("neg", x), layer_norm(x + 1)});
  Arrays inputs = norm_inputs();
  EXPECT_EQ(expect_routes_agree(target, chain, inputs).size(), 21);
  std::vector<Argument> arguments;
  for (Array& input : inputs) arguments.push_back(input.argument());
  // Of 20 values, a step touches two, and the output holds one of those.
  EXPECT_EQ(Region(chain, target).plan_for(arguments)->executable.temporary_bytes(),
            kRows * kColumns * byte_size(kF32));
}

TEST(WholeOps, AreChosenByDtypeLayoutAndShape) {
  const Program program{5, {layer_norm(0)}, {{5}}};
  NormTarget target;
  for (const Arrays& inputs : {norm_inputs(Layout::contiguous({kRows, kColumns}), DType::F64),
                               norm_inputs({{kRows, kColumns}, {1, kRows}}),
                               norm_inputs(Layout::contiguous({2, 3, kColumns}))}) {
    EXPECT_THAT(expect_routes_agree(target, program, inputs), ElementsAre("layer_norm"));
  }
  for (const Dims& strides : {Dims{kColumns + 3, 1}, Dims{0, 1}}) {
    EXPECT_THAT(expect_routes_agree(target, program, norm_inputs({{kRows, kColumns}, strides})),
                testing::Contains("whole layer_norm"));
  }
}

TEST(WholeOps, UpdateRunningStatisticsOnceForEachCall) {
  NormTarget target;
  const Program thrice{
      5, {batch_norm(0), batch_norm(0), batch_norm(5, false), add(7, 3)}, {{6}, {8}}};
  expect_routes_agree(target, thrice, norm_inputs({{kRows, kColumns}, {1, kRows}}));
  EXPECT_EQ(target.runs, 3);

  Arrays inputs = norm_inputs();
  for (int64_t row = 0; row < kRows; ++row)
    Scalar(8.0).to(kF32).store(inputs[0].at(row * kColumns));
  Scalar(0.0).to(kF32).store(inputs[3].at(0));
  run_on(target, {5, {batch_norm(0)}, {}}, inputs, {});
  EXPECT_EQ(Scalar::load(kF32, inputs[3].at(0)).as_double(), 0.25 * 8);
}

TEST(WholeOps, HaveTheGradientsOfTheirDecomposition) {
  Arrays inputs = norm_inputs();
  for (size_t i = 0; i < 3; ++i) inputs[i].needs_gradient = true;
  NormTarget target;
  EXPECT_THAT(expect_routes_agree(target, kBothNorms, inputs),
              testing::IsSupersetOf({"whole layer_norm", "whole batch_norm"}));
  EXPECT_EQ(target.runs, 2);
  EXPECT_EQ(run_on(target, kBothNorms, inputs, {}).tensors.size(), 5 + 1 + 3);
}

TEST(WholeOps, RaiseTheSameErrorsAndThenHaveWrittenNothing) {
  NormTarget norms;
  PlainTarget plain;
  AnyOpTarget any;
  any.ops = {"batch_norm", "index_select"};
  Arrays inputs = norm_inputs();
  inputs.push_back(Array{Layout::contiguous({1}), DType::I64, false, {kRows}});
  const Arrays before = inputs;
  const Program bad_shape{6, {layer_norm(0, 7)}, {{6}}};
  const Program bad_index{6, {batch_norm(0), {"index_select", {ref(6), number(0), ref(5)}}}, {{7}}};
  for (Target* target : std::array<Target*, 3>{&plain, &norms, &any}) {
    EXPECT_THAT([&] { run_on(*target, bad_shape, inputs, {}); },
                ThrowsMessage<Error>("layer_norm: the sizes of f32[6, 20] do not end with [7]"));
    EXPECT_THAT([&] { run_on(*target, bad_index, inputs, {}); },
                ThrowsMessage<Error>(testing::StartsWith("index_select: index 6")));
    EXPECT_EQ(inputs[3].memory, before[3].memory);
  }
}

TEST(WholeOps, FollowTheUsersOverride) {
  NormTarget target;
  const Names launches =
      expect_routes_agree(target, kBothNorms, norm_inputs(),
                          {.decompose = {{"batch_norm", true}, {"layer_norm", false}}});
  EXPECT_THAT(launches, testing::Contains(testing::StartsWith("whole")).Times(1));
  EXPECT_THAT(target.offers, ElementsAre(testing::StartsWith("layer_norm")));

  // Where the target has no kernel, the host must run it.
  PlainTarget plain;
  Arrays wide = norm_inputs(Layout::contiguous({kRows, kColumns}), DType::F64);
  for (Target* declines : std::array<Target*, 2>{&plain, &target}) {
    EXPECT_THAT(
        [&] { run_on(*declines, kBothNorms, wide, {.decompose = {{"layer_norm", false}}}); },
        testing::Throws<Error>(testing::Property(&Error::kind, ErrorKind::Unsupported)));
  }
}

TEST(WholeOps, LeaveRandomProgramsAsTheyWere) {
  constexpr int64_t kSide = 5;
  int whole = 0;
  for (unsigned seed = 0; seed < 185 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    Program program{2, {}, {}};
    const auto any = [&] { return static_cast<int>(random() % (2 + program.calls.size())); };
    for (int count = 0; count < 8; ++count) {
      const std::array calls{unary("sin", any()),
                             unary("cos_", any()),
                             unary("t", any()),
                             add(any(), any()),
                             add(any(), any()),
                             Call{"clone", {ref(any()), {}}},
                             Call{"softmax.int", {ref(any()), number(random() % 2), {}}}};
      program.calls.push_back(calls.at(random() % calls.size()));
    }
    program.results = {{any()}, {any()}, {9}};
    AnyOpTarget target;
    for (const char* op : {"sin", "cos_", "t", "add", "clone", "softmax"}) {
      if (random() % 2 == 0) target.ops.emplace(op);
    }
    const DType dtype = seed % 3 == 0 ? DType::F16 : kF32;
    const Arrays inputs{filled({{kSide, kSide}, {1, kSide + 1}}, dtype),
                        filled(Layout::contiguous({kSide, kSide}), dtype)};
    SCOPED_TRACE(seed);
    for (const std::string& line : expect_routes_agree(
             target, program, inputs, {.keep_float32 = seed % 2 == 0, .interpret = true})) {
      whole += line.starts_with("whole") ? 1 : 0;
    }
  }
  EXPECT_GT(whole, 200);
}

TEST(Decomposing, SpellsOutTheCallInAnInternalError) {
  Arrays inputs = norm_inputs({{kRows, kColumns}, {1, 7}});
  const auto is_followed_by_a_graph = [](const std::string& message) {
    return parse_graph(message.substr(message.find("spotweld graph"))).origins() ==
           Names{"sin", "mul"};
  };
  EXPECT_THAT(
      [&] {
        run_on(cpu_target(), {5, {unary("sin", 1), unary("mul.Tensor", 0)}, {{6}}}, inputs, {});
      },
      ThrowsMessage<Error>(testing::AllOf(HasSubstr("mul.Tensor(f32[6, 20] by [1, 7])"),
                                          testing::Truly(is_followed_by_a_graph))));
}

}  // namespace
}  // namespace spotweld::test
