#include "spotweld/compiler/opaque_calls.h"

#include <algorithm>
#include <map>

#include "spotweld/compiler/loop_runner.h"
#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"
#include "spotweld/ops/decompose.h"
#include "spotweld/passes/constants.h"
#include "spotweld/passes/segments.h"
#include "spotweld/passes/simplify.h"
#include "spotweld/support/table.h"

namespace spotweld {
namespace {

/// Gives the call's results.
std::vector<Value> add_call(Graph& graph, const prim::Call& call, const NodeIds& operands) {
  const NodeId node = graph.add({call, DType::Bool, {}, operands}).id();
  std::vector<Value> results;
  for (const TensorType& type : call.results()) {
    const prim::Project project{static_cast<int>(results.size())};
    results.push_back(graph.add({project, type.dtype, type.layout.sizes, {node}}));
  }
  return results;
}

/// False if the value was there before the call, as it is when a call is repeated.
bool is_made_by(const Graph& graph, const Offer& offer, NodeId id) {
  return id >= offer.begin && !graph[id].operands.empty();
}

/// The nodes after each call read its results, so its decomposition is mostly dead. It also drops
/// the markers. `taken` are the offers, by the number of their callee.
Graph replace_calls(const Graph& graph, const std::vector<const Offer*>& taken,
                    const std::vector<ProvidedCall>& provided) {
  Graph target = graph.empty_copy();
  Table<NodeId> copies(graph.size());
  const auto copies_of = [&](NodeIds ids) {
    for (NodeId& id : ids) id = copies[unmarked(graph, id)];
    return ids;
  };
  int next = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is_marker()) {
      Node node = graph[id];
      node.operands = copies_of(node.operands);
      target.resume_origin(node.origin);
      copies[id] = target.add(std::move(node)).id();
    }
    for (; next < std::ssize(taken) && taken[next]->end == id + 1; ++next) {
      const Offer& offer = *taken[next];
      const TypedCall& call = provided[next].call;
      target.resume_origin(offer.origin);
      const std::vector<Value> results =
          add_call(target, {next, call.inputs, call.outputs}, copies_of(offer.inputs));
      for (size_t i = 0; i < results.size(); ++i) {
        const NodeId old = offer.results[i];
        if (is_made_by(graph, offer, old)) copies[old] = cast(results[i], graph[old].dtype).id();
      }
    }
  }
  for (Result result : graph.results()) {
    result.node = copies[unmarked(graph, result.node)];
    target.add_result(std::move(result));
  }
  return target;
}

/// Shows a contraction as [stack..., m, k] by [stack..., k, n]. Nothing if the target declines it.
std::optional<Value> offer_product(Graph& graph, const Node& node, const Target& target,
                                   std::vector<ProvidedCall>& provided) {
  const Dims loops = loops_of(node);
  if (element_count(loops) == 0) return std::nullopt;
  const auto& maps = node.product()->maps;
  const DimSet left = moving_loops(maps[0], loops);
  const DimSet right = moving_loops(maps[1], loops);
  enum Role : uint8_t { Stack, Rows, Columns, Summed };
  std::array<Dims, 4> by_role;
  for (size_t k = 0; k < loops.size(); ++k) {
    const Role role = k >= node.rank()      ? Summed
                      : !contains(right, k) ? Rows
                      : contains(left, k)   ? Stack
                                            : Columns;
    by_role.at(role).push_back(static_cast<int64_t>(k));
  }
  const auto sizes_of = [&](const Dims& which) {
    Dims sizes;
    for (const int64_t loop : which) sizes.push_back(loops[loop]);
    return sizes;
  };
  const auto order = [&](Role first, Role second) {
    Dims which = by_role[Stack];
    for (const Role role : {first, second})
      which.insert(which.end(), by_role.at(role).begin(), by_role.at(role).end());
    return which;
  };
  const auto matrices = [&](Role first, Role second) {
    Dims sizes = sizes_of(by_role[Stack]);
    for (const Role role : {first, second})
      sizes.push_back(element_count(sizes_of(by_role.at(role))));
    return TensorType{node.dtype, Layout::contiguous(sizes)};
  };
  TypedCall call{{std::string(kProductOp), {{Ref{0}}, {Ref{1}}}},
                 {matrices(Rows, Summed), matrices(Summed, Columns)},
                 {matrices(Rows, Columns)}};
  std::unique_ptr<Callee> callee = target.provide(call);
  if (callee == nullptr) return std::nullopt;

  const auto factor = [&](size_t i, const Dims& which) {
    const Value seen = seen_along({{graph, node.operands[i]}, maps.at(i)}, loops, which);
    return reshape(seen, call.inputs[i].layout.sizes).id();
  };
  const NodeIds operands{factor(0, order(Rows, Summed)), factor(1, order(Summed, Columns))};
  const prim::Call opaque{static_cast<int>(provided.size()), call.inputs, call.outputs};
  provided.push_back({std::move(callee), std::move(call)});
  const Dims made = order(Rows, Columns);
  Dims back(made.size());
  for (size_t d = 0; d < made.size(); ++d) back[made[d]] = static_cast<int64_t>(d);
  return permute(reshape(add_call(graph, opaque, operands)[0], sizes_of(made)), back);
}

