#include "spotweld/ir/verifier.h"

#include <algorithm>

#include "spotweld/ir/contraction.h"
#include "spotweld/ir/printer.h"

namespace spotweld {
namespace {

constexpr size_t kMaxRank = 64;

template <typename T>
bool is_one_of(T x, std::initializer_list<T> choices) {
  return std::ranges::find(choices, x) != choices.end();
}

class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  void operator()(const prim::Input& input) const {
    expect_operands(0);
    expect(input.argument >= 0, "the argument number is negative");
    expect(input.strides.size() == node_.rank(), "it needs one stride for each dimension");
  }

  void operator()(const prim::Constant& constant) const {
    expect_operands(0);
    expect(constant.value.dtype() == node_.dtype, "the value has another dtype");
  }

  void operator()(const prim::Iota& /*iota*/) const {
    expect_operands(0);
    expect(node_.rank() == 1 && node_.dtype == DType::I64, "it must be a one-dimensional i64");
  }

  void operator()(const prim::Map& map) const {
    expect_operands(static_cast<size_t>(info(map.fn).arity));
    SmallVector<DType, 4> dtypes;
    for (const NodeId id : node_.operands) {
      expect(graph_[id].sizes == node_.sizes, "an operand has another shape");
      dtypes.push_back(graph_[id].dtype);
    }
    if (map.fn == Fn::Bitcast) {
      expect(byte_size(dtypes[0]) == byte_size(node_.dtype), "the dtypes differ in size");
    } else if (map.fn != Fn::Cast) {
      expect(result_dtype(map.fn, dtypes) == node_.dtype, "the result has the wrong dtype");
    }
  }

  void operator()(const prim::Reduce& reduce) const {
    Dims sizes = source(1).sizes;
    identity_of(reduce.combine, node_.dtype);
    result_dtype(reduce.combine, std::array{node_.dtype, node_.dtype});
    expect(sizes.size() == kMaxRank || reduce.dims >> sizes.size() == 0, "no such dimension");
    for (size_t d = 0; d < sizes.size(); ++d) sizes[d] = contains(reduce.dims, d) ? 1 : sizes[d];
    expect(sizes == node_.sizes, "the result has the wrong shape");
  }

  void operator()(const prim::View& view) const {
    expect_within(view, node_.sizes, source(1).sizes);
  }

  void operator()(const prim::Contract& contract) const {
    source(2);
    expect(result_dtype(Fn::Mul, std::array{node_.dtype, graph_[node_.operands[1]].dtype}) ==
               node_.dtype,
           "the result has the wrong dtype");
    const Dims loops = loops_of(node_);
    if (loops.size() > kMaxRank) fail(ErrorKind::Unsupported, "more than {} loops", kMaxRank);
    double points = 1;
    for (const int64_t size : loops) {
      expect(size >= 0, "a size is negative");
      points *= static_cast<double>(std::max<int64_t>(size, 1));
    }
    if (points > 0x1p60)
      fail(ErrorKind::Unsupported, "a product of sizes {} is too large", to_string(loops));
    for (size_t i = 0; i < 2; ++i)
      expect_within(contract.maps.at(i), loops, graph_[node_.operands[i]].sizes);
  }

  void operator()(const prim::Attention& attention) const {
    (*this)(attention.product);
    expect(is_float(node_.dtype) && attention.product.summed.size() == 1,
           "it must sum floats along one loop");
  }

  void operator()(const prim::Quantized& quantized) const {
    expect(node_.operands.size() == 2, "it needs two operands");
    const Node& words = graph_[node_.operands[0]];
    const Node& panels = graph_[node_.operands[1]];
    expect(words.dtype == DType::I32 && panels.dtype == DType::I32 && words.rank() == 3 &&
               panels.rank() == 4 && words.sizes[1] == panels.sizes[1] &&
               (words.sizes[2] - 2) * quantized.bits == (panels.sizes[2] - 1) * 8,
           "its operands are not blocks of the same terms");
  }

  void operator()(const prim::Reshape& /*reshape*/) const {
    expect(source(1).count() == node_.count(), "the number of elements differs");
  }

  void operator()(const prim::Concat& concat) const {
    const auto dim = static_cast<size_t>(concat.dim);
    expect(dim < node_.rank() && !node_.operands.empty(), "it needs a dimension and an operand");
    int64_t total = 0;
    for (const NodeId id : node_.operands) {
      Dims sizes = graph_[id].sizes;
      expect(sizes.size() == node_.rank() && graph_[id].dtype == node_.dtype,
             "a piece has another rank or dtype");
      total += std::exchange(sizes[dim], node_.sizes[dim]);
      expect(sizes == node_.sizes, "a piece has another size in another dimension");
      if (total > node_.sizes[dim]) break;  // Before it can overflow.
    }
    expect(total == node_.sizes[dim], "the pieces do not add up");
  }

  void operator()(const prim::Gather& /*gather*/) const {
    expect(!node_.operands.empty(), "it needs a source");
    source(graph_[node_.operands[0]].rank() + 1);
    expect_positions(node_.sizes, "positions must be i64, in the shape of the result");
  }

