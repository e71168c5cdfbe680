#include "spotweld/passes/simplify.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"

namespace spotweld {
namespace {

std::optional<Scalar> constant_of(const Node& node) {
  const auto* constant = node.as<prim::Constant>();
  return constant != nullptr ? std::optional(constant->value) : std::nullopt;
}

/// Whether every value of `from` survives a cast to `to`.
bool is_exact(DType from, DType to) {
  if (from == DType::Bool) return true;
  if (is_float(from) != is_float(to)) return false;
  return byte_size(to) > byte_size(from);
}

/// Builds each node's replacement in a new graph. The node's operands are already replaced.
class Simplifier {
 public:
  Simplifier(Graph& graph, const ContractionRule& rule) : graph_(graph), rule_(rule) {}

  Value add(Node node) {
    if (node.count() == 0) return graph_.constant(Scalar(0).to(node.dtype), node.sizes);
    const std::optional<Value> simpler =
        std::visit([&](auto& primitive) { return rewrite(primitive, node); }, node.primitive);
    return simpler ? *simpler : graph_.add(std::move(node));
  }

 private:
  using Rewritten = std::optional<Value>;

  Value operand(const Node& node, size_t i) { return {graph_, node.operands[i]}; }

  static Rewritten rewrite(prim::Constant& /*constant*/, Node& /*node*/) { return std::nullopt; }

  static Rewritten rewrite(prim::Scan& /*scan*/, Node& /*node*/) { return std::nullopt; }
  static Rewritten rewrite(prim::Sort& /*sort*/, Node& /*node*/) { return std::nullopt; }
  static Rewritten rewrite(prim::Loop& /*loop*/, Node& /*node*/) { return std::nullopt; }
  static Rewritten rewrite(prim::Call& /*call*/, Node& /*node*/) { return std::nullopt; }
  static Rewritten rewrite(prim::Project& /*project*/, Node& /*node*/) { return std::nullopt; }

  static Rewritten rewrite(prim::Input& input, Node& node) {
    for (size_t d = 0; d < node.rank(); ++d) input.strides[d] *= node.sizes[d] == 1 ? 0 : 1;
    return std::nullopt;
  }

  Rewritten rewrite(prim::Iota& /*iota*/, Node& node) {
    return node.count() == 1 ? Rewritten(graph_.constant(0, node.sizes)) : std::nullopt;
  }

  Rewritten rewrite(prim::Map& map, Node& node) {
    SmallVector<Scalar, 3> constants;
    for (const NodeId id : node.operands) {
      if (const auto constant = constant_of(graph_[id])) constants.push_back(*constant);
    }
    if (constants.size() == node.operands.size()) {
      return graph_.constant(evaluate(map.fn, node.dtype, constants), node.sizes);
    }
    if (const Rewritten same = drop_idle(map.fn, node)) return same;
    return map_before_broadcast(node);
  }

  Rewritten drop_idle(Fn fn, const Node& node) {
    const Value first = operand(node, 0);
    const auto is = [&](size_t i, double number) {
      return constant_of(operand(node, i).node()) == Scalar(number).to(node.dtype);
    };
    if (fn == Fn::Cast) {
      if (first.dtype() == node.dtype) return first;
      const auto* inner = first.node().as<prim::Map>();
      if (inner == nullptr || inner->fn != Fn::Cast) return std::nullopt;
      const Value source = operand(first.node(), 0);
      if (source.dtype() == node.dtype && is_exact(node.dtype, first.dtype())) return source;
    }
    if (fn == Fn::Select) {
      if (const auto condition = constant_of(first.node())) {
        return operand(node, condition->as_bool() ? 1 : 2);
      }
    }
    if ((fn == Fn::Mul || fn == Fn::Div) && is(1, 1.0)) return first;
    if (fn == Fn::Mul && is(0, 1.0)) return operand(node, 1);
    // x + 0.0 is not idle: it clears a negative zero.
    if ((fn == Fn::Add && is(1, -0.0)) || (fn == Fn::Sub && is(1, 0.0))) return first;
    return std::nullopt;
  }

