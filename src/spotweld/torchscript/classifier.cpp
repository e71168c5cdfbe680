#include "spotweld/torchscript/classifier.h"

#include <algorithm>
#include <utility>

#include "spotweld/frontend/classify.h"
#include "spotweld/frontend/program_builder.h"
#include "spotweld/ops/strides.h"
#include "spotweld/torchscript/keys.h"
#include "spotweld/torchscript/operand_split.h"

namespace spotweld::torchscript {
namespace {

/// The op as one call of the table's.
Program direct_program(const Operator& op, const OperandSplit& call, DType default_dtype) {
  const std::vector<Type>& results = op.schema->results;
  Program program{static_cast<int>(call.inputs.size()),
                  {{op.table_name, call.operands(), static_cast<int>(results.size())}},
                  {},
                  default_dtype};
  Call& only = program.calls[0];
  only.functional = op.functional;
  if (results.size() == 1 && results[0].kind == TypeKind::List) {
    only.result_count = count_results(only, call.inputs, default_dtype);
  }
  for (int i = 0; i < only.result_count; ++i)
    program.results.push_back({program.argument_count + i});
  return program;
}

/// Gives a program on the tensors alone all of the call's inputs.
Program widened(const Program& piece, const OperandSplit& call) {
  ProgramBuilder builder;
  for (size_t i = 0; i < call.inputs.size(); ++i) builder.add_argument();
  return builder.finish(builder.splice(piece, call.tensor_inputs, {}), piece.default_dtype);
}

/// Where the call runs, or why kernels cannot run it there.
std::variant<Residence, std::string> locate(const Host& host, const CallSite& site,
                                            std::span<const Shape> tensors) {
  DeviceId implied = kCpu;
  for (const Shape& tensor : tensors) implied = std::max(implied, tensor.device);
  const auto named =
      std::ranges::find_if(site.operands, [](const Value& x) { return x.as<Device>() != nullptr; });
  auto outcome = host.locate(named == site.operands.end() ? host.name_of(implied)
                                                          : *named->as<Device>()->name);
  const auto* residence = std::get_if<Residence>(&outcome);
  const auto is_within_reach = [&](const Shape& tensor) {
    return tensor.device == residence->device ||
           (tensor.device == kCpu && tensor.sizes.empty() && site.op->host->traits.is_pointwise);
  };
  if (residence != nullptr && !std::ranges::all_of(tensors, is_within_reach))
    return std::string(kSeveralDevices);
  return outcome;
}

/// Fills in the form and the classification, or the reason for a refusal. Unless the program is
/// direct, the call's numbers are constants in it.
bool take_facts(const OperandSplit& call, bool is_direct, const Options& options,
                AbstractCall& form, Classification& classification) {
  Circumstances circumstances;
  circumstances.numbers.resize(call.inputs.size());
  for (const auto& [operand, input] : call.numbers) {
    circumstances.numbers[input].varies =
        is_direct && kind_of_number(std::get<Scalar>(call.inputs[input])) != 0;
  }
  const OpFacts facts = classify(form.program, call.inputs, options, &circumstances);
  if (!facts.refusal.empty() && facts.library == nullptr) {
    classification = {nullptr, facts.refusal, facts.is_supported};
    return false;
  }
  for (const auto& [operand, input] : call.numbers) {
    const auto [varies, is_read] = circumstances.numbers[input];
    if (varies && !is_read) classification.free_operands |= uint64_t{1} << operand;
  }
  form.facts = facts.node;
  form.facts.aliases.insert(form.facts.aliases.end(), call.viewable.begin(), call.viewable.end());
  form.refusal = facts.refusal;
  form.library = facts.library;
  form.may_fail = facts.may_fail;

  std::vector<Ref> new_results;
  for (size_t i = 0; i < facts.returned.size(); ++i) {
    const Returned& returned = facts.returned[i];
    // On the real strides, `contiguous` may copy after all.
    const bool is_same = returned.from == Returned::From::Argument && !returned.view &&
                         (classification.has_exact_strides || call.viewable.empty() ||
                          facts.node.kind != NodeKind::View);
    form.returns.push_back(is_same                                    ? returned.index
                           : returned.from == Returned::From::Nowhere ? AbstractCall::kAbsent
                                                                      : AbstractCall::kNew);
    if (form.returns.back() == AbstractCall::kNew) new_results.push_back(form.program.results[i]);
  }
  form.program.results = new_results;
  classification.results = facts.results;
  classification.has_exact_strides &= facts.library == nullptr;
  return true;
}

}  // namespace

std::shared_ptr<const Classification> Classifier::classify(const CallSite& site,
                                                           std::span<const Shape> tensors,
                                                           const DispatchState& dispatch_state,
                                                           InlineCache& last) {
  const uint64_t free_operands = last.classification ? last.classification->free_operands : 0;
  if (has_key(site, tensors, dispatch_state, free_operands, last.key)) return nullptr;

  CacheKey key;
  key.reserve(last.key.size());
  append_key(site, tensors, dispatch_state, free_operands, key);
  std::shared_ptr<const Classification> classification = classifications_.find(key);
  if (!classification) {
    classification = std::make_shared<const Classification>(decide(site, tensors, dispatch_state));
    key.clear();
    append_key(site, tensors, dispatch_state, classification->free_operands, key);
    classifications_.insert(key, classification);
  }
  last.key = std::move(key);
  return std::exchange(last.classification, std::move(classification));
}

Classification Classifier::decide(const CallSite& site, std::span<const Shape> tensors,
                                  const DispatchState& dispatch_state) {
  const Operator& op = *site.op;
  const OperandSplit call(site, tensors);
  const auto located = locate(host_, site, tensors);
  if (const auto* reason = std::get_if<std::string>(&located)) return {nullptr, *reason};
  const auto& residence = std::get<Residence>(located);
  const HostOp::Traits& traits = op.host->traits;
  const bool is_on_cpu = residence.device == kCpu;
  const bool autocasts =
      (is_on_cpu ? dispatch_state.autocast : dispatch_state.accelerator_autocast).has_value();
  const bool is_cast =
      autocasts && (is_on_cpu ? traits.is_autocast : traits.is_autocast_on_accelerators);
  AbstractCall form;
  form.op = site.op;
  form.pattern = call.pattern;
  Classification classification;
  classification.has_exact_strides = std::ranges::all_of(tensors, &Shape::has_exact_strides);

  if (autocasts && !is_cast && traits.is_composite &&
      op.host->hides_casts(site.operands, call.tensors)) {
    return {nullptr, "autocast converts tensors inside it"};
  }
  const bool is_direct = !op.table_name.empty() && !is_cast;
  try {
    if (is_direct) {
      form.program = direct_program(op, call, dispatch_state.default_dtype);
    } else {
      const auto expansion = op.host->expand(site.operands, call.tensors);
      if (const auto* reason = std::get_if<std::string>(&expansion)) return {nullptr, *reason};
      form.program = widened(std::get<Program>(expansion), call);
      if (form.program.residence.device != residence.device)
        return {nullptr, std::string(kSeveralDevices)};
    }
  } catch (const Error& error) {
    return {nullptr, error.what()};  // The host will report a mistake in its own words.
  }
  form.program.residence = residence;
  if (take_facts(call, is_direct, options_, form, classification))
    classification.form = intern(std::move(form));
  return classification;
}

std::shared_ptr<const AbstractCall> Classifier::intern(AbstractCall form) {
  CacheKey key = key_of(form);
  if (auto known = forms_.find(key)) return known;
  form.id = form_count_++;
  auto fresh = std::make_shared<const AbstractCall>(std::move(form));
  forms_.insert(std::move(key), fresh);
  return fresh;
}

}  // namespace spotweld::torchscript