  void operator()(const prim::Scatter& /*scatter*/) const {
    result_dtype(Fn::Add, std::array{node_.dtype, node_.dtype});
    expect_positions(source(node_.rank() + 1).sizes,
                     "positions must be i64, in the shape of the values");
  }

  void operator()(const prim::Update& update) const {
    if (update.combine) {
      expect(is_one_of(*update.combine, {Fn::Mul, Fn::Min, Fn::Max}), "it cannot combine by that");
      result_dtype(*update.combine, std::array{node_.dtype, node_.dtype});
    }
    expect_positions(source(node_.rank() + 2).sizes,
                     "positions must be i64, in the shape of the values", 1);
    const Node& base = graph_[node_.operands.back()];
    expect(base.dtype == node_.dtype && base.sizes == node_.sizes, "the base has another type");
  }

  void operator()(const prim::Scan& scan) const {
    source(scan.combine == Fn::Add && node_.operands.size() == 2 ? 2 : 1);
    expect(is_one_of(scan.combine, {Fn::Add, Fn::Mul, Fn::Min, Fn::Max}), "it cannot scan by that");
    expect(is_one_of(node_.dtype, {DType::F32, DType::F64, DType::I64}),
           "it must be f32, f64 or i64");
    expect(static_cast<size_t>(scan.dim) < node_.rank(), "no such dimension");
    for (const NodeId id : node_.operands) {
      expect(graph_[id].dtype == node_.dtype && graph_[id].sizes == node_.sizes,
             "an operand has another type");
    }
  }

  void operator()(const prim::Sort& /*sort*/) const {
    expect_operands(1);
    const Node& keys = graph_[node_.operands[0]];
    expect(is_one_of(keys.dtype, {DType::I32, DType::I64}) && node_.dtype == DType::I64,
           "it takes i32 or i64, and gives i64");
    Dims sizes = keys.sizes;
    expect(!sizes.empty() && sizes.size() == node_.rank(), "it needs the rank of its keys");
    expect(std::exchange(sizes.back(), node_.sizes.back()) >= node_.sizes.back() &&
               sizes == node_.sizes,
           "the result has the wrong shape");
  }

  void operator()(const prim::SegmentReduce& reduce) const {
    result_dtype(reduce.combine, std::array{node_.dtype, node_.dtype});
    Dims sizes = source(3).sizes;
    expect(!sizes.empty() && sizes.size() == node_.rank(), "it needs the rank of its operand");
    sizes[0] = length_of(graph_[node_.operands[1]]) - 1;
    const Node& first = graph_[node_.operands[2]];
    expect(sizes == node_.sizes && sizes == first.sizes && first.dtype == node_.dtype,
           "the totals have the wrong type");
  }

  void operator()(const prim::SegmentIds& /*ids*/) const {
    const int64_t pointers = length_of(source(1));
    expect(pointers > (length_of(node_) > 0 ? 1 : 0), "it has too few pointers");
  }

  void operator()(const prim::CountingSort& /*sort*/) const {
    expect(length_of(node_) > length_of(source(1)) + 1, "it has no room for pointers");
  }

  int64_t length_of(const Node& vector) const {
    expect(vector.dtype == DType::I64 && vector.rank() == 1, "it needs vectors of i64");
    return vector.sizes[0];
  }

  void operator()(const prim::Loop& loop) const {
    const auto operands = std::ssize(node_.operands);
    const Graph& body = *loop.body;
    expect(node_.rank() > 0 && loop.stepped < operands && body.argument_count() <= operands,
           "it has too few dimensions or operands");
    Dims state(node_.sizes.begin() + 1, node_.sizes.end());
    expect(source(node_.operands.size()).sizes == state, "the first state has another shape");
    expect(loop.parts == 1 || (loop.parts > 1 && !state.empty() && state[0] % loop.parts == 0),
           "its state cannot be cut into so many parts");
    if (loop.parts > 1) state[0] /= loop.parts;
    std::vector<int64_t> counts;
    for (int i = 0; i < operands; ++i) {
      Dims sizes = graph_[node_.operands[i]].sizes;
      if (i > 0 && i <= loop.stepped) {
        expect(!sizes.empty() && std::exchange(sizes[0], 1) == node_.sizes[0],
               "an operand has another number of steps");
      }
      const int64_t parts = i <= loop.stepped ? loop.parts : 1;
      expect(element_count(sizes) % parts == 0, "an operand cannot be cut into so many parts");
      counts.push_back(element_count(sizes) / parts);
    }
    for (NodeId id = 0; id < body.size(); ++id) {
      const auto* input = body[id].as<prim::Input>();
      expect(
          input == nullptr ||
              (body[id].dtype == graph_[node_.operands[input->argument]].dtype &&
               std::ranges::all_of(input->strides, [](int64_t x) { return x >= 0; }) &&
               input->offset + span_of(body[id].sizes, input->strides) <= counts[input->argument]),
          "its body reads outside an operand");
    }
    expect(body.results().size() == 1, "its body must have one result");
    const Result& next = body.results()[0];
    expect(next.argument == Result::kFresh && next.strides == contiguous_strides(state) &&
               has_type(body[next.node], {node_.dtype, Layout::contiguous(state)}),
           "its body must give a contiguous state");
  }