  /// Shows the partitioner how little work there really is.
  Rewritten map_before_broadcast(const Node& node) {
    DimSet varying = 0;
    for (const NodeId id : node.operands) varying |= varying_dims(graph_[id]);
    bool shrinks = false;
    for (size_t d = 0; d < node.rank(); ++d) shrinks |= node.sizes[d] > 1 && !contains(varying, d);
    if (!shrinks) return std::nullopt;
    Node smaller = node;
    prim::View same{Dims(node.rank()), std::vector(node.rank(), Dims(node.rank()))};
    for (size_t d = 0; d < node.rank(); ++d) {
      (contains(varying, d) ? same.steps[d][d] : smaller.sizes[d]) = 1;
    }
    for (NodeId& id : smaller.operands)
      id = add({same, graph_[id].dtype, smaller.sizes, {id}}).id();
    return add({same, node.dtype, node.sizes, {add(std::move(smaller)).id()}});
  }

  Rewritten rewrite(prim::Reduce& reduce, Node& node) {
    const Value x = operand(node, 0);
    if (x.count() == 0) return graph_.constant(identity_of(reduce.combine, node.dtype), node.sizes);
    if (x.count() != node.count()) return std::nullopt;
    // One element still meets the identity: a sum clears a negative zero.
    const Value identity = graph_.constant(identity_of(reduce.combine, node.dtype), node.sizes);
    return add({prim::Map{reduce.combine}, node.dtype, node.sizes, {identity.id(), x.id()}});
  }

  Rewritten rewrite(prim::View& view, Node& node) {
    const Node& source = operand(node, 0).node();
    bool is_identity = source.sizes == node.sizes;
    for (size_t d = 0; d < source.rank(); ++d) {
      for (size_t k = 0; k < node.rank(); ++k) {
        if (node.sizes[k] == 1) view.steps[d][k] = 0;
        is_identity &= view.steps[d][k] == (d == k && node.sizes[k] > 1 ? 1 : 0);
      }
    }
    if (is_identity) return operand(node, 0);
    if (const auto constant = constant_of(source)) return graph_.constant(*constant, node.sizes);
    if (const auto* inner = source.as<prim::View>()) {
      return add({compose(*inner, view, node.rank()), node.dtype, node.sizes, source.operands});
    }
    if (const auto* input = source.as<prim::Input>()) {
      const prim::View memory = compose({{input->offset}, {input->strides}}, view, node.rank());
      return add({prim::Input{input->argument, memory.steps[0], memory.starts[0]}, node.dtype,
                  node.sizes});
    }
    // One of several stacked tensors, such as the real part of complex numbers.
    if (const auto* stack = source.as<prim::Concat>()) {
      const auto is_layer = [&](NodeId id) { return graph_[id].sizes[stack->dim] == 1; };
      if (std::ranges::all_of(source.operands, is_layer) &&
          std::ranges::all_of(view.steps[stack->dim], [](int64_t step) { return step == 0; })) {
        const NodeId layer = source.operands[std::exchange(view.starts[stack->dim], 0)];
        return add({view, node.dtype, node.sizes, {layer}});
      }
    }
    return std::nullopt;
  }

  static Rewritten rewrite(prim::Attention& /*attention*/, Node& /*node*/) { return std::nullopt; }
  static Rewritten rewrite(prim::Quantized& /*quantized*/, Node& /*node*/) { return std::nullopt; }

