// The kernel IR: one iteration space, and pure expressions over its axes.
//
// A kernel says what is computed at each point, not in which order or by which thread. An
// expression knows the axes it depends on, and that alone decides where it is evaluated. So a row's
// maximum is a Reduce that does not depend on the column, and softmax is one expression.
#pragma once
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "spotweld/ir/fn.h"
#include "spotweld/kernel/index.h"
#include "spotweld/support/node_pool.h"

namespace spotweld {

using ExprId = int;
using AxisId = int;
using BufferId = int;
constexpr ExprId kNoExpr = -1;

/// Bit a stands for axis a.
using AxisSet = uint64_t;
constexpr int kMaxAxes = 64;
constexpr AxisSet axis_set(AxisId axis) { return AxisSet{1} << axis; }
constexpr bool has_axis(AxisSet set, AxisId axis) { return (set & axis_set(axis)) != 0; }
constexpr bool is_subset(AxisSet part, AxisSet whole) { return (part & ~whole) == 0; }
SmallVector<AxisId, 8> members(AxisSet set);

/// A loop variable that counts from 0. No axis is empty.
struct Axis {
  int64_t extent;
  /// Where it stops, if not always at `extent`: the last block of a split axis is shorter.
  ExprId limit = kNoExpr;
  /// If the limit is loaded, as a segment's length is: about how many steps that is. Otherwise 0.
  int64_t usual_steps = 0;
  ExprId variable = kNoExpr;
};

enum class ExprKind : uint8_t {
  Constant,   ///< `value`
  Parameter,  ///< Launch argument number `id`.
  Axis,       ///< The variable of axis `id`.
  Affine,     ///< `index`, as a number.
  Apply,      ///< `fn` of the operands.
  /// `fn` of the remaining operands by a slower and more general method where the first operand is
  /// true, and the second operand elsewhere. It is skipped if the first is false throughout.
  Library,
  /// One of the 32 f32 constants that follow the first operand, by that i32's low five bits.
  Pick,
  InRange,  ///< 0 <= `index` < the operand, compared in the operand's dtype.
  Load,     ///< Buffer `id` at `index`. With an operand: only where that is true, and else zero.
  /// The element `id` places after the one that the operand reads. That is a Load whose `value`
  /// says how many elements it fetches at once.
  Neighbour,
  Reduce,  ///< The operand, combined by `fn` over the axes `bound`. A second is the first total.
  /// The operand, but computed ahead for all of the axes `bound`, and kept at `index` of the task's
  /// local memory: a row in cache, a transposed tile, a table. On a GPU, shared memory.
  Stage,
};

/// Loops this short over the places that one point reads or adds to are unrolled.
constexpr int64_t kMostTaps = 4;

enum class ExprFlag : uint8_t {
  None,
  OwnTerms,  ///< A Reduce whose operand comes from the same op, and so need not be rounded.
  /// A Stage of one plain load that is contiguous along one of its two ragged axes, and is kept
  /// contiguous along the other.
  Tile,
  /// A Reduce that sums a Mul of two factors, and need not round the products.
  Contraction,
  /// A Reduce along one axis, with three operands: a score, a value, and how many steps of the axis
  /// can have a score above -inf. It sums the values, weighted by the softmax of the scores. `id`
  /// is 1 if scores that are all -inf give 0.
  Attention,
  /// A Reduce with two operands, which load the first words of two blocks: see prim::Quantized.
  /// `id` holds a QuantizedBlocks.
  Quantized,
  Lanes,  ///< A Stage that is filled by vectors, though its axis is read one step at a time.
};

struct QuantizedBlocks {
  uint8_t bits;    ///< Of each number of the second operand.
  uint8_t steps;   ///< The words of numbers in a block of the first operand.
  uint16_t pitch;  ///< Between two words of a block of the second.
};

struct ExprNode {
  ExprKind kind;
  DType dtype;
  SmallVector<ExprId, 4> operands = {};
  Fn fn = Fn::Cast;
  ExprFlag flag = ExprFlag::None;
  int id = 0;
  Scalar value = {};
  Index index = {};  ///< Its atoms are i64 expressions; an address may also add i32 ones.
  AxisSet bound = 0;

  AxisSet axes = 0;  ///< Derived: the axes on which the value depends.
  int depth = 0;     ///< Derived: the longest chain of Reduce and Stage that it waits for.

