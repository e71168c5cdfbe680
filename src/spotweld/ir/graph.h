// The graph IR: pure primitives on tensors of concrete sizes, in topological order.
//
// Values have no layout and cannot be mutated. Memory appears only at the edges: Input nodes read
// an argument as it was before the call, and results say where values go.
#pragma once
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "spotweld/ir/fn.h"
#include "spotweld/support/addresses.h"
#include "spotweld/support/error.h"
#include "spotweld/support/layout.h"
#include "spotweld/support/node_pool.h"

namespace spotweld {

using NodeId = int;
using NodeIds = SmallVector<NodeId, 4>;

/// A set of dimensions: bit d stands for dimension d.
using DimSet = uint64_t;
constexpr bool contains(DimSet set, size_t dim) { return ((set >> dim) & 1) != 0; }
constexpr DimSet dim_set(size_t dim) { return DimSet{1} << dim; }

struct Derivative;
class Graph;

/// A tensor in memory that an op reads or makes.
struct TensorType {
  DType dtype;
  Layout layout;
  /// An input that the op updates, such as a running mean. It shares memory with no other.
  bool is_written = false;

  bool operator==(const TensorType&) const = default;
};

namespace prim {

/// Reads an argument's memory through any strides. One argument may be read through several.
struct Input {
  int argument;
  Dims strides;
  int64_t offset;
  bool operator==(const Input&) const = default;
};

/// The same number everywhere.
struct Constant {
  Scalar value;
  /// Any number would do, so memory that is to hold it may be left as it is.
  bool is_arbitrary = false;
  bool operator==(const Constant&) const = default;
};

/// 0, 1, 2, ... as a one-dimensional i64.
struct Iota {
  bool operator==(const Iota&) const = default;
};

/// Applies a function to operands of the node's own shape.
struct Map {
  Fn fn;
  bool operator==(const Map&) const = default;
};

/// Combines the elements along `dims`, in any order. Those dimensions stay, with size 1.
struct Reduce {
  Fn combine;
  DimSet dims;
  bool operator==(const Reduce&) const = default;
};

/// Element i is the operand's element j, with j[d] = starts[d] + sum over k of steps[d][k] * i[k].
/// Covers permute, expand, slice, select, flip, diagonal and sliding windows.
struct View {
  Dims starts;
  std::vector<Dims> steps;
  bool operator==(const View&) const = default;
};

/// A sum of products: any matrix product, einsum or convolution. Its loops are the node's
/// dimensions and then `summed`. At each point of them it multiplies one element of each of its two
/// operands, which `maps` finds as a View would. The products need not be rounded, and are added in
/// any order.
struct Contract {
  Dims summed;
  std::array<View, 2> maps;
  bool operator==(const Contract&) const = default;
};

/// A Contract with one summed loop, whose first operand goes through a softmax along that loop. The
/// passes find these in a graph, so that the scores need not be stored. No other code meets one.
struct Attention {
  Contract product;
  bool zeroes_masked_rows;  ///< A row of scores that are all -inf gives 0, and not NaN.
  int causal_dim;           ///< Position i along it sees only keys 0 to i. -1 if there is none.
  bool operator==(const Attention&) const = default;
};

/// A product of two matrices of small integers, which are packed in blocks of i32 words as
/// passes/quantize.h describes. Its one summed loop counts the blocks, and its maps find the first
/// word of each. Like Attention, only the passes meet one.
struct Quantized {
  Contract product;
  int bits;  ///< Of the second operand's numbers. The first's have 8.
  bool operator==(const Quantized&) const = default;
};

/// The same elements, in row-major order, under another shape.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};

/// Joins the operands along a dimension. Padding is a Concat with constants.
struct Concat {
  int dim;
  bool operator==(const Concat&) const = default;
};

/// Element i is source[p0[i], p1[i], ...]: the operands are the source, then one i64 position for
/// each of its dimensions. A position out of range gives some value, and touches no foreign memory.
struct Gather {
  bool operator==(const Gather&) const = default;
};

/// The transpose of Gather: zeros, to whose element [p0[i], p1[i], ...] each values[i] is added.
/// The operands are the values, then one i64 position for each dimension of the node, in their
/// shape. Positions are clamped.
struct Scatter {
  bool operator==(const Scatter&) const = default;
};

/// A base, whose element [p0[i], p1[i], ...] is replaced by values[i]. The operands are a
/// Scatter's, and then the base. Of several values for one element, the last stays if they differ
/// along one dimension, and otherwise any does. Where nothing needs the base afterwards, its memory
/// is updated in place, at the cost of the values alone.
struct Update {
  /// Mul, Min or Max combines each value with the element, and replaces nothing.
  std::optional<Fn> combine = {};
  bool operator==(const Update&) const = default;
};

/// Combines runs of its first operand along dimension 0, in any order. The second operand holds i64
/// pointers, which are clamped: run r is from pointer r up to pointer r + 1. The third has the
/// totals to start from. The passes make these from scatters, and no other code meets one.
struct SegmentReduce {
  Fn combine;
  bool operator==(const SegmentReduce&) const = default;
};

// The routines. A routine is a step of its own in a plan, which finds its operands in memory.

/// The totals up to and including each element along `dim`, by Add, Mul, Min or Max, of f32, f64 or
/// i64. The total of f32 is kept in f64. Add may have a second operand, by whose element the total
/// is first multiplied: y[i] = y[i - 1] * a[i] + x[i].
struct Scan {
  Fn combine;
  int dim;
  bool is_reversed = false;  ///< It starts at the end.
  bool operator==(const Scan&) const = default;
};

/// The i64 positions of the least keys along the last dimension, in order, and as many as the node
/// has room for. The keys are i32 or i64.
struct Sort {
  bool is_stable;  ///< Otherwise equal keys are in the order that ir/least_keys.h gives.
  bool operator==(const Sort&) const = default;
};

/// For each of the node's i64 elements, the number of the run that it lies in. The operand has i64
/// pointers, as a SegmentReduce's. If they do not rise from 0 to the node's size, it gives any
/// runs.
struct SegmentIds {
  bool operator==(const SegmentIds&) const = default;
};

/// A stable counting sort of a vector of i64 keys, which are clamped. It gives the keys' positions
/// in sorted order, and then the pointers to the run of each key. Only the passes meet one.
struct CountingSort {
  bool operator==(const CountingSort&) const = default;
};

/// The state after each step of a recurrence, along a new first dimension. The operands are the
/// first state, then `stepped` tensors of which each step sees one slice, and then any that all
/// steps see whole. The body takes those as contiguous arguments, and gives the next state.
struct Loop {
  std::shared_ptr<const Graph> body;
  int stepped;
  bool is_reversed;
  /// The state, and each slice, is cut into so many equal parts along its first dimension. The body
  /// sees one part of each, so the parts run apart from one another.
  int parts = 1;
  bool operator==(const Loop&) const = default;
};

/// Passes on its first operand, and fails the call if its second is false anywhere, even if nothing
/// uses the node. The message is `before`, the offending element, `after`.
struct Check {
  ErrorKind kind;
  std::string before;
  std::string after;

