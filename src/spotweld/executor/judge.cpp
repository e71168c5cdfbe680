#include "spotweld/executor/judge.h"

#include <algorithm>
#include <utility>

#include "spotweld/executor/dissection.h"
#include "spotweld/executor/keys.h"
#include "spotweld/frontend/program_builder.h"
#include "spotweld/frontend/trial.h"
#include "spotweld/ops/strides.h"

namespace spotweld::script {
namespace {

constexpr const char* kSeveralDevices = "its tensors are on several devices";

/// The op as one call of the table's.
Program direct_program(const Operator& op, const Dissection& call, DType default_dtype) {
  const std::vector<Type>& results = op.schema->results;
  Program program{static_cast<int>(call.inputs.size()),
                  {{op.table_name, call.operands(), static_cast<int>(results.size())}},
                  {},
                  default_dtype};
  Call& only = program.calls[0];
  if (results.size() == 1 && results[0].kind == TypeKind::List) {
    only.result_count = count_results(only, call.inputs, default_dtype);
  }
  for (int i = 0; i < only.result_count; ++i)
    program.results.push_back({program.argument_count + i});
  return program;
}

/// Gives a program on the tensors alone all of the call's inputs.
Program widened(const Program& piece, const Dissection& call) {
  ProgramBuilder builder;
  for (size_t i = 0; i < call.inputs.size(); ++i) builder.add_argument();
  return builder.finish(builder.splice(piece, call.tensor_inputs, {}), piece.default_dtype);
}

bool is_contiguous_batch(DType dtype, const Layout& layout) {
  return is_float(dtype) && layout.sizes.size() == 4 &&
         layout.strides == contiguous_strides(layout.sizes);
}

int64_t bytes_of(DType dtype, const Layout& layout) {
  return element_count(layout.sizes) * byte_size(dtype);
}

/// Where the call runs, or why kernels cannot run it there.
std::variant<Residence, std::string> locate(const Host& host, const Site& site,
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
    return kSeveralDevices;
  return outcome;
}

/// Fills in the form and the verdict from a trial of `form.program`. Unless that is direct, the
/// call's numbers are constants in it.
void try_program(const Dissection& call, bool is_direct, Form& form, Verdict& verdict) {
  Circumstances circumstances;
  circumstances.numbers.resize(call.inputs.size());
  for (const auto& [operand, input] : call.numbers) {
    circumstances.numbers[input].varies =
        is_direct && kind_of_number(std::get<Scalar>(call.inputs[input])) != 0;
  }
  const Trial trial = run_trial(form.program, call.inputs, &circumstances);
  for (const auto& [operand, input] : call.numbers) {
    const auto [varies, is_read] = circumstances.numbers[input];
    if (varies && !is_read) verdict.free_operands |= uint64_t{1} << operand;
  }
  NodeFacts& facts = form.facts;
  for (const int written : trial.written) {
    if (std::get<TensorSpec>(call.inputs[written]).device != facts.device)
      fail(ErrorKind::Runtime, "{}", kSeveralDevices);
  }
  facts.kind = trial.computes ? NodeKind::Compute : NodeKind::View;
  facts.writes = trial.written;
  facts.primitives = trial.primitives;
  facts.draws = trial.draws;
  facts.aliases = call.viewable;
  form.may_fail = trial.may_fail;

  std::vector<Ref> new_results;
  for (size_t i = 0; i < trial.returned.size(); ++i) {
    const Returned& returned = trial.returned[i];
    const DType dtype = trial.results[i].first;
    const Layout layout{trial.results[i].second, trial.strides[i]};
    const bool is_old = returned.from == Returned::From::Argument;
    if (is_old) facts.aliases.insert(facts.aliases.begin(), returned.index);
    if (!is_old) facts.bytes += bytes_of(dtype, layout);
    // On the real strides, `contiguous` may copy after all.
    const bool is_same = is_old && !returned.view &&
                         (verdict.has_exact_strides || call.viewable.empty() || trial.computes);
    form.returns.push_back(is_same ? returned.index : Form::kNew);
    verdict.results.emplace_back(dtype, layout);
    if (!is_same) new_results.push_back(form.program.results[i]);
  }
  form.program.results = new_results;

  const bool is_whole = facts.aliases.empty() || new_results.empty();
  if (trial.computes && verdict.results.size() == 1 && is_whole && !trial.draws && !notices_strides(form.program) &&
      is_contiguous_batch(verdict.results[0].first, verdict.results[0].second)) {
    form.role = LayoutRole::Follows;
  }
}

bool try_library(const Site& site, const Dissection& call, Form& form, Verdict& verdict) {
  // Only attention's mask may have another dtype, and it is the fourth.
  const auto main = std::span(call.tensors).first(std::min<size_t>(call.tensors.size(), 3));
  const auto is_usual = [&](const TensorSpec& tensor) {
    return is_float(tensor.dtype) && tensor.dtype == main[0].dtype &&
           element_count(tensor.layout.sizes) > 0;
  };
  for (size_t i = 0; i < site.operands.size(); ++i) {
    const bool wants_tensor = site.op->schema->parameters[i].type.kind == TypeKind::Tensor;
    if (wants_tensor && site.operands[i].tensor() == nullptr) return false;
  }
  if (!std::ranges::all_of(main, is_usual)) return false;
  const auto result = site.op->library(site.operands, call.tensors);
  if (!result) return false;

  const DType dtype = main[0].dtype;
  form.facts.kind = NodeKind::Foreign;
  form.facts.bytes = bytes_of(dtype, result->layout);
  form.returns = {Form::kNew};
  if (result->prefers_channels_last && form.facts.device == kCpu &&
      is_contiguous_batch(dtype, result->layout)) {
    form.role = LayoutRole::Convolution;
  }
  verdict.results = {{dtype, result->layout}};
  verdict.has_exact_strides = result->has_exact_strides;
  return true;
}

}  // namespace

std::shared_ptr<const Verdict> Judge::judge(const Site& site, std::span<const Shape> tensors,
                                            const Ambience& ambience, Precedent& last) {
  const uint64_t free_operands = last.verdict ? last.verdict->free_operands : 0;
  if (has_key(site, tensors, ambience, free_operands, last.key)) return nullptr;

  CacheKey key;
  key.reserve(last.key.size());
  append_key(site, tensors, ambience, free_operands, key);
  std::shared_ptr<const Verdict> verdict = verdicts_.find(key);
  if (!verdict) {
    verdict = std::make_shared<const Verdict>(decide(site, tensors, ambience));
    key.clear();
    append_key(site, tensors, ambience, verdict->free_operands, key);
    verdicts_.insert(key, verdict);
  }
  last.key = std::move(key);
  return std::exchange(last.verdict, std::move(verdict));
}

Verdict Judge::decide(const Site& site, std::span<const Shape> tensors, const Ambience& ambience) {
  const Operator& op = *site.op;
  const Dissection call(site, tensors);
  const auto located = locate(host_, site, tensors);
  if (const auto* reason = std::get_if<std::string>(&located)) return {nullptr, *reason};
  const auto& residence = std::get<Residence>(located);
  const HostOp::Traits& traits = op.host->traits;
  const bool is_on_cpu = residence.device == kCpu;
  const bool autocasts =
      (is_on_cpu ? ambience.autocast : ambience.accelerator_autocast).has_value();
  const bool is_cast =
      autocasts && (is_on_cpu ? traits.is_autocast : traits.is_autocast_on_accelerators);
  Form form;
  form.facts.device = residence.device;
  form.op = site.op;
  form.pattern = call.pattern;
  Verdict verdict;
  verdict.has_exact_strides = std::ranges::all_of(tensors, &Shape::has_exact_strides);

  if (op.library != nullptr) {
    if (autocasts || !try_library(site, call, form, verdict)) return {nullptr, traits.reason};
    verdict.form = intern(std::move(form));
    return verdict;
  }
  if (autocasts && !is_cast && traits.is_composite &&
      op.host->hides_casts(site.operands, call.tensors)) {
    return {nullptr, "autocast converts tensors inside it"};
  }
  bool is_supported = false;
  try {
    if (op.table_name.empty() || is_cast) {
      const auto expansion = op.host->expand(site.operands, call.tensors);
      if (const auto* reason = std::get_if<std::string>(&expansion)) return {nullptr, *reason};
      form.program = widened(std::get<Program>(expansion), call);
      if (form.program.residence.device != residence.device) return {nullptr, kSeveralDevices};
    } else {
      form.program = direct_program(op, call, ambience.default_dtype);
    }
    form.program.residence = residence;
    require_decomposable(form.program, options_);
    is_supported = true;
    try_program(call, !op.table_name.empty() && !is_cast, form, verdict);
  } catch (const Error& error) {
    // Any other error is the program's mistake, which the host will report in its own words.
    const bool is_ours =
        error.kind() == ErrorKind::Unsupported || error.kind() == ErrorKind::Internal;
    return {nullptr, error.what(), is_supported && is_ours};
  }
  verdict.form = intern(std::move(form));
  return verdict;
}

std::shared_ptr<const Form> Judge::form_of_copy(const OperatorRef& op, MemoryFormat format) {
  Form form;
  form.op = op;
  form.pattern = {Handle(), static_cast<int64_t>(format)};
  form.program = {1, {{op->table_name, {{Ref{0}}, {format}}}}, {{1}}};
  form.facts = {.kind = NodeKind::Compute, .primitives = 2};
  if (op->schema->results[0].is_aliased) form.facts.aliases = {0};
  form.returns = {Form::kNew};
  return intern(std::move(form));
}

std::shared_ptr<const Form> Judge::intern(Form form) {
  CacheKey key = key_of(form);
  if (auto known = forms_.find(key)) return known;
  form.id = form_count_++;
  auto fresh = std::make_shared<const Form>(std::move(form));
  forms_.insert(std::move(key), fresh);
  return fresh;
}

}  // namespace spotweld::script
