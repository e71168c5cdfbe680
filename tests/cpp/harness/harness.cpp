#include "harness/harness.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>

#include "harness/emulated_gpu.h"
#include "harness/guarded_memory.h"
#include "harness/other_machines.h"
#include "spotweld/cpu/target.h"
#include "spotweld/interpreter/interpreter.h"
#include "spotweld/ir/parser.h"
#include "spotweld/ir/printer.h"
#include "spotweld/passes/pipeline.h"
#include "spotweld/platform/thread_pool.h"

namespace spotweld::test {
namespace {

struct Extent {
  DType dtype = kF32;
  int64_t elements = 0;
};

/// The arguments, then the outputs.
std::vector<Extent> extents_of(const Graph& graph) {
  std::vector<Extent> extents(static_cast<size_t>(graph.argument_count()));
  const auto cover = [&](int buffer, const Node& node, const Dims& strides, int64_t offset) {
    Extent& extent = extents[static_cast<size_t>(buffer)];
    extent = {node.dtype, std::max(extent.elements, offset + span_of(node.sizes, strides))};
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* input = graph[id].as<prim::Input>())
      cover(input->argument, graph[id], input->strides, input->offset);
  }
  for (const Result& result : graph.results()) {
    if (result.argument == Result::kFresh) extents.emplace_back();
    const int buffer =
        result.argument == Result::kFresh ? static_cast<int>(extents.size()) - 1 : result.argument;
    cover(buffer, graph[result.node], result.strides, result.offset);
  }
  return extents;
}

/// Every buffer after a run, or its error.
struct Outcome {
  std::vector<std::vector<Scalar>> buffers;
  std::string error;
};

/// Floats start as small multiples of `unit`.
Outcome run(const Graph& graph, bool flush_at_end,
            const std::function<void(const Memory&)>& execute, double unit = 0.25) {
  std::minstd_rand random(1);
  const std::vector<Extent> extents = extents_of(graph);
  std::vector<GuardedMemory> memory;
  std::vector<void*> addresses;
  for (const auto [dtype, elements] : extents) {
    std::byte* data = memory.emplace_back(elements * byte_size(dtype), flush_at_end).bytes().data();
    addresses.push_back(data);
    for (int64_t i = 0; i < elements; ++i) {
      const int whole = static_cast<int>(random() % 17) - 8;
      const Scalar value = is_float(dtype)        ? Scalar(whole * unit)
                           : dtype == DType::Bool ? Scalar(whole > 0)
                                                  : Scalar(whole);
      value.to(dtype).store(data + i * byte_size(dtype));
    }
  }
  Outcome outcome;
  const auto arguments = static_cast<size_t>(graph.argument_count());
  try {
    execute({std::span(addresses).first(arguments), std::span(addresses).subspan(arguments)});
  } catch (const Error& error) {
    outcome.error = error.what();
  }
  for (size_t i = 0; i < (outcome.error.empty() ? extents.size() : arguments); ++i) {
    const auto [dtype, elements] = extents[i];
    std::vector<Scalar>& values = outcome.buffers.emplace_back();
    for (int64_t at = 0; at < elements; ++at)
      values.push_back(Scalar::load(dtype, memory[i].bytes().data() + at * byte_size(dtype)));
  }
  return outcome;
}

/// Empty if there is none. The tolerance is relative to the buffer's largest finite value.
std::string difference(const Outcome& got, const Outcome& want, double tolerance) {
  if (got.error.empty() != want.error.empty())
    return fmt::format("error '{}', not '{}'", got.error, want.error);
  for (size_t buffer = 0; buffer < want.buffers.size(); ++buffer) {
    double largest = 0;
    for (const Scalar value : want.buffers[buffer]) {
      if (std::isfinite(value.as_double()))
        largest = std::max(largest, std::abs(value.as_double()));
    }
    for (size_t at = 0; at < want.buffers[buffer].size(); ++at) {
      const Scalar a = got.buffers[buffer][at];
      const Scalar b = want.buffers[buffer][at];
      const bool is_close =
          tolerance > 0 && std::abs(a.as_double() - b.as_double()) <= tolerance * largest;
      if (a == b || (is_float(a.dtype()) && is_close) ||
          (std::isnan(a.as_double()) && std::isnan(b.as_double())))
        continue;
      return fmt::format("buffer {} has {} at {}, not {}", buffer, to_string(a), at, to_string(b));
    }
  }
  return "";
}

/// Plainly, or with the work shared out in another way.
Outcome run(const Graph& graph, const Executable& program, bool is_plain) {
  static ThreadPool one(1);
  static ThreadPool several(7);
  return run(graph, is_plain, [&](const Memory& memory) {
#ifdef EMULATOR_LIBRARY
    if (program.device() != kCpu) {
      std::vector<int64_t> bytes;
      for (const auto [dtype, elements] : extents_of(graph))
        bytes.push_back(elements * byte_size(dtype));
      return run_emulated(program, memory, bytes, !is_plain);
    }
#endif
    program.run(memory, is_plain ? one : several);
  });
}

testing::AssertionResult matches(const Graph& graph, std::span<Target* const> on,
                                 double tolerance) {
  if (testing::AssertionResult same = round_trips(graph); !same) return same;
  if (std::getenv("SPOTWELD_CROSS") != nullptr) {
    if (testing::AssertionResult all = compiles_for_other_machines(graph); !all) return all;
  }
  const Outcome want = run(graph, true, [&](const Memory& memory) { interpret(graph, memory); });
  for (Target* target : on) {
    const Executable program(graph, *target, {.synchronize = true});
    const Outcome alone = run(graph, program, true);
    const Outcome shared = run(graph, program, false);
    std::string fault = difference(alone, want, tolerance);
    if (fault.empty()) fault = difference(shared, alone, 0);
    if (fault.empty()) continue;
    testing::AssertionResult failure = testing::AssertionFailure() << fault << "\n"
                                                                   << to_text(graph);
    for (const KernelReport& kernel : program.report())
      failure << "\n" << kernel.schedule << ":\n" << kernel.ir;
    return failure;
  }
  return testing::AssertionSuccess();
}

}  // namespace

