#include "spotweld/kernel/loop_nest.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "spotweld/kernel/analysis.h"
#include "spotweld/support/error.h"

namespace spotweld {
namespace {

using LoopId = int;
constexpr int kLast = std::numeric_limits<int>::max();
constexpr int kMostStatements = 50'000;
// Of the reductions' code and of their work, beside computing each once.
constexpr int kMostRepeats = 4;

/// What is known of a loop while statements are being placed in it.
struct Scope {
  LoopId parent;
  AxisSet open;  ///< Its axis and those of the loops around it.
  /// A pass of level n can start when the passes below n, in the same parent, have ended.
  int level;
  double trips = 1;  ///< How often its body runs in all.
  bool overwrites = false;
  std::unordered_set<ExprId> computed = {};
  std::unordered_set<ExprId> filled = {};
  std::unordered_map<ExprId, int> levels = {};
};

class NestBuilder {
 public:
  /// It gives up once it has placed more reductions, or more of their terms, than these.
  NestBuilder(const Kernel& kernel, const std::vector<AxisId>& order,
              int most_reductions = kMostStatements,
              double most_terms = std::numeric_limits<double>::infinity())
      : kernel_(kernel), order_(order), reductions_left_(most_reductions), terms_left_(most_terms) {
    loops_.add({-1});
    scopes_.add({-1, 0, 0});
  }

  std::optional<LoopNest> run(int row_count) {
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
    if (has_given_up()) return std::nullopt;
    for (LoopId id = 0; id < loops_.count(); ++id) {
      std::ranges::stable_sort(loops_[id].body, {},
                               [&](const Statement& statement) { return turn_of(statement, id); });
    }
    return std::move(loops_);
  }

 private:
  bool has_given_up() const {
    return statements_ > kMostStatements || reductions_left_ < 0 || terms_left_ < 0;
  }

  void append(LoopId in, Statement::Kind kind, int id) {
    loops_[in].body.push_back({kind, id});
    ++statements_;
  }

  LoopId child(LoopId parent, AxisId axis, int level) {
    for (const Statement& statement : loops_[parent].body) {
      const LoopId id = statement.id;
      if (statement.kind == Statement::Kind::Loop && loops_[id].axis == axis &&
          scopes_[id].level == level)
        return id;
    }
    if (const ExprId limit = kernel_.axis(axis).limit; limit != kNoExpr) require(limit, parent);
    scopes_.add({parent, scopes_[parent].open | axis_set(axis), level,
                 scopes_[parent].trips * kernel_.volume(axis_set(axis))});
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
        node.kind == ExprKind::Axis || has_given_up())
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
    const LoopId inner = open_pass(home, node.bound, [&](LoopId in) {
      return std::max(level_of(node.operands.front(), in), level_of(node.operands.back(), in));
    });
    node.for_each_input([&](ExprId input) { require(input, inner); });
    return inner;
  }

  void place_reduction(ExprId id, LoopId home) {
    --reductions_left_;
    const LoopId inner = open_pass_for(kernel_[id], home);
    terms_left_ -= scopes_[inner].trips;
    append(inner, Statement::Kind::Accumulate, id);
    for (LoopId at = inner; at != home; at = scopes_[at].parent) {
      loops_[at].carries.push_back(id);
      if (scopes_[at].parent == home) loops_[at].completes.push_back(id);
    }
  }

  void place_fill(ExprId id, LoopId home) {
    const ExprNode& stage = kernel_[id];
    if (!scopes_[home].filled.insert(id).second) return;
    if (stage.flag != ExprFlag::Tile)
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
  int statements_ = 0;
  int reductions_left_;
  double terms_left_;
};

}  // namespace

LoopNest build_loop_nest(const Kernel& kernel, const std::vector<AxisId>& order, int row_count) {
  std::optional<LoopNest> nest = NestBuilder(kernel, order).run(row_count);
  if (!nest)
    fail(ErrorKind::Unsupported, "a kernel would need over {} statements", kMostStatements);
  return std::move(*nest);
}

bool repeats_reductions(const Kernel& kernel) {
  const std::vector<ExprId> reductions = live_exprs(kernel, ExprKind::Reduce);
  if (reductions.size() < 2) return false;
  const AxisSet rows = row_axes(kernel);
  double terms = 0;
  bool has_inner = false;
  for (const ExprId id : reductions) {
    terms += kernel.volume(kernel[id].axes | kernel[id].bound | rows);
    has_inner |= !is_subset(kernel[id].axes, rows);
  }
  if (!has_inner) return false;
  std::vector<AxisId> order = memory_order(kernel);
  std::ranges::stable_partition(order, [&](AxisId axis) { return has_axis(rows, axis); });
  const int count = static_cast<int>(reductions.size());
  return !NestBuilder(kernel, order, kMostRepeats * count, kMostRepeats * terms)
              .run(std::popcount(rows));
}

}  // namespace spotweld
