#include "spotweld/executable.h"

#include <random>

#include "api/access.h"
#include "api/compiled.h"
#include "api/conversions.h"
#include "api/overlap.h"
#include "api/recording.h"
#include "spotweld/runtime/stats.h"

namespace spotweld::api {
namespace {

/// The `index`th number of SplitMix64, whose numbers are unrelated even for neighbouring seeds.
uint64_t split_mix(uint64_t seed, uint64_t index) {
  uint64_t z = seed + (index + 1) * 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

/// From the system each time, so that the children of a fork do not draw alike.
uint64_t fresh_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

std::vector<uint64_t> seeds_for(int count, std::optional<uint64_t> seed) {
  std::vector<uint64_t> seeds(count);
  if (count == 0) return seeds;
  const uint64_t stream = split_mix(seed ? *seed : fresh_seed(), 0);
  for (int i = 0; i < count; ++i) seeds[i] = split_mix(stream, i);
  return seeds;
}

std::vector<void*> addresses_of(const std::vector<cxx::Tensor>& tensors) {
  std::vector<void*> addresses;
  addresses.reserve(tensors.size() + 1);
  for (const cxx::Tensor& tensor : tensors)
    addresses.push_back(const_cast<void*>(tensor.address()));
  return addresses;
}

}  // namespace
}  // namespace spotweld::api

namespace spotweld::cxx {

void Executable::run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                     std::optional<uint64_t> seed) const {
  api::with_public_errors([&] {
    const auto plan = compiled_->plan_for(inputs, outputs);
    api::require_safe_writes(inputs, plan->executable.plan().written_arguments, outputs);
    std::vector<uint64_t> seeds = api::seeds_for(plan->seed_count, seed);
    std::vector<void*> arguments = api::addresses_of(inputs);
    const std::vector<void*> destinations = api::addresses_of(outputs);
    arguments.insert(arguments.end(), destinations.begin(), destinations.end());
    arguments.push_back(seeds.data());
    plan->executable.run({arguments, destinations}, compiled_->threads());
  });
}

std::vector<Type> Executable::input_types() const { return compiled_->input_types(); }

std::vector<Type> Executable::output_types(const std::vector<Type>& inputs) const {
  return api::with_public_errors([&] { return compiled_->output_types(inputs); });
}

std::vector<KernelInfo> Executable::kernels() const {
  const auto& executable = compiled_->declared_plan().executable;
  std::vector<KernelInfo> kernels;
  for (KernelReport& report : api::with_public_errors([&] { return executable.report(); }))
    kernels.push_back({std::move(report.ops), std::move(report.schedule)});
  return kernels;
}

std::string Executable::explain() const {
  std::string text;
  int number = 0;
  for (const KernelInfo& kernel : kernels()) {
    text += fmt::format("{}. {}:", ++number, kernel.schedule);
    for (const std::string& op : kernel.ops) text += " " + op;
    text += kernel.ops.empty() ? " a copy\n" : "\n";
  }
  return text;
}

Executable compile(const Graph& graph, const Target& target) {
  return api::Access::executable(api::with_public_errors([&] {
    return std::make_shared<api::Compiled>(api::Access::recording(graph).recorded(),
                                           api::Access::state(target));
  }));
}

std::map<std::string, int64_t> stats() {
  const Stats& counters = spotweld::stats();
  return {{"compiled", counters.compiled},
          {"loaded", counters.loaded},
          {"launched", counters.launched},
          {"planned", counters.planned}};
}

}  // namespace spotweld::cxx
