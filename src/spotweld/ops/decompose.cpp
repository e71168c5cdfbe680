#include "spotweld/ops/decompose.h"

#include <algorithm>

#include "spotweld/ir/reproducer.h"
#include "spotweld/ops/complex/table.h"
#include "spotweld/ops/edges.h"
#include "spotweld/ops/offer_recorder.h"
#include "spotweld/ops/out_forms.h"
#include "spotweld/ops/reinterpretation.h"
#include "spotweld/ops/sampled_products.h"
#include "spotweld/ops/split.h"
#include "spotweld/ops/standalone.h"
#include "spotweld/ops/table.h"

namespace spotweld {
namespace {

using ops::Frame;

/// The graph cannot reproduce a fault in an op's own rule, so the call is spelled out too.
Error fault_in(const Frame& frame, const Call& call, const std::exception& cause) {
  std::vector<ops::Tensor> tensors;
  return internal_error(cause, "decomposing " + to_string(describe_call(frame, call, tensors)),
                        frame.graph);
}

ops::Results results_of(Frame& frame, const Call& call) {
  const ops::OpCall op(frame, call);
  if (may_mutate(call)) ops::require_one_reading(frame, call);
  if (!call.functional.empty())
    return ops::store_in_outs(frame, op, results_of(frame, ops::functional_call(call)).tensors);
  if (ops::is_complex(frame, call)) return ops::decompose_complex(frame, call);
  const ops::Op* entry = ops::op_table().find(call.op);
  if (entry == nullptr) fail(ErrorKind::Unsupported, "the op table has no {}", call.op);
  if (entry->parameter_count > 0 && call.operands.size() > entry->parameter_count)
    fail(ErrorKind::Unsupported, "has more operands than Spotweld knows of");
  return entry->decompose(op);
}

}  // namespace

std::optional<bool> override_for(const Call& call, const Options& options) {
  const auto choice = options.decompose.find(name_of(call));
  return choice == options.decompose.end() ? std::nullopt : std::optional(choice->second);
}

std::optional<Offer> decompose_call(Frame& frame, const Call& call, bool is_offered) {
  const ops::OpCall op(frame, call);
  const ops::Op* entry = ops::op_table().find(call.op);
  const bool is_internal = entry != nullptr && entry->scope == ops::Scope::Internal;
  try {
    if (is_internal) {
      frame.graph.resume_origin(-1);
    } else {
      frame.graph.begin_origin(op.name());
    }
    std::optional<ops::OfferRecorder> recorder;
    if (is_offered && call.functional.empty() && !ops::is_complex(frame, call))
      recorder.emplace(frame, call);
    ops::Results results = results_of(frame, call);
    if (results.number) {
      frame.values.emplace_back(*results.number);
      return std::nullopt;
    }
    if (call.result_count >= 0 && std::ssize(results.tensors) != call.result_count) {
      fail(frame.is_standalone ? ErrorKind::Value : ErrorKind::Unsupported,
           "gives {} tensors, where the graph takes {}", results.tensors.size(), call.result_count);
    }
    auto offer = recorder ? std::move(*recorder).finish(results.tensors) : std::nullopt;
    for (ops::Tensor& tensor : results.tensors) ops::push(frame, std::move(tensor));
    return offer;
  } catch (const SplitError&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw fault_in(frame, call, op.locate(error));
    if (is_internal) throw;
    if (error.kind() == ErrorKind::Unsupported)
      throw SplitError({Split::Kind::Refused, frame.call}, op.locate(error).what());
    throw op.locate(error);
  } catch (const std::logic_error& error) {
    throw fault_in(frame, call, error);
  }
}

Decomposed decompose(const Program& program, std::span<const ArgumentSpec> arguments,
                     const Options& options, const MayKeep& may_keep,
                     Circumstances* circumstances) {
  if (std::ssize(arguments) != program.argument_count) {
    fail(ErrorKind::Value, "the program takes {} arguments, but got {}", program.argument_count,
         arguments.size());
  }
  Decomposed decomposed;
  Frame frame{decomposed.graph, options, program.default_dtype, program.argument_count,
              program.residence.conventions};
  frame.circumstances = circumstances;
  frame.is_standalone = program.is_standalone;
  decomposed.graph.keep_markers(program.is_standalone &&
                                std::ranges::count(program.calls, ops::kGradOp, &Call::op) > 0);
  for (int i = 0; i < program.argument_count; ++i) {
    const auto* tensor = std::get_if<TensorSpec>(&arguments[i]);
    if (tensor != nullptr && tensor->device == kCpu && program.residence.device != kCpu)
      frame.on_cpu.insert(i);
  }
  frame.values.reserve(arguments.size() + 2 * program.calls.size());
  ops::Edges edges(frame, arguments, program.private_values);
  for (const Call& call : program.calls) {
    const bool is_offered = may_keep && call.op != kProductOp &&
                            override_for(call, options) != true && may_keep(name_of(call));
    if (std::optional<Offer> offer = decompose_call(frame, call, is_offered)) {
      decomposed.offers.push_back(std::move(*offer));
    } else {
      require_decomposable(call, options);
      if (call.op == "index.Tensor") ops::sample_last_tensor(frame, program);
    }
    edges.note_uses(call);
    ++frame.call;
  }
  edges.finish(program.results, decomposed);
  decomposed.seed_count = frame.seed_count;
  return decomposed;
}

int count_results(const Call& call, std::span<const ArgumentSpec> arguments, DType default_dtype) {
  Graph graph;
  const Options options;
  Frame frame{graph, options, default_dtype, static_cast<int>(arguments.size())};
  const ops::Edges edges(frame, arguments, {});
  const ops::Op* entry = ops::op_table().find(call.op);
  ensure(entry != nullptr, "the op is in the table");
  return static_cast<int>(entry->decompose(ops::OpCall(frame, call)).tensors.size());
}

void require_decomposable(const Call& call, const Options& options) {
  if (override_for(call, options) == false)
    fail(ErrorKind::Unsupported, "the option decompose keeps {} whole", name_of(call));
}

void require_decomposable(const Program& program, const Options& options) {
  for (const Call& call : program.calls) require_decomposable(call, options);
}

bool is_known_name(std::string_view name) {
  static const std::vector<std::string> ops = ops::op_table().names();
  const std::string stem = std::string(name) + ".";
  const auto overload = std::ranges::lower_bound(ops, stem);
  return name.find('.') == std::string_view::npos &&
         (is_known_op(name) || (overload != ops.end() && overload->starts_with(stem)));
}

bool is_known_op(std::string_view op) {
  const ops::Op* entry = ops::op_table().find(op);
  return entry != nullptr && entry->scope == ops::Scope::Anywhere;
}

bool may_mutate(const Call& call) {
  if (!call.functional.empty()) return true;
  const ops::Op* entry = ops::op_table().find(call.op);
  return entry != nullptr && entry->may_write != nullptr && entry->may_write(call);
}

bool may_mutate(const Program& program) {
  return std::ranges::any_of(program.calls, [](const Call& call) { return may_mutate(call); });
}

}  // namespace spotweld
