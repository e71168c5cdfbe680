#include "spotweld/passes/updates.h"

#include <algorithm>

namespace spotweld {
namespace {

/// What a node reads of the memory that one update is about to overwrite.
enum class Reading : uint8_t {
  Nothing,
  Replaced,  ///< Each element reads only the one that the update's own element replaces.
  Anywhere,
};

Layout layout_of(const Node& input) {
  return {input.sizes, input.as<prim::Input>()->strides, input.as<prim::Input>()->offset};
}

class UpdateOrderer {
 public:
  UpdateOrderer(const Graph& graph, const Table<ScatterSum>& sums)
      : graph_(graph),
        sums_(sums),
        order_{Table<char>(graph.size()), Table<std::vector<NodeId>>(graph.size()),
               Table<char>(graph.size())},
        last_user_(graph.size(), -1),
        last_direct_user_(graph.size(), -1),
        is_result_(graph.size()),
        changes_argument_(graph.size()) {
    for (const Result& result : graph.results()) is_result_[result.node] = 1;
    for (NodeId id = 0; id < graph.size(); ++id) {
      for_each_input(id, [&](NodeId input) {
        last_user_[input] = id;
        if (!graph[id].is<prim::View>()) last_direct_user_[input] = id;
      });
    }
  }

  UpdateOrder run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) order_.extends_base[id] = can_extend(id) ? 1 : 0;
    for (const Result& result : graph_.results()) {
      NodeId first = result.node;
      while (order_.extends_base[first] != 0) first = *sums_[first].base;
      if (is_sum(first) && overwrites_base(result, first)) changes_argument_[first] = 1;
    }
    const std::vector<NodeId> checks = early_checks();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (order_.extends_base[id] == 0 && changes_argument_[id] == 0) continue;
      std::vector<NodeId>& earlier = order_.waits_for[id];
      if (changes_argument_[id] != 0) earlier = checks;
      add_readers(id, earlier);
    }
    std::vector<NodeId> all_checks;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].is<prim::Check>()) all_checks.push_back(id);
      if (graph_[id].is<prim::Call>()) order_.waits_for[id] = all_checks;
    }
    return std::move(order_);
  }

 private:
  bool is_sum(NodeId id) const { return !sums_[id].scatters.empty() && !sums_[id].is_taken; }

  /// The values and positions of a sum's scatters.
  template <typename Visit>
  void for_each_scattered(NodeId sum, Visit visit) const {
    for (const NodeId scatter : sums_[sum].scatters) {
      for (size_t i = 0; i <= graph_[scatter].rank(); ++i) visit(graph_[scatter].operands[i]);
    }
  }

  /// A sum counts as one node, which reads what its parts read.
  template <typename Visit>
  void for_each_input(NodeId id, Visit visit) const {
    if (is_sum(id)) {
      for_each_scattered(id, visit);
      if (sums_[id].base) visit(*sums_[id].base);
    } else if (!sums_[id].is_taken) {
      for (const NodeId operand : graph_[id].operands) visit(operand);
    }
  }

  bool can_extend(NodeId id) const {
    if (!is_sum(id) || !sums_[id].base || sums_[id].channel) return false;
    const NodeId base = *sums_[id].base;
    bool scatters_base = false;
    for_each_scattered(id, [&](NodeId input) { scatters_base |= input == base; });
    return is_sum(base) && is_result_[base] == 0 && last_direct_user_[base] == id && !scatters_base;
  }

  bool overwrites_base(const Result& result, NodeId sum) const {
    if (!sums_[sum].base) return false;
    const auto* input = graph_[*sums_[sum].base].as<prim::Input>();
    return input != nullptr && input->argument == result.argument;
  }

  /// The checks that need no update to have run.
  std::vector<NodeId> early_checks() const {
    std::vector<NodeId> checks;
    Table<char> is_late(graph_.size());
    bool has_late_check = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      bool late = order_.extends_base[id] != 0 || changes_argument_[id] != 0 ||
                  (has_late_check && graph_[id].is<prim::Call>());
      for_each_input(id, [&](NodeId input) { late |= is_late[input] != 0; });
      is_late[id] = late ? 1 : 0;
      if (!graph_[id].is<prim::Check>()) continue;
      has_late_check |= late;
      if (!late) checks.push_back(id);
    }
    return checks;
  }

  /// What a node reads if it is a window on the memory of `base`: an Input, or a View of a sum.
  Reading window_on(NodeId base, const Node& node, const Dims& sizes,
                    const std::optional<prim::View>& slice) const {
    const auto* memory = graph_[base].as<prim::Input>();
    if (memory == nullptr) {
      if (!node.is<prim::View>() || node.operands[0] != base) return Reading::Nothing;
      const bool is_same = slice && node.sizes == sizes && *node.as<prim::View>() == *slice;
      return is_same ? Reading::Replaced : Reading::Anywhere;
    }
    const auto* input = node.as<prim::Input>();
    if (input == nullptr || input->argument != memory->argument) return Reading::Nothing;
    const bool is_same =
        slice && layout_of(node) == seen_through(layout_of(graph_[base]), *slice, sizes);
    return is_same ? Reading::Replaced : Reading::Anywhere;
  }

  /// Follows the old contents from their windows through the nodes that come before `update`. Those
  /// with a user after it are what the program would hold in tensors of their own at that moment.
  void add_readers(NodeId update, std::vector<NodeId>& readers) {
    const NodeId base = *sums_[update].base;
    const bool is_argument = graph_[base].is<prim::Input>();
    const std::optional<prim::View> slice = replaced_slice(graph_, update);
    const Dims& sizes = graph_[graph_[sums_[update].scatters[0]].operands[0]].sizes;
    const NodeId first = is_argument ? 0 : base;
    const NodeId last = is_argument ? graph_.size() - 1 : last_user_[base];
    Table<Reading> reading(last - first + 1);
    const auto read_by = [&](NodeId id) {
      return id < first ? Reading::Nothing : reading[id - first];
    };
    const auto keep = [&](NodeId id) {
      order_.must_store[id] = 1;
      readers.push_back(id);
      reading[id - first] = Reading::Nothing;  // Its users may run at any time.
    };
    if (!is_argument) reading[0] = Reading::Anywhere;
    for (NodeId id = is_argument ? 0 : base + 1; id <= last; ++id) {
      const Node& node = graph_[id];
      Reading& own = reading[id - first] = window_on(base, node, sizes, slice);
      if (own == Reading::Nothing && id < update) {
        for_each_input(id, [&](NodeId input) { own = std::max(own, read_by(input)); });
        if (own != Reading::Nothing && !node.is<prim::Map>()) own = Reading::Anywhere;
      }
      if (own == Reading::Nothing) continue;
      if (last_user_[id] > update || is_result_[id] != 0 || is_sum(id)) {
        keep(id);
      } else if (node.is<prim::Check>()) {
        readers.push_back(id);
      }
    }
    for_each_scattered(update, [&](NodeId input) {
      if (read_by(input) == Reading::Anywhere) keep(input);
    });
  }

  const Graph& graph_;
  const Table<ScatterSum>& sums_;
  UpdateOrder order_;
  Table<NodeId> last_user_;
  Table<NodeId> last_direct_user_;  // That is no View.
  Table<char> is_result_;
  Table<char> changes_argument_;  // By sum: it is the first that is built in an argument's memory.
};

}  // namespace

UpdateOrder order_updates(const Graph& graph, const Table<ScatterSum>& sums) {
  return UpdateOrderer(graph, sums).run();
}

}  // namespace spotweld
