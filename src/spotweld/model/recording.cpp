#include "spotweld/model/recording.h"

#include <algorithm>

#include "spotweld/ops/edges.h"
#include "spotweld/ops/split.h"
#include "spotweld/ops/standalone.h"

namespace spotweld {

struct Recording::Draft {
  Graph graph;
  Options options;
  ops::Frame frame{.graph = graph,
                   .options = options,
                   .default_dtype = DType::F32,
                   .seed_argument = 0,
                   .is_standalone = true};
  int arguments = 0;

  explicit Draft(DType default_dtype) {
    graph.keep_markers(true);
    frame.default_dtype = default_dtype;
  }

  void add(const Call& call, const std::vector<TensorType>& types) {
    if (call.op != ops::kInputOp) {
      decompose_call(frame, call);
      return;
    }
    const auto& [dtype, layout, is_written] = types[arguments];
    const Dims like = ops::OpCall(frame, call).integers(1);
    graph.resume_origin(-1);
    ops::push(frame, ops::Tensor::fresh(
                         graph.input(arguments++, dtype, layout), dtype,
                         like.empty() ? layout.strides : dense_strides_like(layout.sizes, like)));
  }

  const ops::Storage* storage_of(Ref ref) const {
    const auto* tensor = std::get_if<ops::Tensor>(&frame.values[ref.id]);
    return tensor != nullptr ? &tensor->storage() : nullptr;
  }

  /// The memory that a call may have written to. An in-place op writes only to its first operand.
  std::set<const ops::Storage*> targets_of(const Call& call) const {
    std::set<const ops::Storage*> targets;
    if (!may_mutate(call)) return targets;
    const bool is_in_place = name_of(call).ends_with('_') && !call.operands.empty();
    const auto operands = std::span(call.operands).first(is_in_place ? 1 : call.operands.size());
    for_each_ref(operands, [&](Ref ref) { targets.insert(storage_of(ref)); });
    return targets;
  }
};

Recording::Recording(const Options& options, DType default_dtype)
    : model_{.default_dtype = default_dtype, .options = options},
      draft_(std::make_unique<Draft>(default_dtype)) {}

Recording::~Recording() = default;

std::vector<Ref> Recording::record(Call call) {
  const auto first = static_cast<int>(draft_->frame.values.size());
  try {
    draft_->add(call, arguments_);
  } catch (...) {
    // It may have written to a tensor first.
    draft_ = std::make_unique<Draft>(model_.default_dtype);
    for (const Call& earlier : model_.calls) draft_->add(earlier, arguments_);
    arguments_.resize(draft_->arguments);
    throw;
  }
  if (const auto targets = draft_->targets_of(call); !targets.empty()) {
    for (Weight& weight : model_.weights)
      weight.type.is_written |= targets.contains(draft_->storage_of(weight.value));
  }
  std::vector<Ref> results;
  for (int id = first; id < std::ssize(draft_->frame.values); ++id) results.push_back({id});
  call.result_count = static_cast<int>(results.size());
  model_.calls.push_back(std::move(call));
  return results;
}

Ref Recording::add_argument(const TensorType& type, const Dims& like) {
  arguments_.push_back(type);
  return record({std::string(ops::kInputOp), {{}, like.empty() ? Operand() : list_of(like)}})[0];
}

Ref Recording::add_input(ModelInput input, const Dims& like) {
  const std::scoped_lock lock(mutex_);
  if (input.name.empty()) input.name = std::to_string(model_.inputs.size());
  input.value = add_argument(input.type, like);
  return model_.inputs.emplace_back(std::move(input)).value;
}

Ref Recording::add_weight(Weight weight, const Dims& like) {
  const std::scoped_lock lock(mutex_);
  weight.value = add_argument(weight.type, like);
  return model_.weights.emplace_back(std::move(weight)).value;
}

void Recording::add_output(Ref value, std::string name) {
  const std::scoped_lock lock(mutex_);
  if (name.empty()) name = std::to_string(model_.outputs.size());
  const Ref copy = record({std::string(ops::kOutputOp), {{value}}})[0];
  model_.outputs.push_back({std::move(name), value, copy});
}

std::vector<Ref> Recording::add_call(Call call) {
  const std::scoped_lock lock(mutex_);
  return record(std::move(call));
}

Ref Recording::add(std::string_view op, Operand::List operands) {
  return add_call({std::string(op), std::move(operands)})[0];
}

void Recording::add_gradients(std::string_view output, const std::vector<std::string>& by) {
  const Model now = model();
  if (now.outputs.empty()) fail(ErrorKind::Value, "the model has no output to differentiate");
  const ModelOutput& y = now.outputs[output.empty() ? 0 : now.find_output(output)];
  if (!is_float(std::get<TensorType>(describe(y.value)).dtype))
    fail(ErrorKind::Value, "{} is not a float, so it has no gradient", y.name);
  Operand::List xs;
  for (const std::string& name : by) {
    const bool is_input = std::ranges::count(now.inputs, name, &ModelInput::name) > 0;
    const bool is_weight = std::ranges::any_of(
        now.weights, [&](const Weight& each) { return std::ranges::count(each.names, name) > 0; });
    if (!is_input && !is_weight) fail(ErrorKind::Value, "there is no input or weight {}", name);
    if (std::ranges::count(by, name) +
            std::ranges::count(now.outputs, "grad." + name, &ModelOutput::name) >
        1)
      fail(ErrorKind::Value, "the gradient by {} is asked for twice", name);
    const Ref x = is_input ? now.inputs[now.find_input(name)].value
                           : now.weights[now.find_weight(name)].value;
    if (!is_float(std::get<TensorType>(describe(x)).dtype))
      fail(ErrorKind::Value, "cannot differentiate by {}: it is not a float", name);
    xs.push_back({x});
  }
  const Ref total = add("sum", {{y.value}, {}});
  const auto gradients = add_call({std::string(ops::kGradOp), {{total}, {xs}, {}}, -1});
  for (size_t i = 0; i < by.size(); ++i) add_output(gradients[i], "grad." + by[i]);
}

std::variant<TensorType, Scalar> Recording::describe(Ref ref) const {
  const std::scoped_lock lock(mutex_);
  const auto& value = draft_->frame.values.at(ref.id);
  const auto* tensor = std::get_if<ops::Tensor>(&value);
  if (tensor == nullptr) return std::get<Scalar>(value);
  return TensorType{tensor->dtype(), tensor->layout()};
}

void Recording::replace_weight(size_t number, std::shared_ptr<std::byte> memory) {
  const std::scoped_lock lock(mutex_);
  model_.weights[number].memory = std::move(memory);
}

}  // namespace spotweld