  [[noreturn]] void raise(Scalar element) const {
    fail(kind, "{}{}{}", before, to_string(element), after);
  }
  bool operator==(const Check&) const = default;
};

/// An op that is not generated: a library or a user's target runs it. The node has several results
/// and no value of its own: first the `outputs`, and then the new contents of the written inputs,
/// which are copies of the operands. Every check that precedes it in the graph is made before it.
struct Call {
  int callee;  ///< Numbers the calls of a graph.
  /// How each operand must lie in memory. The callee gets the address of the element at `offset`.
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;

  std::vector<TensorType> results() const;
  bool operator==(const Call&) const = default;
};

/// One result of its operand, which is a node with several.
struct Project {
  int index;
  bool operator==(const Project&) const = default;
};

// Two markers, which pass on their first operand. Only autodiff reads them: see ir/derivative.h.

/// Gradients flow to the other operands by a rule, and not through the first.
struct Custom {
  std::shared_ptr<const Derivative> derivative;  ///< Null if there are no other operands.
  bool operator==(const Custom&) const = default;
};

/// One of the user's tensors. It has a gradient of its own, even if another has the same value.
struct Distinct {
  int number;
  bool operator==(const Distinct&) const = default;
};

}  // namespace prim

using Primitive =
    std::variant<prim::Input, prim::Constant, prim::Iota, prim::Map, prim::Reduce, prim::View,
                 prim::Contract, prim::Attention, prim::Quantized, prim::Reshape, prim::Concat,
                 prim::Gather, prim::Scatter, prim::Update, prim::SegmentReduce, prim::Scan,
                 prim::Sort, prim::SegmentIds, prim::CountingSort, prim::Loop, prim::Check,
                 prim::Call, prim::Project, prim::Custom, prim::Distinct>;

struct Node {
  Primitive primitive;
  DType dtype;
  Dims sizes;
  NodeIds operands = {};
  int origin = -1;  ///< Which of the user's ops it came from: an index into Graph::origins().

