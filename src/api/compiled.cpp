#include "api/compiled.h"

#include <random>

#include "api/overlap.h"
#include "api/weights.h"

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

std::vector<cxx::Type> public_types(const std::vector<TensorType>& types) {
  std::vector<cxx::Type> converted;
  for (const TensorType& type : types)
    require_valid(converted.emplace_back(to_public(type.dtype, type.layout.sizes)));
  return converted;
}

}  // namespace

Compiled::Compiled(Model model, TargetState target)
    : model_(std::move(model)),
      target_(std::move(target)),
      region_(model_.program(true), target_, model_.options) {
  output_types(input_types());
  declared_ = model_.plan_for(region_, model_.input_types());
  Weights weights{{}, std::make_shared<ConstantStore>()};
  std::vector<void*> arguments(model_.inputs.size());
  for (Weight& weight : model_.weights) {
    const auto& [dtype, layout, is_written] = weight.type;
    const std::shared_ptr<std::byte> shared = std::move(weight.memory);
    weights.memory.push_back(is_written ? copy_elements(shared.get(), dtype, layout) : shared);
    arguments.push_back(weights.memory.back().get());
    has_state_ |= is_written;
  }
  weights.packed->values_for(declared_->frozen, arguments, target_.threads());
  weights_ = std::make_shared<const Weights>(std::move(weights));
}

void Compiled::require_input_count(size_t count) const {
  if (count != model_.inputs.size())
    refuse("the graph has {} inputs, but got {}", model_.inputs.size(), count);
}

std::vector<cxx::Type> Compiled::input_types() const { return public_types(model_.input_types()); }

std::vector<cxx::Type> Compiled::output_types(const std::vector<cxx::Type>& inputs) {
  require_input_count(inputs.size());
  std::vector<TensorType> types;
  CacheKey key;
  for (const cxx::Type& input : inputs) {
    require_valid(input);
    model_.require_input(types.size(), to_core(input.dtype), input.sizes);
    types.push_back(to_core(input));
    key.insert(key.end(), input.sizes.begin(), input.sizes.end());
  }
  if (const auto known = output_types_.find(key)) return *known;
  const std::vector<cxx::Type> outputs = public_types(model_.output_types(std::move(types)));
  output_types_.insert(key, std::make_shared<const std::vector<cxx::Type>>(outputs));
  return outputs;
}

std::shared_ptr<const Specialization> Compiled::plan_for(const std::vector<cxx::Tensor>& inputs,
                                                         const std::vector<cxx::Tensor>& outputs) {
  require_input_count(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    model_.require_input(i, to_core(inputs[i].dtype()), inputs[i].sizes());
  if (outputs.size() != model_.outputs.size())
    refuse("the graph has {} outputs, but got {}", model_.outputs.size(), outputs.size());
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size() + model_.weights.size() + outputs.size());
  const auto add = [&](const cxx::Tensor& x) {
    arguments.push_back({.dtype = to_core(x.dtype()), .sizes = x.sizes(), .strides = x.strides()});
  };
  std::ranges::for_each(inputs, add);
  for (const Weight& weight : model_.weights) {
    const auto& [dtype, layout, is_written] = weight.type;
    arguments.push_back({.dtype = dtype, .sizes = layout.sizes, .strides = layout.strides});
  }
  std::ranges::for_each(outputs, add);
  return region_.plan_for(arguments);
}

void Compiled::run(const std::vector<cxx::Tensor>& inputs, const std::vector<cxx::Tensor>& outputs,
                   std::optional<uint64_t> seed) {
  const std::shared_ptr<const Specialization> plan = plan_for(inputs, outputs);
  require_safe_writes(inputs, plan->executable.plan().written_arguments, outputs);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Weights> weights = weights_;
  if (!has_state_) lock.unlock();

  std::vector<void*> arguments;
  arguments.reserve(inputs.size() + weights->memory.size() + outputs.size() + 1 +
                    plan->frozen.graphs.size());
  for (const cxx::Tensor& x : inputs) arguments.push_back(const_cast<void*>(x.address()));
  for (const auto& memory : weights->memory) arguments.push_back(memory.get());
  const size_t first_output = arguments.size();
  for (const cxx::Tensor& x : outputs) arguments.push_back(const_cast<void*>(x.address()));
  std::vector<uint64_t> seeds = seeds_for(plan->seed_count, seed);
  if (!seeds.empty()) arguments.push_back(seeds.data());
  std::shared_ptr<const ConstantStore::Values> packed;
  if (!plan->frozen.graphs.empty()) {
    packed = weights->packed->values_for(plan->frozen, arguments, target_.threads());
    for (const auto& value : *packed) arguments.push_back(value.get());
  }
  plan->executable.run({arguments, std::span(arguments).subspan(first_output, outputs.size())},
                       target_.threads());
}

cxx::Tensor Compiled::weight(std::string_view name) {
  const size_t number = model_.find_weight(name);
  const std::scoped_lock lock(mutex_);
  return lend_weight(model_.weights[number], weights_->memory[number].get());
}

void Compiled::set_weight(std::string_view name, const cxx::Tensor& contents) {
  const size_t number = model_.find_weight(name);
  const Weight& weight = model_.weights[number];
  const std::scoped_lock lock(mutex_);
  auto changed = std::make_shared<Weights>(*weights_);
  changed->memory[number] = copy_for(weight, name, contents);
  if (!weight.type.is_written) changed->packed = std::make_shared<ConstantStore>();
  weights_ = std::move(changed);
}

}  // namespace spotweld::api
