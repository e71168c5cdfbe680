#include "spotweld/autodiff/sweep.h"

#include <functional>

#include "spotweld/autodiff/contractions.h"
#include "spotweld/autodiff/functions.h"
#include "spotweld/autodiff/transposes.h"
#include "spotweld/ir/boundary.h"
#include "spotweld/ir/builder.h"

namespace spotweld::autodiff {
namespace {

DType gradient_dtype(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

/// Undoes a broadcast from `sizes`, or makes one to them.
Value fit(Value grad, const Dims& sizes) {
  if (grad.node().sizes == sizes) return grad;
  grad = broadcast(grad, broadcast_sizes(grad.sizes(), sizes));
  const size_t added = grad.rank() - sizes.size();
  DimSet dims = 0;
  for (size_t d = 0; d < grad.rank(); ++d) {
    if (grad.size(d) != (d < added ? 1 : sizes[d - added])) dims |= dim_set(d);
  }
  return reshape(dims == 0 ? grad : sum(grad, dims), sizes);
}

class Sweeper {
 public:
  Sweeper(Graph& graph, const std::vector<bool>& active) : graph_(graph), active_(active) {}

  Sweep run(std::span<const NodeId> outputs, const std::set<NodeId>& sources) && {
    for (const NodeId output : outputs) open_cotangent_slot(output);
    while (!pending_.empty()) {
      auto next = pending_.extract(pending_.begin());
      const NodeId id = next.key();
      node_ = graph_[id];
      name_origin();
      // An index map is never saved, so it needs a cotangent slot only to keep the sweep going.
      const bool is_map = node_.is<prim::View>() || node_.is<prim::Reshape>();
      if (!sweep_.cotangent_slots.contains(id) && (!is_map || next.mapped().empty()))
        next.mapped().push_back(Box::whole(cotangent_slot_for(id)));
      const Value grad = add_up(std::move(next.mapped()), node_.sizes);
      if (sources.contains(id)) {
        sweep_.gradients[id] = grad.id();
      } else {
        pass_on(id, grad);
      }
    }
    return std::move(sweep_);
  }

  std::map<NodeId, NodeId> run(Value output, Value cotangent, const std::set<NodeId>& sources) && {
    pending_[output.id()].push_back(Box::whole(cast(cotangent, gradient_dtype(output.dtype()))));
    while (!pending_.empty()) {
      auto next = pending_.extract(pending_.begin());
      if (next.mapped().empty()) continue;
      node_ = graph_[next.key()];
      name_origin();
      const Value grad = add_up(std::move(next.mapped()), node_.sizes);
      if (sources.contains(next.key())) sweep_.gradients[next.key()] = grad.id();
      bool goes_on = false;
      for (size_t i = 0; i < node_.operands.size(); ++i) goes_on |= wants(i);
      if (goes_on) pass_on(next.key(), grad);
    }
    return std::move(sweep_.gradients);
  }

 private:
  Value cotangent_slot_for(NodeId id) {
    const Scalar zero = Scalar(0).to(gradient_dtype(graph_[id].dtype));
    const Value cotangent_slot = distinct(graph_.constant(zero, Dims(graph_[id].sizes)));
    sweep_.cotangent_slots[id] = cotangent_slot.id();
    return cotangent_slot;
  }

  void open_cotangent_slot(NodeId id) {
    if (!sweep_.cotangent_slots.contains(id))
      pending_[id].push_back(Box::whole(cotangent_slot_for(id)));
  }

  void name_origin() {
    if (node_.origin < 0) return;
    const auto [known, is_new] = origins_.emplace(node_.origin, std::ssize(graph_.origins()));
    if (is_new) graph_.begin_origin(graph_.origins()[node_.origin] + "_backward");
    graph_.resume_origin(known->second);
  }

  void pass_on(NodeId id, Value grad) {
    const auto tensor = tensors_.find(id);
    const NodeId result = tensor != tensors_.end() ? tensor->second : id;
    const Reads reads({graph_, id}, {graph_, result}, sweep_.reads);
    const auto* map = node_.as<prim::Map>();
    if (node_.is<prim::Distinct>()) tensors_[node_.operands[0]] = id;
    if (map != nullptr && map->fn == Fn::Cast && result != id) tensors_[node_.operands[0]] = result;

    bool is_empty = false;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      if (!wants(i)) continue;
      pending_[node_.operands[i]];
      is_empty |= operand(i).count() == 0;
    }
    if (node_.is<prim::Update>() && operand(0).count() == 0) {
      return give_each([&](size_t i) { return i == 0 ? zero_gradient(grad, operand(0)) : grad; });
    }
    if (node_.count() == 0 || (is_empty && !node_.is<prim::Concat>())) {
      return give_each([&](size_t i) { return zero_gradient(grad, operand(i)); });
    }
    std::visit([&](const auto& primitive) { transpose(primitive, grad, reads); }, node_.primitive);
  }

  bool wants(size_t i) const { return active_[node_.operands[i]] && carries_gradient(node_, i); }
  Value operand(size_t i) const { return {graph_, node_.operands[i]}; }

  void give(size_t i, Value grad) {
    if (!grad.is_defined()) return;
    const Value fitted = fit(grad, operand(i).sizes());
    pending_[node_.operands[i]].push_back(
        Box::whole(cast(fitted, gradient_dtype(operand(i).dtype()))));
  }

  void give_each(const std::function<Value(size_t)>& gradient_of) {
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      if (wants(i)) give(i, gradient_of(i));
    }
  }

  /// Check and Distinct. No gradient reaches the primitives without operands.
  template <typename PassesThrough>
  void transpose(const PassesThrough& /*primitive*/, Value grad, const Reads& /*reads*/) {
    give(0, grad);
  }

