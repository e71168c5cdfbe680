#include "spotweld/ops/offer_recorder.h"

#include <algorithm>

namespace spotweld::ops {
namespace {

NodeId contents_of(const Tensor& tensor) {
  return unmarked(tensor.graph(), tensor.contents().id());
}

void resolve(const Frame& frame, Operand& operand, std::vector<Tensor>& tensors) {
  if (auto* list = std::get_if<Operand::List>(&operand.value)) {
    for (Operand& item : *list) resolve(frame, item, tensors);
  }
  const Ref* ref = std::get_if<Ref>(&operand.value);
  if (ref == nullptr) return;
  const auto& value = frame.values.at(static_cast<size_t>(ref->id));
  if (const Scalar* number = frame.read_number(*ref)) {
    operand.value = *number;
  } else {
    operand.value = Ref{static_cast<int>(tensors.size())};
    tensors.push_back(std::get<Tensor>(value));
  }
}

}  // namespace

TypedCall describe_call(const Frame& frame, const Call& call, std::vector<Tensor>& tensors) {
  TypedCall typed{call};
  for (Operand& operand : typed.call.operands) resolve(frame, operand, tensors);
  for (const Tensor& tensor : tensors)
    typed.inputs.push_back({tensor.dtype(), {tensor.sizes(), tensor.layout().strides}});
  return typed;
}

OfferRecorder::OfferRecorder(Frame& frame, const Call& call)
    : frame_(frame), seeds_before_(frame.seed_count), offer_{describe_call(frame, call, inputs_)} {
  for (TensorType& input : offer_.call.inputs) {
    Layout& layout = input.layout;
    if (!is_dense(layout)) layout.strides = copy_strides(layout);
  }
  for (const Tensor& input : inputs_) {
    offer_.inputs.push_back(unmarked(frame.graph, input.value().id()));
    contents_before_.push_back(contents_of(input));
  }
  offer_.begin = frame.graph.size();
}

bool OfferRecorder::overlaps_another(const Tensor& input) const {
  return std::ranges::any_of(inputs_, [&](const Tensor& other) {
    return &other != &input && &other.storage() == &input.storage() &&
           !are_disjoint(other.layout(), input.layout());
  });
}

std::optional<Offer> OfferRecorder::finish(std::span<const Tensor> results) && {
  if (frame_.seed_count != seeds_before_) return std::nullopt;
  for (const Tensor& result : results) {
    const auto is_its_memory = [&](const Tensor& x) { return &x.storage() == &result.storage(); };
    if (result.is_view() || std::ranges::any_of(inputs_, is_its_memory)) return std::nullopt;
    offer_.call.outputs.push_back({result.dtype(), {result.sizes(), result.layout().strides}});
    offer_.results.push_back(contents_of(result));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor& input = inputs_[i];
    if (contents_of(input) == contents_before_[i]) continue;
    if (overlaps_another(input)) return std::nullopt;
    // The decomposition may have written through another view. From now on it is this node.
    input.storage().write(input.layout(), input.storage().read(input.layout()));
    offer_.call.inputs[i].is_written = true;
    offer_.results.push_back(contents_of(input));
  }
  offer_.end = frame_.graph.size();
  offer_.origin = static_cast<int>(frame_.graph.origins().size()) - 1;
  return std::move(offer_);
}

}  // namespace spotweld::ops