Value call_routine(Graph& graph, const Node& node, Target& target, const Options& options,
                   std::vector<ProvidedCall>& provided) {
  if (node.count() == 0) return graph.constant(Scalar(0).to(node.dtype), node.sizes);
  std::unique_ptr<Callee> callee = node.is<prim::Loop>()
                                       ? make_loop_runner(graph, node, target, options)
                                       : target.routine(graph, node);
  if (callee == nullptr) {
    fail(ErrorKind::Unsupported, "{} needs a routine of Spotweld's, which {}",
         node.origin < 0 ? "a node" : graph.origins()[node.origin],
         target.runs_here() ? "runs only on the CPU" : "an object cannot hold");
  }
  TypedCall call{
      {std::string(callee->name()), {}}, {}, {{node.dtype, Layout::contiguous(node.sizes)}}};
  for (const NodeId operand : node.operands) {
    call.call.operands.emplace_back().value = Ref{static_cast<int>(call.inputs.size())};
    call.inputs.push_back({graph[operand].dtype, Layout::contiguous(graph[operand].sizes)});
  }
  const prim::Call opaque{static_cast<int>(provided.size()), call.inputs, call.outputs};
  provided.push_back({std::move(callee), std::move(call)});
  return add_call(graph, opaque, node.operands)[0];
}

}  // namespace

std::optional<Graph> insert_opaque_calls(const Graph& graph, std::span<const Offer> offers,
                                         Target& target, const Options& options,
                                         std::vector<ProvidedCall>& provided) {
  if (options.interpret) return std::nullopt;
  std::vector<const Offer*> taken;
  for (const Offer& offer : offers) {
    TypedCall call = offer.call;
    std::unique_ptr<Callee> callee = target.provide(call);
    const auto is_new = [&](NodeId id) { return is_made_by(graph, offer, id); };
    if (callee == nullptr) {
      require_decomposable(call.call, options);
    } else if (std::ranges::any_of(offer.results, is_new)) {
      taken.push_back(&offer);
      provided.push_back({std::move(callee), std::move(call)});
    }
  }
  const bool takes_products = target.provides(kProductOp);
  std::optional<Graph> current;
  if (!taken.empty()) current = replace_calls(graph, taken, provided);
  if (target.device() == kCpu && target.runs_here()) {
    if (auto reduced = reduce_by_segments(current ? *current : graph, target.limits()))
      current = std::move(reduced);
  }
  bool has_routines = false;
  for (NodeId id = 0; id < graph.size(); ++id) has_routines |= graph[id].is_routine();
  if (!current && !takes_products && !has_routines) return std::nullopt;
  if (!current) current = replace_calls(graph, taken, provided);
  return rewrite(*current, [&](Graph& into, Node node) {
    if (node.is<prim::Loop>()) node = hoist_from_loop(into, std::move(node), target.limits());
    if (node.is_routine()) return call_routine(into, node, target, options, provided);
    const bool is_offered = takes_products && node.is<prim::Contract>();
    const auto call = is_offered ? offer_product(into, node, target, provided) : std::nullopt;
    return call ? *call : into.add(std::move(node));
  });
}

}  // namespace spotweld