const std::vector<Target*>& targets() {
  static const std::vector<Target*> all = [] {
#ifdef EMULATOR_LIBRARY
    if (std::getenv("SPOTWELD_EMULATED") != nullptr)
      return std::vector{&emulated_gpu(Gpu::Small), &emulated_gpu(Gpu::H100)};
#endif
    std::vector<Target*> found{&cpu_target()};
    const cpu::Machine host = cpu::host_machine();
    const int widest = host.vector_bytes;
    static std::vector<std::unique_ptr<Target>> others;
    if (widest > 32) others.push_back(make_cpu_target({"haswell", "+avx2"}));
    if (widest > 16) others.push_back(make_cpu_target({"ivybridge", ""}));
    for (int bytes = 2 * widest; bytes <= 64; bytes *= 2)
      others.push_back(make_cpu_target(host.widened(bytes)));
    for (const auto& other : others) found.push_back(other.get());
    return found;
  }();
  return all;
}

testing::AssertionResult matches_interpreter(const Graph& graph, Target& target, double tolerance) {
  return matches(graph, std::array{&target}, tolerance);
}

testing::AssertionResult matches_interpreter(const Graph& graph, double tolerance) {
  return matches(graph, targets(), tolerance);
}

testing::AssertionResult has_same_bits_on_any_threads(const Graph& graph) {
  const auto compare = [&](const Memory& memory, Target& target) {
    const Executable program(graph, target);
    const auto kernels = plan_kernels(graph, target.limits(), {}).kernels;
    const auto busiest = std::ranges::max_element(kernels, {}, &PlannedKernel::flops);
    const Step& step = program.plan().steps.at(static_cast<size_t>(busiest - kernels.begin()));
    if (const int tasks = std::get<Launch>(step.work).pieces.most_tasks; tasks < 7)
      fail(ErrorKind::Value, "{} has work for only {} threads", step.name, tasks);
    const auto bytes = static_cast<size_t>(program.outputs().at(0).written_bytes);
    const std::string_view output(static_cast<char*>(memory.outputs[0]), bytes);
    std::string alone;
    for (const int count : {1, 2, 3, 7}) {
      std::memset(memory.outputs[0], count, bytes);
      ThreadPool threads(count);
      program.run(memory, threads);
      if (count == 1) alone = output;
      if (output.empty() || output != alone)
        fail(ErrorKind::Value, "{} gives other bits on {} threads", step.name, count);
    }
  };
  const auto on_each_target = [&](const Memory& memory) {
    for (Target* target : targets()) {
      if (target->device() == kCpu) compare(memory, *target);
    }
  };
  const std::string error = run(graph, true, on_each_target, 0.237).error;
  return testing::AssertionResult(error.empty()) << error;
}

testing::AssertionResult round_trips(const Graph& graph) {
  const std::string text = to_text(graph);
  const Graph read = parse_graph(text);
  const auto same_result = [](const Result& a, const Result& b) {
    return a.node == b.node && a.strides == b.strides && a.offset == b.offset &&
           a.argument == b.argument;
  };
  bool same = read.size() == graph.size() && read.argument_count() == graph.argument_count() &&
              read.origins() == graph.origins() &&
              std::ranges::equal(read.results(), graph.results(), same_result);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& a = graph[id];
    if (a.is_marker()) return testing::AssertionResult(to_text(read) == text) << text;
    same = same && a.primitive == read[id].primitive && a.dtype == read[id].dtype &&
           a.sizes == read[id].sizes && a.operands == read[id].operands &&
           a.origin == read[id].origin;
  }
  return testing::AssertionResult(same) << text << "came back as\n" << to_text(read);
}

Names schedules(const Graph& graph, const Options& options) {
  Names names;
  for (const KernelReport& kernel : Executable(graph, cpu_target(), options).report())
    names.push_back(kernel.schedule);
  return names;
}

Value mean(Value x, DimSet dims) {
  const Value total = sum(x, dims);
  const int64_t length = x.count() / total.count();
  return total / length;
}

Value softmax(Value x, DimSet dims) {
  const Value power = exp(x - reduce(Fn::FastMax, x, dims));
  return power * (1 / sum(power, dims));
}

Value normalize(Value x, DimSet dims) {
  const Value centred = x - mean(x, dims);
  return centred * (1 / sqrt(mean(centred * centred, dims) + 1e-5));
}

}  // namespace spotweld::test
