#include "spotweld/compiler/region.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "spotweld/compiler/backward_regions.h"
#include "spotweld/compiler/kernel_cache.h"
#include "spotweld/compiler/signature.h"
#include "spotweld/ir/printer.h"
#include "spotweld/kernel/target.h"
#include "spotweld/passes/constants.h"
#include "spotweld/passes/in_place.h"
#include "spotweld/passes/pipeline.h"
#include "spotweld/passes/saved_layouts.h"
#include "spotweld/platform/dump.h"
#include "spotweld/platform/fork.h"
#include "spotweld/runtime/stats.h"
#include "spotweld/support/lru_cache.h"

namespace spotweld {
namespace {

constexpr size_t kPlansWhileGrowing = 32;

/// A short program has small plans, and may be the body of a loop whose sizes change at each step.
size_t plans_to_keep(size_t calls) {
  constexpr size_t kLeastPlans = 256;
  constexpr size_t kMostPlans = 2048;
  constexpr size_t kPlannedCalls = 16384;
  return std::clamp(kPlannedCalls / std::max<size_t>(calls, 1), kLeastPlans, kMostPlans);
}

std::vector<ArgumentSpec> specs_of(std::span<const Argument> arguments,
                                   const std::vector<Overlap>& overlaps,
                                   const std::vector<int>& donated) {
  std::vector<ArgumentSpec> specs;
  for (const Argument& argument : arguments) {
    if (!argument.is_tensor) {
      specs.emplace_back(argument.number);
      continue;
    }
    const auto number = static_cast<int>(specs.size());
    specs.emplace_back(TensorSpec{argument.dtype, argument.layout(), number,
                                  argument.needs_gradient, std::ranges::count(donated, number) > 0,
                                  argument.device, argument.form, argument.misalignment});
  }
  for (const Overlap& overlap : overlaps) {
    auto& spec = std::get<TensorSpec>(specs[static_cast<size_t>(overlap.argument)]);
    const DType dtype = arguments[static_cast<size_t>(overlap.base)].dtype;
    if (spec.dtype != dtype || overlap.bytes % byte_size(dtype) != 0) {
      fail(ErrorKind::Unsupported, "arguments {} and {} read the same memory as different elements",
           overlap.base, overlap.argument);
    }
    spec.base = overlap.base;
    spec.layout.offset = overlap.bytes / byte_size(dtype);
  }
  return specs;
}

/// The arguments that an accelerator takes from the CPU. Throws if another one is elsewhere.
std::vector<int> host_scalars_of(std::span<const Argument> arguments, DeviceId device) {
  std::vector<int> scalars;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const Argument& argument = arguments[i];
    if (!argument.is_tensor || argument.device == device) continue;
    if (argument.device != kCpu || !argument.sizes.empty())
      fail(ErrorKind::Unsupported, "an argument is not on the device that runs the kernels");
    scalars.push_back(i);
  }
  return scalars;
}

/// An argument that the program writes to, or hands back, is not dead after all.
std::vector<Donation> donations_of(const std::vector<int>& donated,
                                   const std::vector<ArgumentSpec>& specs,
                                   const Decomposed& decomposed) {
  std::vector<Donation> donations;
  for (const int argument : donated) {
    const auto* tensor = std::get_if<TensorSpec>(&specs.at(static_cast<size_t>(argument)));
    const bool is_returned =
        std::ranges::any_of(decomposed.returned, [&](const Returned& returned) {
          return returned.from == Returned::From::Argument && returned.index == argument;
        });
    if (tensor == nullptr || is_returned || std::ranges::count(decomposed.written, argument) > 0)
      continue;
    donations.push_back({argument, tensor->dtype, tensor->layout});
  }
  return donations;
}

bool has_contraction(const Graph& graph) {
  return std::ranges::any_of(std::views::iota(0, graph.size()),
                             [&](NodeId id) { return graph[id].is<prim::Contract>(); });
}

}  // namespace