  /// Afterwards a map moves along a loop only where its operand's value can change.
  Rewritten rewrite(prim::Contract& contract, Node& node) {
    if (element_count(contract.summed) == 0)
      return graph_.constant(Scalar(0).to(node.dtype), node.sizes);
    const Dims loops = loops_of(node);
    DimSet moving = 0;
    for (size_t i = 0; i < 2; ++i) {
      prim::View& map = contract.maps.at(i);
      if (const Node& seen = operand(node, i).node(); seen.is<prim::View>()) {
        map = compose(*seen.as<prim::View>(), map, loops.size());
        node.operands[i] = seen.operands[0];
      }
      const DimSet varying = varying_dims(operand(node, i).node());
      for (size_t d = 0; d < map.steps.size(); ++d) {
        for (size_t k = 0; k < loops.size(); ++k)
          map.steps[d][k] *= contains(varying, d) && loops[k] > 1 ? 1 : 0;
      }
      moving |= moving_loops(map, loops);
      for (size_t k = loops.size(); k-- > node.rank();) {
        if (loops[k] > 1) continue;
        for (Dims& steps : map.steps) steps.erase(steps.begin() + k);
      }
    }
    erase_if(contract.summed, [](int64_t size) { return size == 1; });

    Node smaller = node;
    for (size_t d = 0; d < node.rank(); ++d) smaller.sizes[d] = contains(moving, d) ? loops[d] : 1;
    const Rewritten replaced = rule_ ? rule_(graph_, smaller) : std::nullopt;
    return broadcast(replaced ? *replaced : graph_.add(std::move(smaller)), node.sizes);
  }

  /// A reshape that only splits dimensions, or adds and drops those of size 1, is a view.
  Rewritten rewrite(prim::Reshape& /*reshape*/, Node& node) {
    if (operand(node, 0).node().is<prim::Reshape>())
      node.operands = operand(node, 0).node().operands;
    const Node& source = operand(node, 0).node();
    if (const auto constant = constant_of(source)) return graph_.constant(*constant, node.sizes);
    if (const auto* input = source.as<prim::Input>();
        input != nullptr && std::ranges::none_of(input->strides, [](int64_t x) { return x < 0; })) {
      if (const auto strides = reshaped_strides({source.sizes, input->strides}, node.sizes))
        return add({prim::Input{input->argument, *strides, input->offset}, node.dtype, node.sizes});
    }
    prim::View split{Dims(source.rank()), std::vector(source.rank(), Dims(node.rank()))};
    size_t k = 0;
    for (size_t d = 0; d < source.rank(); ++d) {
      for (int64_t rest = source.sizes[d]; rest > 1; ++k) {
        if (rest % node.sizes[k] != 0) return std::nullopt;
        rest /= node.sizes[k];
        split.steps[d][k] = rest;
      }
    }
    return add({split, node.dtype, node.sizes, node.operands});
  }

  Rewritten rewrite(prim::Concat& /*concat*/, Node& node) {
    erase_if(node.operands, [&](NodeId id) { return graph_[id].count() == 0; });
    return node.operands.size() == 1 ? Rewritten(operand(node, 0)) : std::nullopt;
  }

  Rewritten rewrite(prim::Gather& /*gather*/, Node& node) {
    const auto constant = constant_of(operand(node, 0).node());
    return constant ? Rewritten(graph_.constant(*constant, node.sizes)) : std::nullopt;
  }

  Rewritten rewrite(prim::Scatter& /*scatter*/, Node& node) {
    if (operand(node, 0).count() > 0) return std::nullopt;
    return graph_.constant(Scalar(0).to(node.dtype), node.sizes);
  }

  Rewritten rewrite(prim::Update& /*update*/, Node& node) {
    if (operand(node, 0).count() > 0) return std::nullopt;
    return operand(node, node.operands.size() - 1);
  }

  Rewritten rewrite(prim::Custom& /*custom*/, Node& node) { return operand(node, 0); }
  Rewritten rewrite(prim::Distinct& /*distinct*/, Node& node) { return operand(node, 0); }

  Rewritten rewrite(prim::Check& /*check*/, Node& node) {
    const bool passes = constant_of(operand(node, 1).node()) == Scalar(true);
    return passes ? Rewritten(operand(node, 0)) : std::nullopt;
  }