  void transpose(const prim::Map& map, Value grad, const Reads& reads) {
    give_each([&](size_t i) { return map_gradient(map.fn, i, grad, reads); });
  }

  void transpose(const prim::Reduce& reduce, Value grad, const Reads& reads) {
    give(0, reduce_gradient(reduce, operand(0).sizes(), grad, reads));
  }

  void transpose(const prim::View& map, Value grad, const Reads& /*reads*/) {
    pending_[node_.operands[0]].push_back(transpose_view(map, operand(0).sizes(), grad));
  }

  void transpose(const prim::Contract& contract, Value grad, const Reads& reads) {
    for (size_t i = 0; i < 2; ++i) {
      if (!wants(i)) continue;
      const Factor other{reads.operand(1 - i), contract.maps.at(1 - i)};
      pending_[node_.operands[i]].push_back(transpose_contraction(
          contract.maps.at(i), Dims(operand(i).sizes()), other, loops_of(node_), grad));
    }
  }

  void transpose(const prim::Reshape& /*reshape*/, Value grad, const Reads& /*reads*/) {
    give(0, reshape(grad, operand(0).sizes()));
  }

  void transpose(const prim::Concat& concat, Value grad, const Reads& /*reads*/) {
    const auto dim = static_cast<size_t>(concat.dim);
    int64_t start = 0;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      if (wants(i)) give(i, slice(grad, dim, start, operand(i).size(dim)));
      start += operand(i).size(dim);
    }
  }

  void transpose(const prim::Gather& /*gather*/, Value grad, const Reads& reads) {
    give(0, transpose_gather(positions(reads), operand(0).sizes(), grad));
  }

  void transpose(const prim::Scatter& /*scatter*/, Value grad, const Reads& reads) {
    give(0, gather(grad, positions(reads)));
  }

  /// As in eager, a value that another replaces has its element's gradient too.
  void transpose(const prim::Update& primitive, Value grad, const Reads& reads) {
    if (primitive.combine) refuse("an update that combines");
    const std::vector<Value> where = positions(reads, 1);
    give_each([&](size_t i) {
      return i == 0 ? gather(grad, where) : update(grad, where, grad.constant_like(0));
    });
  }

  /// The gradient of each total is a scan from the other end. No element is divided by, so a
  /// product's gradient is right at zeros.
  void transpose(const prim::Scan& forward, Value grad, const Reads& reads) {
    const bool multiplies = forward.combine == Fn::Mul;
    if (!multiplies && forward.combine != Fn::Add) refuse("a scan for extremes");
    const int64_t ahead = forward.is_reversed ? -1 : 1;
    const auto dim = static_cast<size_t>(forward.dim);
    const size_t factor = multiplies ? 0 : 1;
    const bool has_factors = factor < node_.operands.size();
    const Value totals =
        scan({Fn::Add, forward.dim, !forward.is_reversed}, grad,
             has_factors ? pad(reads.operand(factor), dim, -ahead, ahead, 0) : Value());
    give_each([&](size_t i) {
      if (i != factor) return totals;
      return totals * pad(reads.result(), dim, ahead, -ahead, multiplies ? 1 : 0);
    });
  }

  static void transpose(const prim::Loop& /*loop*/, Value /*grad*/, const Reads& /*reads*/) {
    refuse("a loop");
  }

  /// Ops attach a rule to such a node, which a graph's text leaves out.
  [[noreturn]] static void refuse(const char* what) {
    fail(ErrorKind::Unsupported, "{} has no derivative of its own", what);
  }

  void transpose(const prim::Custom& custom, Value grad, const Reads& reads) {
    std::vector<Value> inputs;
    for (size_t i = 1; i < node_.operands.size(); ++i) inputs.push_back(reads.operand(i));
    const std::vector<Value> gradients = custom.derivative->rule(grad, reads.result(), inputs);
    ensure(gradients.size() == inputs.size(), "a rule gives one gradient for each input");
    give_each([&](size_t i) { return gradients[i - 1]; });
  }

  /// Those that only count stay bare, so that they can be recognised.
  std::vector<Value> positions(const Reads& reads, size_t trailing = 0) const {
    std::vector<Value> where;
    for (size_t i = 1; i + trailing < node_.operands.size(); ++i) {
      NodeId source = node_.operands[i];
      while (graph_[source].is<prim::View>()) source = graph_[source].operands[0];
      where.push_back(graph_[source].is<prim::Iota>() ? operand(i) : reads.operand(i));
    }
    return where;
  }

  Graph& graph_;
  const std::vector<bool>& active_;
  Sweep sweep_;
  Node node_{};  // The one being differentiated: a copy, since adding nodes moves the others.
  std::map<NodeId, std::vector<Box>, std::greater<>> pending_;  // The terms of each gradient.
  std::map<NodeId, NodeId> tensors_;  // The user's tensor that an op's last node becomes.
  std::map<int, int> origins_;
};

}  // namespace

Sweep sweep_back(Graph& graph, std::span<const NodeId> outputs, const std::vector<bool>& active,
                 const std::set<NodeId>& sources) {
  return Sweeper(graph, active).run(outputs, sources);
}

std::map<NodeId, NodeId> gradients_of(Value output, Value cotangent,
                                      const std::set<NodeId>& sources) {
  Boundary boundary;
  for (const NodeId source : sources) boundary.arguments.push_back({source, true});
  const std::vector<bool> active = find_active(output.graph(), boundary);
  return Sweeper(output.graph(), active).run(output, cotangent, sources);
}

}  // namespace spotweld::autodiff