struct Region::State {
  std::function<Decomposed(std::span<const ArgumentSpec>, Circumstances&)> lower;
  Target& target;
  Options options;
  std::vector<int> donated;
  bool may_write_to_overlaps;
  Signatures signatures;
  LruCache<const Decision> decisions;
  std::vector<int> constants = {};  // In order. Empty unless they are to be frozen.

  /// The graph to run for one signature, and what goes with it.
  struct Forward {
    Decomposed decomposed;
    std::vector<Donation> donations;
    std::vector<PlannedRecord> records;
    FrozenValues frozen;
  };

  /// A buffer that the program writes to is not frozen.
  FrozenValues freeze(Decomposed& decomposed, std::span<const ArgumentSpec> specs) const {
    if (constants.empty() || !decomposed.offers.empty()) return {};
    const auto base_of = [&](int argument) { return std::get<TensorSpec>(specs[argument]).base; };
    std::vector<int> unwritten = constants;
    std::erase_if(unwritten, [&](int argument) {
      return !std::holds_alternative<TensorSpec>(specs[argument]) ||
             std::ranges::count(decomposed.written, base_of(argument), base_of) > 0;
    });
    static std::atomic<int64_t> count;
    const int first = static_cast<int>(specs.size()) + (decomposed.seed_count > 0 ? 1 : 0);
    FrozenGraph frozen = hoist_constants(decomposed.graph, unwritten, first,
                                         target.packing_limits(), options.quantized_bits);
    decomposed.graph = std::move(frozen.graph);
    return {++count, &target, std::move(frozen.constants)};
  }

  Forward forward_for(std::span<const Argument> arguments, const std::vector<Overlap>& overlaps,
                      const std::vector<int>& host_scalars, Circumstances& circumstances) const {
    const auto is_host_scalar = [&](int i) { return std::ranges::count(host_scalars, i) > 0; };
    std::vector<int> dead = donated;
    std::erase_if(dead, is_host_scalar);
    const std::vector<ArgumentSpec> specs = specs_of(arguments, overlaps, dead);
    PassDump dump;
    Decomposed decomposed = lower(specs, circumstances);
    dump.after("decompose", [&] { return to_text(decomposed.graph); });
    if (std::ranges::any_of(decomposed.written, is_host_scalar))
      fail(ErrorKind::Unsupported, "an accelerator's kernel would write to a tensor on the CPU");
    std::vector<Donation> donations = donations_of(dead, specs, decomposed);
    std::vector<PlannedRecord> records;
    const bool is_recorded = std::ranges::any_of(arguments, &Argument::needs_gradient);
    if (decomposed.graph.keeps_markers() && is_recorded) {
      // An output that autograd tracks is a tensor of its own, so the memory goes to a gradient.
      const size_t results = decomposed.graph.results().size();
      records = plan_backward(decomposed, std::exchange(donations, {}), target, options);
      if (has_contraction(decomposed.graph))
        decomposed.graph = choose_saved_layouts(decomposed.graph, results, target.limits());
      dump.after("differentiate", [&] { return to_text(decomposed.graph); });
    }
    FrozenValues frozen = is_recorded ? FrozenValues() : freeze(decomposed, specs);
    return {std::move(decomposed), std::move(donations), std::move(records), std::move(frozen)};
  }

  Decision decide(std::span<const Argument> arguments, const std::vector<Overlap>& overlaps,
                  Circumstances& circumstances) const {
    try {
      std::vector<int> host_scalars = host_scalars_of(arguments, target.device());
      auto [decomposed, donations, records, frozen] =
          forward_for(arguments, overlaps, host_scalars, circumstances);
      std::vector<int> numbers;
      for (int i = 0; i < std::ssize(circumstances.numbers); ++i) {
        if (circumstances.numbers[i].varies) numbers.push_back(i);
      }
      if (target.device() != kCpu) std::ranges::copy(numbers, std::back_inserter(host_scalars));
      return Specialization{
          Executable(decomposed.graph, target, options, donations, decomposed.offers),
          std::move(decomposed.returned),
          std::move(decomposed.versioned),
          decomposed.seed_count,
          std::move(records),
          std::move(decomposed.replays),
          std::move(host_scalars),
          std::move(numbers),
          std::move(frozen)};
    } catch (const SplitError& error) {
      return Refusal{error.what(), error.split};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Unsupported) throw;
      return Refusal{error.what()};
    }
  }
};