  Graph& graph_;
  const ContractionRule& rule_;
};

/// The node that a result only rearranges, with the strides that put each element in the result's
/// place for it. Only for nodes that are built in memory, which would otherwise be copied from
/// there.
std::optional<Result> stored_through(const Graph& graph, const Result& result) {
  std::vector<NodeId> chain{result.node};
  while (graph[chain.back()].is<prim::View>() || graph[chain.back()].is<prim::Reshape>())
    chain.push_back(graph[chain.back()].operands[0]);
  const NodeId source = chain.back();
  const Node& node = graph[source];
  if (result.argument != Result::kFresh || source == result.node ||
      node.count() != graph[result.node].count() ||
      !(node.is<prim::Project>() || node.is<prim::Update>()))
    return std::nullopt;
  const Layout own =
      node.is<prim::Project>() ? layout_of_result(graph, source) : Layout::contiguous(node.sizes);
  Layout seen = own;
  for (auto id = chain.rbegin() + 1; id != chain.rend(); ++id) {
    if (const auto* view = graph[*id].as<prim::View>()) {
      seen = seen_through(seen, *view, graph[*id].sizes);
    } else if (seen.offset == 0 && seen.has_strides(contiguous_strides(seen.sizes))) {
      seen = Layout::contiguous(graph[*id].sizes);
    } else {
      return std::nullopt;
    }
  }
  const bool is_same = seen.offset == 0 && is_nested(seen) && seen.has_strides(result.strides);
  return is_same ? std::optional(Result{source, own.strides}) : std::nullopt;
}

template <typename Add, typename Redirect = std::identity>
void rebuild(const Graph& graph, Graph& target, Add add, Redirect redirect = {}) {
  std::vector<Result> results;
  std::ranges::transform(graph.results(), std::back_inserter(results), redirect);
  const auto at = [](NodeId id) { return static_cast<size_t>(id); };
  std::vector<bool> needed(at(graph.size()));
  for (const Result& result : results) needed[at(result.node)] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (graph[id].is<prim::Check>()) needed[at(id)] = true;
    if (!needed[at(id)]) continue;
    for (const NodeId operand : graph[id].operands) needed[at(operand)] = true;
  }

  std::vector<NodeId> replacement(at(graph.size()));
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[at(id)]) continue;
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = replacement[at(operand)];
    target.resume_origin(node.origin);
    replacement[at(id)] = add(std::move(node)).id();
  }
  for (Result& result : results) {
    result.node = replacement[at(result.node)];
    target.add_result(std::move(result));
  }
}

}  // namespace

Graph rewrite(const Graph& graph, const std::function<Value(Graph&, Node)>& rule) {
  Graph rewritten = graph.empty_copy();
  rebuild(graph, rewritten, [&](Node node) { return rule(rewritten, std::move(node)); });
  return rewritten;
}

Graph replace_nodes(const Graph& graph, const std::function<Value(Graph&, NodeId, Node)>& rule) {
  Graph replaced = graph.empty_copy();
  Table<NodeId> copies(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    replaced.resume_origin(node.origin);
    copies[id] = rule(replaced, id, std::move(node)).id();
  }
  for (Result result : graph.results()) {
    result.node = copies[result.node];
    replaced.add_result(std::move(result));
  }
  return replaced;
}

Table<int> count_users(const Graph& graph) {
  Table<int> users(graph.size());
  for (const Result& result : graph.results()) ++users[result.node];
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) ++users[operand];
  }
  return users;
}

Graph simplify(const Graph& graph, const ContractionRule& rule) {
  Graph simpler = graph.empty_copy();
  Simplifier simplifier(simpler, rule);
  rebuild(graph, simpler, [&](Node node) { return simplifier.add(std::move(node)); });
  Graph pruned = graph.empty_copy();
  rebuild(
      simpler, pruned, [&](Node node) { return pruned.add(std::move(node)); },
      [&](const Result& result) { return stored_through(simpler, result).value_or(result); });
  return pruned;
}

}  // namespace spotweld
