#include "spotweld/kernel/loop_nest.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

namespace spotweld {
namespace {

using LoopId = int;
constexpr int kLast = std::numeric_limits<int>::max();

/// What is known of a loop while statements are being placed in it.
struct Scope {
  LoopId parent;
  AxisSet open;  ///< Its axis and those of the loops around it.
  /// A pass of level n can start when the passes below n, in the same parent, have ended.
  int level;
  bool overwrites = false;
  std::unordered_set<ExprId> computed = {};
  std::unordered_set<ExprId> filled = {};
  std::unordered_map<ExprId, int> levels = {};
};

class NestBuilder {
 public:
  NestBuilder(const Kernel& kernel, const std::vector<AxisId>& order)
      : kernel_(kernel), order_(order) {
    loops_.add({-1});
    scopes_.add({-1, 0, 0});
  }

  LoopNest run(int row_count) {
    LoopId row = 0;
    for (int depth = 0; depth < row_count; ++depth) {
      row = child(row, order_[static_cast<size_t>(depth)], kLast);
      loops_[row].row = depth;
    }
    for (size_t number = 0; number < kernel_.effects.size(); ++number) {
      const Effect& effect = kernel_.effects[number];
      const LoopId inner = open_pass(row, effect.axes & ~scopes_[row].open,
                                     [&](LoopId in) { return level_of(effect, in); });
      for (LoopId at = inner; effect.overwrites && at != row; at = scopes_[at].parent)
        scopes_[at].overwrites = true;
      effect.for_each_input([&](ExprId input) {
        if (effect.kind != Effect::Kind::Prefetch || input != effect.value) require(input, inner);
      });
      append(inner, Statement::Kind::Effect, static_cast<int>(number));
    }
    for (LoopId id = 0; id < loops_.count(); ++id) {
      std::ranges::stable_sort(loops_[id].body, {},
                               [&](const Statement& statement) { return turn_of(statement, id); });
    }
    return std::move(loops_);
  }

 private:
  void append(LoopId in, Statement::Kind kind, int id) { loops_[in].body.push_back({kind, id}); }

  LoopId child(LoopId parent, AxisId axis, int level) {
    for (const Statement& statement : loops_[parent].body) {
      const LoopId id = statement.id;
      if (statement.kind == Statement::Kind::Loop && loops_[id].axis == axis &&
          scopes_[id].level == level)
        return id;
    }
    if (const ExprId limit = kernel_.axis(axis).limit; limit != kNoExpr) require(limit, parent);
    scopes_.add({parent, scopes_[parent].open | axis_set(axis), level});
    const LoopId id = loops_.add({axis});
    append(parent, Statement::Kind::Loop, id);
    return id;
  }

  /// Finds or makes the loops over `axes` inside `outer`, and gives the innermost.
  template <typename LevelIn>
  LoopId open_pass(LoopId outer, AxisSet axes, LevelIn level_in) {
    for (const AxisId axis : order_) {
      if (has_axis(axes, axis)) outer = child(outer, axis, level_in(outer));
    }
    return outer;
  }

  /// The innermost loop around `from` that runs over one of `axes`.
  LoopId home_of(AxisSet axes, LoopId from) const {
    while (from != 0 && !has_axis(axes, loops_[from].axis)) from = scopes_[from].parent;
    return from;
  }

  void require(ExprId id, LoopId from) {
    const ExprNode& node = kernel_[id];
    if (node.kind == ExprKind::Constant || node.kind == ExprKind::Parameter ||
        node.kind == ExprKind::Axis)
      return;
    const LoopId home = home_of(node.axes, from);
    if (!scopes_[home].computed.insert(id).second) return;
    if (node.kind == ExprKind::Reduce) return place_reduction(id, home);
    if (node.kind == ExprKind::Stage) {
      place_fill(id, home_of(node.axes & ~node.bound, home));
      for (const Index::Term& term : node.index.terms()) require(term.atom, home);
    } else {
      node.for_each_input([&](ExprId input) { require(input, home); });
    }
    append(home, Statement::Kind::Compute, id);
  }

  LoopId open_pass_for(const ExprNode& node, LoopId home) {
    const LoopId inner =
        open_pass(home, node.bound, [&](LoopId in) { return level_of(node.operands[0], in); });
    node.for_each_input([&](ExprId input) { require(input, inner); });
    return inner;
  }

  void place_reduction(ExprId id, LoopId home) {
    const LoopId inner = open_pass_for(kernel_[id], home);
    append(inner, Statement::Kind::Accumulate, id);
    for (LoopId at = inner; at != home; at = scopes_[at].parent) {
      loops_[at].carries.push_back(id);
      if (scopes_[at].parent == home) loops_[at].completes.push_back(id);
    }
  }

  void place_fill(ExprId id, LoopId home) {
    const ExprNode& stage = kernel_[id];
    if (!scopes_[home].filled.insert(id).second) return;
    if (stage.id != kTileStage)
      return append(open_pass_for(stage, home), Statement::Kind::Save, id);
    for (const AxisId axis : members(stage.bound)) require(kernel_.axis(axis).limit, home);
    for (const Index::Term& term : kernel_[stage.operands[0]].index.terms()) {
      if ((kernel_[term.atom].axes & stage.bound) == 0) require(term.atom, home);
    }
    append(home, Statement::Kind::Transpose, id);
  }

  /// How many passes directly inside a loop must run, one after another, before a value is known.
  int level_of(ExprId id, LoopId in) {
    const ExprNode& node = kernel_[id];
    const AxisSet outer = node.axes & ~node.bound;
    if (node.depth == 0 || (in != 0 && !has_axis(outer, loops_[in].axis))) return 0;
    if (const auto known = scopes_[in].levels.find(id); known != scopes_[in].levels.end())
      return known->second;
    int level = 0;
    node.for_each_input([&](ExprId input) { level = std::max(level, level_of(input, in)); });
    if (node.bound != 0 && is_subset(outer, scopes_[in].open)) ++level;
    return scopes_[in].levels[id] = level;
  }

  int level_of(const Effect& effect, LoopId in) {
    int level = 0;
    for (const Effect& waited_for :
         effect.overwrites ? std::span(kernel_.effects) : std::span(&effect, 1)) {
      waited_for.for_each_input(
          [&](ExprId input) { level = std::max(level, level_of(input, in)); });
    }
    return level;
  }

  /// Statements were appended inputs first, so only passes need sorting. Effects come last, after
  /// every load.
  std::pair<int, int> turn_of(const Statement& statement, LoopId in) {
    switch (statement.kind) {
      case Statement::Kind::Compute: return {level_of(statement.id, in), 0};
      case Statement::Kind::Transpose: return {level_of(statement.id, in) - 1, 1};
      case Statement::Kind::Loop:
        return {scopes_[statement.id].level, scopes_[statement.id].overwrites ? 2 : 1};
      default: return {kLast, 3};
    }
  }

  const Kernel& kernel_;
  const std::vector<AxisId>& order_;
  LoopNest loops_;
  Table<Scope> scopes_;
};

}  // namespace

LoopNest build_loop_nest(const Kernel& kernel, const std::vector<AxisId>& order, int row_count) {
  return NestBuilder(kernel, order).run(row_count);
}

}  // namespace spotweld