Region::Region(GraphSource lower, Target& target, const Options& options, std::vector<int> donated)
    : state_(
          new State{[lower = std::move(lower)](std::span<const ArgumentSpec> specs,
                                               Circumstances& /*unused*/) { return lower(specs); },
                    target, options, std::move(donated), false, Signatures(0),
                    LruCache<const Decision>(plans_to_keep(std::numeric_limits<size_t>::max()))}) {}

Region::Region(Program program, Target& target, const Options& options, std::vector<int> donated,
               bool grow)
    : state_(new State{{},
                       target,
                       options,
                       std::move(donated),
                       !program.is_standalone && may_mutate(program),
                       Signatures(program.argument_count),
                       LruCache<const Decision>(grow ? kPlansWhileGrowing
                                                     : plans_to_keep(program.calls.size()))}) {
  program.residence.conventions.masks_bad_indices = target.device() != kCpu;
  if (options.freeze && !options.interpret && target.device() == kCpu) {
    for (const Ref ref : program.constants) state_->constants.push_back(ref.id);
    std::ranges::sort(state_->constants);
  }
  state_->lower = [program = std::move(program), options, &target](
                      std::span<const ArgumentSpec> specs, Circumstances& circumstances) {
    return decompose(
        program, specs, options, [&](std::string_view op) { return target.provides(op); },
        &circumstances);
  };
}

Region::~Region() = default;

std::shared_ptr<const Decision> Region::decide(std::span<const Argument> arguments,
                                               const Modes* modes) {
  const ForkDelay delay;
  Signatures& signatures = state_->signatures;
  const auto overlaps =
      state_->may_write_to_overlaps ? find_overlaps(arguments) : std::vector<Overlap>();
  thread_local CacheKey key;
  signatures.write_key(arguments, overlaps, modes, key);
  if (auto decision = state_->decisions.find(key)) return decision;

  ++stats().planned;
  Circumstances circumstances = signatures.begin_planning(arguments, modes);
  auto decision =
      std::make_shared<const Decision>(state_->decide(arguments, overlaps, circumstances));
  signatures.end_planning(circumstances);
  signatures.write_key(arguments, overlaps, modes, key, &circumstances);
  state_->decisions.insert(key, decision);
  return decision;
}

std::shared_ptr<const Specialization> Region::plan_for(std::span<const Argument> arguments,
                                                       const Modes* modes) {
  std::shared_ptr<const Decision> decision = decide(arguments, modes);
  const Specialization* plan = std::get_if<Specialization>(decision.get());
  if (plan == nullptr) fail(ErrorKind::Unsupported, "{}", std::get<Refusal>(*decision).reason);
  return {std::move(decision), plan};
}

void Region::anticipate(std::span<const Argument> arguments, const Modes* modes) {
  const Target& target = state_->target;
  if (target.device() != kCpu || state_->options.interpret) return;
  try {
    Circumstances circumstances = state_->signatures.begin_planning(arguments, modes);
    const auto [decomposed, donations, records, frozen] =
        state_->forward_for(arguments, {}, {}, circumstances);
    if (!decomposed.offers.empty()) return;
    KernelSequence plan = plan_kernels(decomposed.graph, target.limits(), state_->options);
    reuse_donations(decomposed.graph, donations, plan);
    for (PlannedKernel& planned : plan.kernels)
      compile_ahead(target.schedule(std::move(planned.kernel)));
  } catch (const Error&) {
    return;  // The call may never come, or come with other arguments.
  }
}

}  // namespace spotweld
