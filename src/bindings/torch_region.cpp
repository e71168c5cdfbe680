#include "bindings/torch_region.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <utility>

#include "bindings/casters.h"
#include "bindings/devices.h"
#include "bindings/region_reports.h"
#include "spotweld/ops/out_forms.h"
#include "spotweld/runtime/stats.h"

namespace spotweld {
namespace {

class StepTimer final : public Profiler {
 public:
  void begin(const std::string& /*name*/) override {
    seconds.emplace_back();
    start_ = std::chrono::steady_clock::now();
  }
  void end() noexcept override {
    seconds.back() =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  std::vector<double> seconds;

 private:
  std::chrono::steady_clock::time_point start_;
};

/// Eager sends the gradient of an overwritten view's old elements straight to its base.
void require_no_hooked_view(const std::vector<Replay>& replays, const nb::tuple& arguments) {
  for (const Replay& replay : replays) {
    const nb::object tensor = arguments[replay.argument];
    if (!tensor.attr("_backward_hooks").is_none() && nb::cast<bool>(tensor.attr("_is_view")()))
      fail(ErrorKind::Unsupported, "it overwrites a view that has a hook");
  }
}

nb::tuple values_at(const std::vector<Ref>& refs, const std::vector<nb::object>& values) {
  nb::list list;
  for (const Ref ref : refs) list.append(values[static_cast<size_t>(ref.id)]);
  return nb::tuple(list);
}

}  // namespace

TorchRegion::TorchRegion(TorchHost& host, Program program, const Options& options,
                         std::vector<int> donated, nb::callable fallback)
    : host_(host),
      options_(options),
      whole_{{std::move(program)}, std::move(donated), Launcher(host)},
      fallback_(std::move(fallback)) {}

Region& TorchRegion::region_of(Part& part) {
  const Program& program = part.piece.program;
  if (!part.region)
    part.region.emplace(program, target_for(program.residence.device), options_, part.donated,
                        grows);
  return *part.region;
}

void TorchRegion::anticipate(const nb::list& examples) {
  if (whole_.piece.program.residence.device != kCpu) return;
  std::deque<std::tuple<DType, Dims, Dims, bool>> tensors;
  std::vector<Argument> arguments;
  for (const nb::handle example : examples) {
    if (nb::isinstance<nb::tuple>(example)) {
      const auto& [dtype, sizes, strides, needs_gradient] =
          tensors.emplace_back(nb::cast<decltype(tensors)::value_type>(example));
      arguments.push_back(
          {.dtype = dtype, .sizes = sizes, .strides = strides, .needs_gradient = needs_gradient});
    } else if (const auto number = scalar_of(example)) {
      arguments.push_back({.is_tensor = false, .number = *number});
    } else {
      return;
    }
  }
  try {
    region_of(whole_).anticipate(arguments, &host_);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
  }
}

std::shared_ptr<const Decision> TorchRegion::decide(Part& part, Loan& loan) {
  const nb::tuple arguments = loan.memory;
  const std::vector<Argument>& borrowed = loan.borrowed;
  try {
    host_.require_plain_execution();
    loan.borrowed = looks_closely ? host_.borrow_memory(loan.memory) : host_.borrow_all(arguments);
    if (std::ranges::any_of(borrowed, &Argument::needs_gradient)) host_.require_plain_recording();
    const Residence& residence = part.piece.program.residence;
    if (residence.is_current && host_.current_device() != residence.device)
      fail(ErrorKind::Unsupported, "the current device has changed since the program was compiled");
    std::shared_ptr<const Decision> decision = region_of(part).decide(borrowed, &host_);
    if (const auto* plan = std::get_if<Specialization>(decision.get()))
      require_no_hooked_view(plan->replays, arguments);
    return decision;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    return std::make_shared<const Decision>(Refusal{error.what()});
  }
}

nb::object TorchRegion::launch(Part& part, std::shared_ptr<const Decision> decision,
                               const nb::tuple& arguments, const Loan& loan, nb::handle explainer) {
  const std::vector<Argument>& borrowed = loan.borrowed;
  const Specialization* plan = std::get_if<Specialization>(decision.get());
  const Program& program = part.piece.program;
  if (explainer && nb::cast<bool>(explainer.attr("wants_reports")))
    report(part, *plan, borrowed, explainer);
  try {
    const std::shared_ptr<ConstantStore> constants =
        plan->frozen.graphs.empty()
            ? nullptr
            : part.weights.store_for(program.constants, plan->written, arguments, borrowed);
    StepTimer timer;
    nb::object results = part.launcher.launch(
        {std::move(decision), plan}, loan.memory, borrowed,
        {constants.get(), explainer && program.residence.device == kCpu ? &timer : nullptr, grows,
         &arguments});
    if (explainer) explainer.attr("timed")(timer.seconds);
    if (explainer) explainer.attr("ran")(arguments, results);
    return results;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Internal && program.residence.device == kCpu)
      make_earlier_writes(program, arguments);
    throw;
  }
}

void TorchRegion::report(const Part& part, const Specialization& plan,
                         std::vector<Argument> borrowed, nb::handle explainer) const {
  const Program& program = part.piece.program;
  auto* preview = nb::cast<Target*>(explainer.attr("preview"));
  if (preview == nullptr || program.residence.device != kCpu)
    return report_launch(explainer, program, plan, borrowed);
  for (Argument& argument : borrowed) argument.device = preview->device();
  const auto theirs = Region(program, *preview, options_, part.donated).decide(borrowed, &host_);
  if (const auto* refusal = std::get_if<Refusal>(theirs.get()))
    return report_fallback(explainer, program.calls, refusal->reason);
  report_launch(explainer, program, std::get<Specialization>(*theirs), borrowed);
}

void TorchRegion::make_earlier_writes(const Program& program, const nb::tuple& arguments) const {
  auto calls = std::span(program.calls).first(program.calls.size() - 1);
  while (!calls.empty() && !may_mutate(calls.back())) calls = calls.first(calls.size() - 1);
  std::vector<nb::object> values;
  for (const nb::handle argument : arguments) values.push_back(nb::borrow(argument));
  try {
    for (const Call& call : calls) {
      // An op that fails may have written a part, so it is tried on a copy first.
      const std::span<const Operand> targets = ops::destinations_of(call);
      if (!targets.empty() && std::holds_alternative<Ref>(targets[0].value)) {
        std::vector<nb::object> trial = values;
        for_each_ref(targets, [&](Ref ref) { trial[ref.id] = values[ref.id].attr("clone")(); });
        host_.run(call, trial, kCpu);
      }
      for (const nb::handle result : host_.run(call, values, kCpu))
        values.push_back(nb::borrow(result));
    }
  } catch (const nb::python_error&) {
    return;  // This is the op that failed, and the kernels' error says where it is.
  }
}

nb::object TorchRegion::run_observed(nb::handle explainer, const nb::args& arguments) {
  Loan loan{arguments};
  std::shared_ptr<const Decision> decision = decide(whole_, loan);
  const auto* refusal = std::get_if<Refusal>(decision.get());
  if (refusal == nullptr) return launch(whole_, std::move(decision), arguments, loan, explainer);
  if (refusal->split) return run_in_pieces(arguments, *refusal, explainer);

  note_fallback(refusal->reason);
  if (explainer) report_fallback(explainer, whole_.piece.program.calls, refusal->reason);
  nb::object results = fallback_(refusal->reason, *arguments);
  if (explainer) explainer.attr("ran")(arguments, results);
  return results;
}

nb::object TorchRegion::run_in_pieces(const nb::tuple& arguments, const Refusal& first,
                                      nb::handle explainer) {
  const Program& program = whole_.piece.program;
  if (!lifetimes_) lifetimes_.emplace(program);
  std::vector<nb::object> values(lifetimes_->last_use.size());
  for (size_t i = 0; i < arguments.size(); ++i) values[i] = arguments[i];

  struct Stretch {
    int first;
    int last;
    std::optional<Refusal> refusal = {};  // With a call, that counts from `first`.
  };
  // The next is last.
  std::vector<Stretch> pending{{0, static_cast<int>(program.calls.size()), first}};
  while (!pending.empty()) {
    auto [begin, end, refusal] = std::move(pending.back());
    pending.pop_back();
    if (begin == end) continue;
    if (!refusal) refusal = run_piece(begin, end, values, explainer);
    if (!refusal) continue;
    const std::optional<Split>& split = refusal->split;
    if (split && end - begin > 1) {
      const int at = begin + split->call;
      const bool is_boundary = split->kind == Split::Kind::Boundary;
      pending.push_back({is_boundary ? at : at + 1, end});
      if (!is_boundary) pending.push_back({at, at + 1, std::move(refusal)});
      pending.push_back({begin, at});
      continue;
    }
    if (!split || split->kind == Split::Kind::Refused) note_fallback(refusal->reason);
    for (int call = begin; call < end; ++call)
      run_in_pytorch(call, refusal->reason, values, explainer);
  }
  nb::tuple results = values_at(program.results, values);
  return results.size() == 1 ? nb::object(results[0]) : std::move(results);
}

std::optional<Refusal> TorchRegion::run_piece(int first, int last, std::vector<nb::object>& values,
                                              nb::handle explainer) {
  auto known = parts_.find({first, last});
  if (known == parts_.end()) {
    known =
        parts_
            .try_emplace({first, last}, piece_of(whole_.piece.program, *lifetimes_, first, last),
                         std::vector<int>(), Launcher(host_))
            .first;
  }
  Part& part = known->second;
  const nb::tuple arguments = values_at(part.piece.arguments, values);
  Loan loan{arguments};
  std::shared_ptr<const Decision> decision = decide(part, loan);
  if (const auto* refusal = std::get_if<Refusal>(decision.get())) return *refusal;

  const nb::object results = launch(part, std::move(decision), arguments, loan, explainer);
  const std::vector<Ref>& made = part.piece.results;
  for (size_t i = 0; i < made.size(); ++i)
    values[static_cast<size_t>(made[i].id)] = made.size() == 1 ? results : nb::object(results[i]);
  drop_dead(part.piece.arguments, last, values);
  return std::nullopt;
}

void TorchRegion::run_in_pytorch(int call, const std::string& reason,
                                 std::vector<nb::object>& values, nb::handle explainer) const {
  const Program& program = whole_.piece.program;
  const auto only = std::span(program.calls).subspan(static_cast<size_t>(call), 1);
  if (explainer) report_fallback(explainer, only, reason);
  const nb::object results = host_.run(only[0], values, program.residence.device);
  ensure(nb::len(results) == static_cast<size_t>(only[0].result_count),
         "PyTorch gives as many results as it did when it was traced");
  std::vector<Ref> operands;
  for_each_ref(only[0].operands, [&](Ref ref) { operands.push_back(ref); });
  if (explainer) explainer.attr("ran")(values_at(operands, values), results);
  auto next = values.begin() + lifetimes_->first_result[call];
  for (const nb::handle result : results) *next++ = nb::borrow(result);
  drop_dead(operands, call + 1, values);
}

void TorchRegion::drop_dead(const std::vector<Ref>& read, int next_call,
                            std::vector<nb::object>& values) const {
  for (const Ref ref : read) {
    if (lifetimes_->last_use[ref.id] < next_call) values[static_cast<size_t>(ref.id)].reset();
  }
}

void TorchRegion::note_fallback(const std::string& reason) const {
  if (options_.strict)
    fail(ErrorKind::Unsupported, "strict forbids leaving this call to PyTorch: {}", reason);
  ++stats().fallbacks;
}

}  // namespace spotweld