  void operator()(const prim::Check& /*check*/) const {
    expect(source(2).sizes == node_.sizes, "the value has another shape");
    const Node& ok = graph_[node_.operands[1]];
    expect(ok.dtype == DType::Bool && ok.sizes == node_.sizes,
           "the condition must be bool, in the shape of the value");
  }

  void operator()(const prim::Call& call) const {
    expect_operands(call.inputs.size());
    for (size_t i = 0; i < call.inputs.size(); ++i)
      expect(has_type(graph_[node_.operands[i]], call.inputs[i]), "an operand has another type");
  }

  void operator()(const prim::Project& project) const {
    expect_operands(1);
    const auto* call = graph_[node_.operands[0]].as<prim::Call>();
    expect(call != nullptr, "the operand does not have several results");
    const std::vector<TensorType> results = call->results();
    expect(project.index >= 0 && project.index < std::ssize(results) &&
               has_type(node_, results[project.index]),
           "the operand has no such result");
  }

  void operator()(const prim::Custom& custom) const {
    expect(!node_.operands.empty(), "it needs a value");
    expect(source(node_.operands.size()).sizes == node_.sizes, "the value has another shape");
    expect(custom.derivative != nullptr || node_.operands.size() == 1, "it needs a rule");
  }

  void operator()(const prim::Distinct& /*distinct*/) const {
    expect(source(1).sizes == node_.sizes, "the value has another shape");
  }

  void expect(bool holds, const char* fault) const {
    if (holds) return;
    std::string operands;
    for (const NodeId id : node_.operands) {
      operands += fmt::format("\n  %{} is {}", id, type_of(graph_[id]));
    }
    fail(ErrorKind::Value, "invalid node {}: {}{}", to_string(node_), fault, operands);
  }

 private:
  static bool has_type(const Node& node, const TensorType& type) {
    return node.dtype == type.dtype && node.sizes == type.layout.sizes;
  }

  void expect_within(const prim::View& view, const Dims& sizes, const Dims& operand) const {
    expect(view.starts.size() == operand.size() && view.steps.size() == operand.size(),
           "it needs a start and steps for each dimension of the operand");
    for (size_t d = 0; d < operand.size(); ++d) {
      expect(view.steps[d].size() == sizes.size(), "it needs a step for each of its dimensions");
      int64_t low = view.starts[d];
      int64_t high = low;
      for (size_t k = 0; k < sizes.size(); ++k)
        (view.steps[d][k] < 0 ? low : high) += view.steps[d][k] * (sizes[k] - 1);
      expect(element_count(sizes) == 0 || (low >= 0 && high < operand[d]),
             "it reaches outside the operand");
    }
  }

  void expect_operands(size_t count) const {
    expect(node_.operands.size() == count, "it has the wrong number of operands");
  }

  void expect_positions(const Dims& sizes, const char* fault, size_t trailing = 0) const {
    for (size_t i = 1; i + trailing < node_.operands.size(); ++i) {
      const Node& position = graph_[node_.operands[i]];
      expect(position.dtype == DType::I64 && position.sizes == sizes, fault);
    }
  }

  /// The first of `count` operands, whose dtype the node keeps.
  const Node& source(size_t count) const {
    expect_operands(count);
    expect(graph_[node_.operands[0]].dtype == node_.dtype, "the operand has another dtype");
    return graph_[node_.operands[0]];
  }

  const Graph& graph_;
  const Node& node_;
};

void expect_member(const Graph& graph, NodeId id) {
  if (id < 0 || id >= graph.size()) fail(ErrorKind::Value, "%{} is not in this graph", id);
}

}  // namespace

void verify(const Graph& graph, const Node& node) {
  for (const NodeId id : node.operands) expect_member(graph, id);
  if (node.rank() > kMaxRank) fail(ErrorKind::Unsupported, "more than {} dimensions", kMaxRank);
  const NodeVerifier verifier(graph, node);
  verifier.expect(std::ranges::none_of(node.sizes, [](int64_t size) { return size < 0; }),
                  "a size is negative");
  const auto is_call = [&](NodeId id) { return graph[id].is<prim::Call>(); };
  verifier.expect(node.is<prim::Project>() || std::ranges::none_of(node.operands, is_call),
                  "a call has no value of its own");
  std::visit(verifier, node.primitive);
}

void verify(const Graph& graph, const Result& result) {
  expect_member(graph, result.node);
  const Node& node = graph[result.node];
  if (result.strides.size() != node.rank()) {
    fail(ErrorKind::Value, "cannot store {} with strides {}", type_of(node),
         to_string(result.strides));
  }
}

}  // namespace spotweld
