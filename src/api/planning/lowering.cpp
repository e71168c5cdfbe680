#include "api/planning/lowering.h"

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "api/conversions.h"
#include "api/planning/own_ops.h"
#include "api/planning/schemas.h"
#include "spotweld/ir/printer.h"
#include "spotweld/ops/edges.h"
#include "spotweld/ops/outliner.h"

namespace spotweld::api {
namespace {

const ops::Op& entry_for(const Call& call) {
  const ops::Op* entry = own_ops().find(call.op);
  if (entry == nullptr) entry = ops::op_table().find(call.op);
  if (entry != nullptr) return *entry;
  std::string overloads;
  for (const std::string& op : ops::op_table().names()) {
    if (name_of(Call{op, {}}) == name_of(call)) overloads += (overloads.empty() ? "" : ", ") + op;
  }
  if (overloads.empty()) fail(ErrorKind::Unsupported, "there is no op {}", call.op);
  fail(ErrorKind::Unsupported, "there is no op {}. Its overloads are {}", call.op, overloads);
}

bool is_gradient(const Step& step) {
  const auto* call = std::get_if<Call>(&step);
  return call != nullptr && call->op == kGrad;
}

}  // namespace

Lowering::Lowering() : frame_{graph_, options_, DType::F32, 0} { graph_.keep_markers(true); }

Lowering::Lowering(const Steps& steps, std::span<const Layout> inputs, MayKeep may_keep)
    : frame_{graph_, options_, DType::F32, static_cast<int>(inputs.size())},
      may_keep_(std::move(may_keep)) {
  graph_.keep_markers(std::ranges::any_of(steps, is_gradient));
  for (const Step& step : steps) {
    if (const auto* input = std::get_if<Input>(&step)) {
      add_input(to_core(input->type.dtype), inputs[inputs_.size()]);
    } else if (const auto* call = std::get_if<Call>(&step)) {
      add_call(*call);
    } else {
      add_other(step);
    }
  }
}

std::vector<Ref> Lowering::add(Step& step) {
  const auto first = static_cast<int>(frame_.values.size());
  if (const auto* input = std::get_if<Input>(&step)) {
    add_input(to_core(input->type.dtype), Layout::contiguous(to_core(input->type.sizes)));
  } else if (auto* call = std::get_if<Call>(&step)) {
    call->result_count = add_call(*call);
  } else {
    add_other(step);
  }
  std::vector<Ref> refs;
  for (int id = first; id < std::ssize(frame_.values); ++id) refs.push_back({id});
  return refs;
}

const ops::Tensor& Lowering::tensor(Ref ref) const {
  return std::get<ops::Tensor>(frame_.values.at(ref.id));
}

void Lowering::add_input(DType dtype, const Layout& layout) {
  graph_.resume_origin(-1);
  const Value read = graph_.input(static_cast<int>(inputs_.size()), dtype, layout);
  const ops::Tensor input = ops::Tensor::fresh(read, dtype, contiguous_strides(layout.sizes));
  ops::push(frame_, input);
  inputs_.push_back(input);
  reads_.push_back(read);
}

int Lowering::add_call(const Call& call) {
  const ops::Op& entry = entry_for(call);
  require_schema(call);
  const ops::OpCall op(frame_, call);
  try {
    graph_.begin_origin(op.name());
    std::optional<ops::Outliner> outliner;
    if (may_keep_ && may_keep_(op.name())) outliner.emplace(frame_, call);
    const ops::Results results = entry.decompose(op);
    if (call.result_count != kAnyCount && call.result_count != std::ssize(results.tensors)) {
      fail(ErrorKind::Value,
           "gives {} tensors, where the graph takes {}. `call` takes one, and `Graph::call` as "
           "many as the declared sizes give",
           results.tensors.size(), call.result_count);
    }
    if (auto outline = outliner ? std::move(*outliner).finish(results.tensors) : std::nullopt)
      outlines_.push_back(std::move(*outline));
    for (const ops::Tensor& result : results.tensors) ops::push(frame_, result);
    return static_cast<int>(results.tensors.size());
  } catch (const Error& error) {
    throw op.locate(error);
  } catch (const std::logic_error&) {
    throw op.locate({ErrorKind::Value, "the operands do not suit its schema"});
  }
}

void Lowering::add_other(const Step& step) {
  if (const auto* output = std::get_if<Output>(&step)) {
    graph_.resume_origin(-1);
    outputs_.push_back(tensor(output->value).value());
    return;
  }
  for (const Value output :
       std::get<std::shared_ptr<const LoadedGraph>>(step)->splice(graph_, inputs_))
    outputs_.push_back(output);
}

std::vector<int> Lowering::write_back() {
  graph_.resume_origin(-1);
  std::vector<int> written;
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const Value contents = inputs_[i].value();
    if (contents.count() == 0 || unmarked(graph_, contents.id()) == reads_[i].id()) continue;
    graph_.write(i, {contents.sizes(), reads_[i].node().as<prim::Input>()->strides}, contents);
    written.push_back(i);
  }
  return written;
}

std::vector<Layout> declared_layouts(const Steps& steps) {
  std::vector<Layout> layouts;
  for (const Step& step : steps) {
    if (const auto* input = std::get_if<Input>(&step))
      layouts.push_back(Layout::contiguous(to_core(input->type.sizes)));
  }
  return layouts;
}

std::string to_text(const Steps& steps) {
  Lowering lowering(steps, declared_layouts(steps));
  for (const Value output : lowering.outputs()) lowering.graph().output(output);
  lowering.write_back();
  return spotweld::to_text(lowering.graph());
}

}  // namespace spotweld::api
