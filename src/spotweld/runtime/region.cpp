#include "spotweld/runtime/region.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "spotweld/kernel/target.h"
#include "spotweld/passes/in_place.h"
#include "spotweld/passes/pipeline.h"
#include "spotweld/platform/fork.h"
#include "spotweld/runtime/backward_regions.h"
#include "spotweld/runtime/kernel_cache.h"
#include "spotweld/runtime/stats.h"
#include "spotweld/support/lru_cache.h"

namespace spotweld {
namespace {

constexpr size_t kPlansPerRegion = 256;

/// The bytes that a tensor argument covers.
struct Footprint {
  uintptr_t begin;
  uintptr_t end;
  int argument;
};

/// Where an argument lies, relative to the lowest one that it overlaps, directly or not.
struct Overlap {
  int argument;
  int base;
  int64_t bytes;
};

std::vector<Overlap> find_overlaps(std::span<const Argument> arguments) {
  thread_local std::vector<Footprint> footprints;
  footprints.clear();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    const int64_t span = argument.is_tensor ? span_of(argument.sizes, argument.strides) : 0;
    if (span == 0) continue;
    const auto begin = reinterpret_cast<uintptr_t>(argument.data);
    const auto bytes = static_cast<uintptr_t>(span * byte_size(argument.dtype));
    footprints.push_back({begin, begin + bytes, static_cast<int>(i)});
  }
  std::ranges::sort(footprints, {},
                    [](const Footprint& f) { return std::pair(f.begin, f.argument); });

  std::vector<Overlap> overlaps;
  Footprint run{};
  for (const Footprint& next : footprints) {
    if (next.begin >= run.end) {
      run = next;
      continue;
    }
    overlaps.push_back({next.argument, run.argument, static_cast<int64_t>(next.begin - run.begin)});
    run.end = std::max(run.end, next.end);
  }
  // The order of unrelated allocations changes between calls, and must not change the key.
  std::ranges::sort(overlaps, {}, &Overlap::argument);
  return overlaps;
}

/// The host may switch this at any time, and a plan's constants were folded one way.
bool flushes_subnormals() {
  const volatile float least = std::numeric_limits<float>::denorm_min();
  return least == 0;
}

void write_signature(std::span<const Argument> arguments, const std::vector<Overlap>& overlaps,
                     CacheKey& key) {
  key.clear();
  key.push_back(flushes_subnormals() ? 1 : 0);
  for (const Argument& argument : arguments) {
    if (argument.is_tensor) {
      key.push_back(int64_t{argument.device - kCpu} << 32 | std::ssize(argument.sizes) << 9 |
                    (argument.needs_gradient ? 1 << 8 : 0) | static_cast<int64_t>(argument.dtype));
      for (const int64_t size : argument.sizes) key.push_back(size);
      for (const int64_t stride : argument.strides) key.push_back(stride);
    } else {
      key.push_back(~static_cast<int64_t>(argument.number.dtype()));
      key.push_back(argument.number.bits());
    }
  }
  for (const Overlap& overlap : overlaps) {
    key.insert(key.end(), {overlap.argument, overlap.base, overlap.bytes});
  }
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
                                  argument.device});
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

}  // namespace

struct Region::State {
  Lowering lower;
  Target& target;
  Options options;
  std::vector<int> donated;
  bool mutates = false;
  LruCache<const Plan> plans{kPlansPerRegion};

  /// The graph to run for one signature, and what goes with it.
  struct Forward {
    Decomposed decomposed;
    std::vector<Donation> donations;
    std::vector<PlannedRecord> records;
  };

  Forward forward_for(std::span<const Argument> arguments, const std::vector<Overlap>& overlaps,
                      const std::vector<int>& host_scalars) const {
    const auto is_host_scalar = [&](int i) { return std::ranges::count(host_scalars, i) > 0; };
    std::vector<int> dead = donated;
    std::erase_if(dead, is_host_scalar);
    const std::vector<ArgumentSpec> specs = specs_of(arguments, overlaps, dead);
    Decomposed decomposed = lower(specs);
    if (std::ranges::any_of(decomposed.written, is_host_scalar))
      fail(ErrorKind::Unsupported, "an accelerator's kernel would write to a tensor on the CPU");
    std::vector<Donation> donations = donations_of(dead, specs, decomposed);
    std::vector<PlannedRecord> records;
    if (decomposed.graph.keeps_markers()) {
      // An output that autograd tracks is a tensor of its own, so the memory goes to a gradient.
      records = plan_backward(decomposed, std::exchange(donations, {}), target, options);
    }
    return {std::move(decomposed), std::move(donations), std::move(records)};
  }
};

Region::Region(Lowering lower, Target& target, const Options& options, std::vector<int> donated)
    : state_(new State{std::move(lower), target, options, std::move(donated)}) {}

Region::Region(Program program, Target& target, const Options& options, std::vector<int> donated)
    : Region(Lowering(), target, options, std::move(donated)) {
  state_->mutates = may_mutate(program);
  program.residence.conventions.masks_bad_indices = target.device() != kCpu;
  state_->lower = [program = std::move(program), options,
                   &target](std::span<const ArgumentSpec> specs) {
    return decompose(program, specs, options,
                     [&](std::string_view op) { return target.may_keep(op); });
  };
}

Region::~Region() = default;

std::shared_ptr<const Plan> Region::plan_for(std::span<const Argument> arguments) {
  const ForkDelay delay;
  const auto overlaps = state_->mutates ? find_overlaps(arguments) : std::vector<Overlap>();
  thread_local CacheKey key;
  write_signature(arguments, overlaps, key);
  if (auto plan = state_->plans.find(key)) return plan;

  ++stats().planned;
  std::vector<int> host_scalars = host_scalars_of(arguments, state_->target.device());
  auto [decomposed, donations, records] = state_->forward_for(arguments, overlaps, host_scalars);
  auto plan = std::make_shared<const Plan>(Plan{
      Executable(decomposed.graph, state_->target, state_->options, donations, decomposed.outlines),
      std::move(decomposed.returned), std::move(decomposed.written), decomposed.seed_count,
      std::move(records), std::move(decomposed.replays), std::move(host_scalars)});
  state_->plans.insert(key, plan);
  return plan;
}

void Region::anticipate(std::span<const Argument> arguments) {
  const Target& target = state_->target;
  if (target.device() != kCpu || state_->options.interpret) return;
  try {
    const auto [decomposed, donations, records] = state_->forward_for(arguments, {}, {});
    if (!decomposed.outlines.empty()) return;
    KernelSequence plan = plan_kernels(decomposed.graph, target.limits(), state_->options);
    reuse_donations(decomposed.graph, donations, plan);
    for (PlannedKernel& planned : plan.kernels)
      compile_ahead(target.schedule(std::move(planned.kernel)));
  } catch (const Error&) {
    return;  // The call may never come, or come with other arguments.
  }
}

}  // namespace spotweld