  template <typename P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  template <typename P>
  bool is() const {
    return std::holds_alternative<P>(primitive);
  }
  bool is_marker() const { return is<prim::Custom>() || is<prim::Distinct>(); }
  bool is_routine() const {
    return is<prim::Scan>() || is<prim::Sort>() || is<prim::SegmentIds>() ||
           is<prim::CountingSort>() || is<prim::Loop>();
  }
  bool reduces() const { return is<prim::Reduce>() || is<prim::SegmentReduce>(); }
  bool is_arbitrary() const { return is<prim::Constant>() && as<prim::Constant>()->is_arbitrary; }
  /// Of a Contract, an Attention or a Quantized, and otherwise null.
  const prim::Contract* product() const {
    if (is<prim::Quantized>()) return &as<prim::Quantized>()->product;
    return is<prim::Attention>() ? &as<prim::Attention>()->product : as<prim::Contract>();
  }
  size_t rank() const { return sizes.size(); }
  int64_t count() const { return element_count(sizes); }
};

/// The dimensions along which a node's value may change: all but those it is broadcast along.
DimSet varying_dims(const Node& node);

/// The view `outer` of the view `inner`, as one that has `rank` dimensions.
prim::View compose(const prim::View& inner, const prim::View& outer, size_t rank);

/// Where the elements of a View of shape `sizes` lie, if its operand's lie at `layout`.
Layout seen_through(const Layout& layout, const prim::View& view, const Dims& sizes);

/// A value that leaves the graph, and the strides under which it is stored.
struct Result {
  static constexpr int kFresh = -1;

  NodeId node;
  Dims strides;
  int64_t offset = 0;
  /// The argument whose memory is overwritten, or kFresh for the next output. Writes land after
  /// every read, in order, and only if every check passed.
  int argument = kFresh;
};

/// A handle on a node, for building with ir/builder.h.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  bool is_defined() const { return graph_ != nullptr; }
  Graph& graph() const { return *graph_; }
  NodeId id() const { return id_; }
  const Node& node() const;
  DType dtype() const { return node().dtype; }
  const Dims& sizes() const { return node().sizes; }
  int64_t size(size_t dim) const { return node().sizes.at(dim); }
  size_t rank() const { return node().rank(); }
  int64_t count() const { return node().count(); }

  /// A 0-d constant of this value's dtype.
  Value constant_like(Scalar number) const;
  /// Broadcasts the operands and maps `fn` over them.
  static Value apply(Fn fn, DType dtype, std::span<const Value> operands);

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = -1;
};

class Graph {
 public:
  /// Verifies the node and appends it, unless an equal one exists.
  Value add(Node node);

  /// The next argument, contiguous.
  Value input(DType dtype, const Dims& sizes);
  Value input(int argument, DType dtype, const Layout& layout);
  Value constant(Scalar value, const Dims& sizes = {});
  Value iota(int64_t size);

  /// The next output: fresh memory, contiguous unless strides are given.
  void output(Value value);
  void output(Value value, const Dims& strides);
  /// Overwrites part of an argument. No two elements of `layout` may share an address.
  void write(int argument, const Layout& layout, Value value);
  void add_result(Result result);

  /// Names the user's op that the nodes added from now on come from.
  void begin_origin(std::string op);
  void resume_origin(int origin) { current_origin_ = origin; }
  /// Counts arguments that nothing reads or writes too.
  void declare_arguments(int count) { argument_count_ = std::max(argument_count_, count); }
  /// A graph with no nodes or results, but these origins and arguments: the start of a rewrite.
  Graph empty_copy() const;

  /// Markers are left out of a graph that will not be differentiated, to keep planning quick.
  bool keeps_markers() const { return keeps_markers_; }
  void keep_markers(bool keep) { keeps_markers_ = keep; }

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return nodes_.size(); }
  const std::vector<Result>& results() const { return results_; }
  const std::vector<std::string>& origins() const { return origins_; }
  int argument_count() const { return argument_count_; }

 private:
  NodePool<Node> nodes_;
  std::vector<Result> results_;
  std::vector<std::string> origins_;
  int argument_count_ = 0;
  int current_origin_ = -1;
  bool keeps_markers_ = false;
};

/// The node whose value `id` passes on, through any markers.
NodeId unmarked(const Graph& graph, NodeId id);

/// How a Project's value lies in the memory that its call writes.
Layout layout_of_result(const Graph& graph, NodeId project);

inline const Node& Value::node() const { return (*graph_)[id_]; }

/// An argument that nothing reads after the call, so that a like output may take its memory.
struct Donation {
  int argument;
  DType dtype;
  Layout layout;
};

}  // namespace spotweld
