#include "api/planning/plans.h"

#include <algorithm>
#include <limits>

#include "api/conversions.h"
#include "api/planning/lowering.h"
#include "api/planning/whole_ops.h"
#include "spotweld/ops/patch.h"
#include "spotweld/platform/fork.h"
#include "spotweld/runtime/stats.h"

namespace spotweld::api {
namespace {

constexpr size_t kMostPlans = 256;

/// A plan's constants were folded with subnormals flushed or not, which the caller may switch.
CacheKey begin_key(size_t inputs) {
  const volatile float least = std::numeric_limits<float>::denorm_min();
  return {least == 0 ? 1 : 0, static_cast<int64_t>(inputs)};
}

void add_to_key(CacheKey& key, const v1::Type& type, std::span<const int64_t> strides) {
  key.push_back(std::ssize(type.sizes) << 8 | static_cast<int64_t>(type.dtype));
  key.insert(key.end(), type.sizes.begin(), type.sizes.end());
  key.insert(key.end(), strides.begin(), strides.end());
}

std::vector<v1::Type> types_of(const std::vector<v1::Tensor>& tensors) {
  std::vector<v1::Type> types;
  for (const v1::Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

std::vector<Layout> layouts_of(const std::vector<v1::Tensor>& tensors) {
  std::vector<Layout> layouts;
  for (const v1::Tensor& tensor : tensors) layouts.push_back(layout_of(tensor));
  return layouts;
}

std::vector<Layout> layouts_of(const std::vector<v1::Type>& types) {
  std::vector<Layout> layouts;
  for (const v1::Type& type : types) layouts.push_back(Layout::contiguous(to_core(type.sizes)));
  return layouts;
}

/// "f32[any, 64]"
std::string declaration_of(const Input& input) {
  std::string sizes;
  for (size_t d = 0; d < input.varies.size(); ++d)
    sizes += (d > 0 ? ", " : "") + (input.varies[d] ? "any" : std::to_string(input.type.sizes[d]));
  return fmt::format("{}[{}]", name_of(to_core(input.type.dtype)), sizes);
}

bool suits(const v1::Type& type, const Input& input) {
  if (type.dtype != input.type.dtype || type.sizes.size() != input.varies.size()) return false;
  for (size_t d = 0; d < type.sizes.size(); ++d) {
    if (!input.varies[d] && type.sizes[d] != input.type.sizes[d]) return false;
  }
  return true;
}

void require_distinct_elements(const char* role, size_t number, const Layout& layout) {
  if (layout.span() == 0 || is_nested(layout)) return;
  refuse("{} {} is written, but its elements may overlap: it has sizes {} and strides {}", role,
         number, to_string(layout.sizes), to_string(layout.strides));
}

}  // namespace

Plans::Plans(Steps steps, TargetState target)
    : steps_(std::move(steps)), target_(std::move(target)), cache_(kMostPlans) {
  for (const Step& step : steps_) {
    if (const auto* input = std::get_if<Input>(&step)) inputs_.push_back(*input);
  }
  const std::vector<v1::Type> inputs = input_types();
  const std::vector<v1::Type> outputs = output_types(inputs);
  CacheKey key = begin_key(inputs.size());
  for (const auto* types : {&inputs, &outputs}) {
    for (const v1::Type& type : *types)
      add_to_key(key, type, contiguous_strides(to_core(type.sizes)));
  }
  const ForkDelay delay;
  declared_ = make_plan(layouts_of(inputs), layouts_of(outputs));
  cache_.insert(std::move(key), declared_);
}

std::vector<v1::Type> Plans::input_types() const {
  std::vector<v1::Type> types;
  for (const Input& input : inputs_) types.push_back(input.type);
  return types;
}

void Plans::require_inputs(const std::vector<v1::Type>& inputs) const {
  if (inputs.size() != inputs_.size())
    refuse("the graph has {} inputs, but got {}", inputs_.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    require_valid(inputs[i]);
    if (!suits(inputs[i], inputs_[i]))
      refuse("input {} must be {}, but is {}", i, declaration_of(inputs_[i]), to_string(inputs[i]));
  }
}

std::vector<v1::Type> Plans::output_types(const std::vector<v1::Type>& inputs) const {
  require_inputs(inputs);
  const Lowering lowering(steps_, layouts_of(inputs));
  std::vector<v1::Type> types;
  for (const Value output : lowering.outputs())
    require_valid(types.emplace_back(to_public(output.dtype(), output.sizes())));
  return types;
}

std::shared_ptr<const Plan> Plans::plan_for(const std::vector<v1::Tensor>& inputs,
                                            const std::vector<v1::Tensor>& outputs) {
  CacheKey key = begin_key(inputs.size());
  for (const auto* tensors : {&inputs, &outputs}) {
    for (const v1::Tensor& tensor : *tensors) add_to_key(key, tensor.type(), tensor.strides());
  }
  const ForkDelay delay;
  // Only a signature that passed the checks below has a plan.
  if (auto plan = cache_.find(key)) return plan;

  const std::vector<v1::Type> expected = output_types(types_of(inputs));
  if (outputs.size() != expected.size())
    refuse("the graph has {} outputs, but got {}", expected.size(), outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].type() != expected[i]) {
      refuse("output {} must be {} for these inputs, but is {}", i, to_string(expected[i]),
             to_string(outputs[i].type()));
    }
    require_distinct_elements("output", i, layout_of(outputs[i]));
  }
  auto plan = make_plan(layouts_of(inputs), layouts_of(outputs));
  cache_.insert(std::move(key), plan);
  return plan;
}

std::shared_ptr<const Plan> Plans::make_plan(std::span<const Layout> inputs,
                                             std::span<const Layout> outputs) const {
  ++stats().planned;
  Lowering lowering(steps_, inputs,
                    [&](std::string_view op) { return WholeOps::wants_calls_of(target_, op); });
  Graph& graph = lowering.graph();
  WholeOps whole(target_, graph, lowering.outlines());
  for (size_t i = 0; i < outputs.size(); ++i) whole.add_output(lowering.outputs()[i], outputs[i]);
  std::vector<int> written = lowering.write_back();
  for (const int input : written) require_distinct_elements("input", input, inputs[input]);
  const std::span<const Outline> outlines = whole.find_needed();
  return std::make_shared<const Plan>(Plan{Executable(graph, whole, {}, {}, outlines),
                                           std::move(written), lowering.seed_count(),
                                           whole.schedules()});
}

}  // namespace spotweld::api