  /// Calls `visit` on the operands and on the atoms of the index.
  template <typename Visit>
  void for_each_input(Visit visit) const {
    for (const ExprId operand : operands) visit(operand);
    for (const Index::Term& term : index.terms()) visit(term.atom);
  }

  bool operator==(const ExprNode&) const = default;
};

/// What a kernel does at each point of `axes`.
struct Effect {
  enum class Kind : uint8_t {
    Store,  ///< Writes `value` to buffer `id` at `index`.
    /// Adds `value` to buffer `id` at `index`. Points that differ along an axis that is itself a
    /// term of `index` never meet. The others may, and are added in an order fixed by the schedule.
    Add,
    Check,  ///< Reports `value` as failure `id` of the graph if `ok` is false.
    /// Says that buffer `id` will soon be read at `index`, in the pass that computes `value`.
    Prefetch,
  };

  Kind kind;
  int id;
  AxisSet axes;
  ExprId value;
  Index index = {};
  ExprId ok = kNoExpr;
  DType dtype = DType::U8;  ///< Of the buffer.
  /// A store to memory that this kernel reads at the same index: it waits for every other pass.
  bool overwrites = false;
  /// A store whose data will have left the cache before anything reads it.
  bool streams = false;
  Range reach = {};       ///< Of an Add: the addresses that it may add to.
  bool replaces = false;  ///< Of an Add: it drops what the address held, so the last value stays.
  Fn combine = Fn::Add;   ///< Of an Add that does not replace.

  bool writes() const { return kind == Kind::Store || kind == Kind::Add; }

  template <typename Visit>
  void for_each_input(Visit visit) const {
    visit(value);
    if (ok != kNoExpr) visit(ok);
    for (const Index::Term& term : index.terms()) visit(term.atom);
  }
};

class Kernel;

/// A handle on an expression, for building with ir/arithmetic.h.
class Expr {
 public:
  Expr() = default;
  Expr(Kernel& kernel, ExprId id) : kernel_(&kernel), id_(id) {}

  Kernel& kernel() const { return *kernel_; }
  ExprId id() const { return id_; }
  DType dtype() const;

  Expr constant_like(Scalar number) const;
  static Expr apply(Fn fn, DType dtype, std::span<const Expr> operands);

 private:
  Kernel* kernel_ = nullptr;
  ExprId id_ = kNoExpr;
};

class Kernel {
 public:
  /// Appends the expression, unless it folds or an equal one exists. Inputs precede their users.
  Expr add(ExprNode node);

  AxisId add_axis(int64_t extent, ExprId limit = kNoExpr, int64_t usual_steps = 0);
  /// The new limit reads other axes than the old one. The axis gets a new variable.
  void change_limit(AxisId id, ExprId limit);
  /// The variable of an axis, as an index.
  Index along(AxisId id) const { return Index::of(axis(id).variable); }

  Expr constant(Scalar value);
  Expr parameter(int number, DType dtype);
  Expr affine(const Index& index);
  Expr in_range(const Index& index, int64_t size);
  Expr load(BufferId buffer, DType dtype, const Index& index, ExprId mask = kNoExpr);
  Expr reduce(Fn combine, Expr value, AxisSet over, ExprFlag flag = ExprFlag::None);
  Expr library(Fn fn, Expr where, Expr elsewhere, std::span<const Expr> operands);

  /// An i64 expression as an index, keeping what is affine in it.
  Index index_of(ExprId id) const;
  Range range_of(const Index& index) const;
  AxisSet axes_of(const Index& index) const;
  /// The usual number of points in these axes. Unrelated axes together can overflow an integer.
  double volume(AxisSet set) const;

  const ExprNode& operator[](ExprId id) const { return nodes_[id]; }
  ExprId size() const { return nodes_.size(); }
  const Axis& axis(AxisId id) const { return axes_[static_cast<size_t>(id)]; }
  AxisId axis_count() const { return static_cast<AxisId>(axes_.size()); }

  void store(BufferId buffer, AxisSet axes, const Index& index, Expr value);

  std::vector<Effect> effects;

 private:
  std::optional<Expr> fold(const ExprNode& node);

  NodePool<ExprNode> nodes_;
  std::vector<Axis> axes_;
};

inline DType Expr::dtype() const { return (*kernel_)[id_].dtype; }

}  // namespace spotweld
