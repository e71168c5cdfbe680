#include "spotweld/interpreter/interpreter.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "spotweld/ir/contraction.h"
#include "spotweld/ir/least_keys.h"

namespace spotweld {
namespace {

/// A tensor's elements in row-major order.
using Elements = std::vector<Scalar>;

int64_t dot(const Dims& a, const Dims& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0});
}

/// Calls `visit` with each position in a shape, and its row-major number.
template <typename Visit>
void for_each_position(const Dims& sizes, Visit visit) {
  Dims at(sizes.size());
  const auto count = static_cast<size_t>(element_count(sizes));
  for (size_t number = 0; number < count; ++number) {
    visit(at, number);
    for (size_t d = sizes.size(); d-- > 0 && ++at[d] == sizes[d];) at[d] = 0;
  }
}

void* address_of(void* base, DType dtype, int64_t element) {
  return static_cast<std::byte*>(base) + element * byte_size(dtype);
}

class NodeEvaluator {
 public:
  NodeEvaluator(const Graph& graph, const Node& node, const std::vector<Elements>& values,
                const Memory& memory)
      : graph_(graph), node_(node), values_(values), memory_(memory) {}

  Elements operator()(const prim::Input& input) const {
    void* base = memory_.arguments[static_cast<size_t>(input.argument)];
    return tabulate([&](const Dims& at, size_t) {
      const int64_t element = input.offset + dot(at, input.strides);
      return Scalar::load(node_.dtype, address_of(base, node_.dtype, element));
    });
  }

  Elements operator()(const prim::Constant& constant) const {
    return tabulate([&](const Dims&, size_t) { return constant.value; });
  }

  Elements operator()(const prim::Iota& /*iota*/) const {
    return tabulate([](const Dims& at, size_t) { return at[0]; });
  }

  Elements operator()(const prim::Map& map) const {
    Elements operands(node_.operands.size());
    return tabulate([&](const Dims&, size_t number) {
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = operand(i)[number];
      return evaluate(map.fn, node_.dtype, operands);
    });
  }

  Elements operator()(const prim::Reduce& reduce) const {
    const DType wide = is_float(node_.dtype) ? DType::F64 : node_.dtype;
    Elements totals =
        tabulate([&](const Dims&, size_t) { return identity_of(reduce.combine, wide); });
    Dims strides = contiguous_strides(node_.sizes);
    for (size_t d = 0; d < strides.size(); ++d)
      strides[d] = contains(reduce.dims, d) ? 0 : strides[d];
    for_each_position(sizes_of(0), [&](const Dims& at, size_t number) {
      Scalar& total = totals[static_cast<size_t>(dot(at, strides))];
      total = evaluate(reduce.combine, wide, std::array{total, operand(0)[number].to(wide)});
    });
    for (Scalar& total : totals) total = total.to(node_.dtype);
    return totals;
  }

  Elements operator()(const prim::View& view) const {
    return pick(
        [&](size_t d, const Dims& at, size_t) { return view.starts[d] + dot(view.steps[d], at); });
  }

  Elements operator()(const prim::Contract& contract) const {
    const DType wide = is_float(node_.dtype) ? DType::F64 : node_.dtype;
    Elements totals = tabulate([&](const Dims&, size_t) { return Scalar(0).to(wide); });
    const Dims loops = loops_of(node_);
    const auto terms = static_cast<size_t>(element_count(contract.summed));
    const std::array layouts{
        seen_through(Layout::contiguous(sizes_of(0)), contract.maps[0], loops),
        seen_through(Layout::contiguous(sizes_of(1)), contract.maps[1], loops)};
    for_each_position(loops, [&](const Dims& at, size_t number) {
      const auto factor = [&](size_t i) {
        const Layout& layout = layouts.at(i);
        return operand(i)[static_cast<size_t>(layout.offset + dot(at, layout.strides))].to(wide);
      };
      Scalar& total = totals[number / terms];
      const Scalar term = evaluate(Fn::Mul, wide, std::array{factor(0), factor(1)});
      total = evaluate(Fn::Add, wide, std::array{total, term});
    });
    for (Scalar& total : totals) total = total.to(node_.dtype);
    return totals;
  }

  Elements operator()(const prim::Attention& /*attention*/) const { return only_in_passes(); }
  Elements operator()(const prim::Quantized& /*quantized*/) const { return only_in_passes(); }

  [[noreturn]] static Elements only_in_passes() {
    fail(ErrorKind::Internal, "the interpreter runs a graph as it was written, before any pass");
  }

  Elements operator()(const prim::Reshape& /*reshape*/) const { return operand(0); }

  Elements operator()(const prim::Concat& concat) const {
    const Dims strides = contiguous_strides(node_.sizes);
    const auto dim = static_cast<size_t>(concat.dim);
    Elements result(static_cast<size_t>(node_.count()));
    int64_t start = 0;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      for_each_position(sizes_of(i), [&](const Dims& at, size_t number) {
        result[static_cast<size_t>(start * strides[dim] + dot(at, strides))] = operand(i)[number];
      });
      start += sizes_of(i)[dim];
    }
    return result;
  }

  Elements operator()(const prim::Gather& /*gather*/) const {
    if (operand(0).empty()) return (*this)(prim::Constant{Scalar(0).to(node_.dtype)});
    return pick(
        [&](size_t d, const Dims&, size_t number) { return position(d, number, sizes_of(0)); });
  }

  Elements operator()(const prim::Scatter& /*scatter*/) const {
    const DType wide = is_float(node_.dtype) ? DType::F64 : node_.dtype;
    Elements totals = tabulate([&](const Dims&, size_t) { return Scalar(0).to(wide); });
    for_each_target(totals, [&](Scalar& total, Scalar value) {
      total = evaluate(Fn::Add, wide, std::array{total, value.to(wide)});
    });
    for (Scalar& total : totals) total = total.to(node_.dtype);
    return totals;
  }

  Elements operator()(const prim::Update& update) const {
    Elements elements = operand(node_.operands.size() - 1);
    for_each_target(elements, [&](Scalar& element, Scalar value) {
      element = update.combine ? evaluate(*update.combine, node_.dtype, std::array{element, value})
                               : value;
    });
    return elements;
  }

  Elements operator()(const prim::Scan& scan) const {
    const DType wide = is_float(node_.dtype) ? DType::F64 : node_.dtype;
    const int64_t length = node_.sizes[scan.dim];
    const int64_t step = contiguous_strides(node_.sizes)[scan.dim];
    Elements totals = operand(0);
    for_each_position(node_.sizes, [&](const Dims& at, size_t first) {
      Scalar total = identity_of(scan.combine, wide);
      for (int64_t i = 0; i < length && at[scan.dim] == 0; ++i) {
        const size_t place = first + (scan.is_reversed ? length - 1 - i : i) * step;
        if (node_.operands.size() > 1)
          total = evaluate(Fn::Mul, wide, std::array{total, operand(1)[place].to(wide)});
        total = evaluate(scan.combine, wide, std::array{total, totals[place].to(wide)});
        totals[place] = total.to(node_.dtype);
      }
    });
    return totals;
  }

  Elements operator()(const prim::Sort& sort) const {
    std::vector<KeyAndPosition> row(sizes_of(0).back());
    const int64_t count = node_.sizes.back();
    return tabulate([&](const Dims& at, size_t number) {
      if (at.back() == 0) {
        for (size_t i = 0; i < row.size(); ++i)
          row[i] = {operand(0)[number / count * row.size() + i].as_int(), i};
        sort.is_stable ? std::sort(row.begin(), row.end()) : select_least_keys(row, count);
      }
      return row[at.back()].second;
    });
  }

  Elements operator()(const prim::SegmentReduce& /*reduce*/) const { return only_in_passes(); }
  Elements operator()(const prim::CountingSort& /*sort*/) const { return only_in_passes(); }

  Elements operator()(const prim::SegmentIds& /*ids*/) const {
    const Elements& pointers = operand(0);
    int64_t run = 0;
    return tabulate([&](const Dims& at, size_t) {
      while (run + 2 < std::ssize(pointers) && pointers[run + 1].as_int() <= at[0]) ++run;
      return run;
    });
  }

  Elements operator()(const prim::Loop& loop) const {
    const int64_t steps = node_.sizes[0];
    const int64_t width = std::ssize(operand(0));
    std::vector<std::vector<int64_t>> memory;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      void* first = memory.emplace_back(operand(i).size()).data();
      for (int64_t k = 0; const Scalar x : operand(i)) x.store(address_of(first, x.dtype(), k++));
    }
    std::vector<int64_t> states(node_.count());
    const auto part_of = [&](int i, int64_t slice, int64_t count) {
      return address_of(memory[i].data(), graph_[node_.operands[i]].dtype,
                        slice * count / loop.parts);
    };
    for (int part = 0; part < loop.parts; ++part) {
      void* state = part_of(0, part, width);
      for (int64_t done = 0; done < steps; ++done) {
        const int64_t slice = (loop.is_reversed ? steps - 1 - done : done) * loop.parts + part;
        std::vector<void*> arguments{state};
        for (int i = 1; i < std::ssize(memory); ++i)
          arguments.push_back(
              part_of(i, i <= loop.stepped ? slice : 0, std::ssize(operand(i)) / steps));
        state = address_of(states.data(), node_.dtype, slice * width / loop.parts);
        interpret(*loop.body, {arguments, {&state, 1}});
      }
    }
    return tabulate([&](const Dims&, size_t number) {
      return Scalar::load(node_.dtype,
                          address_of(states.data(), node_.dtype, static_cast<int64_t>(number)));
    });
  }

  Elements operator()(const prim::Check& check) const {
    return tabulate([&](const Dims&, size_t number) {
      if (!operand(1)[number].as_bool()) check.raise(operand(0)[number]);
      return operand(0)[number];
    });
  }

  Elements operator()(const prim::Call& /*call*/) const {
    fail(ErrorKind::Unsupported, "the interpreter makes no opaque call");
  }
  Elements operator()(const prim::Project& /*project*/) const { return {}; }

  Elements operator()(const prim::Custom& /*custom*/) const { return operand(0); }
  Elements operator()(const prim::Distinct& /*distinct*/) const { return operand(0); }

 private:
  const Elements& operand(size_t i) const {
    return values_[static_cast<size_t>(node_.operands[i])];
  }
  const Dims& sizes_of(size_t i) const { return graph_[node_.operands[i]].sizes; }

  int64_t position(size_t dim, size_t number, const Dims& within) const {
    return std::clamp<int64_t>(operand(dim + 1)[number].as_int(), 0, within[dim] - 1);
  }

  /// Calls `visit` with the one of `elements` that each value goes to, and the value.
  template <typename Visit>
  void for_each_target(Elements& elements, Visit visit) const {
    const Dims strides = contiguous_strides(node_.sizes);
    for (size_t number = 0; number < operand(0).size() && !elements.empty(); ++number) {
      int64_t element = 0;
      for (size_t d = 0; d < strides.size(); ++d)
        element += strides[d] * position(d, number, node_.sizes);
      visit(elements[static_cast<size_t>(element)], operand(0)[number]);
    }
  }

  template <typename ElementAt>
  Elements tabulate(ElementAt element_at) const {
    Elements result;
    for_each_position(node_.sizes, [&](const Dims& at, size_t number) {
      result.emplace_back(element_at(at, number));
    });
    return result;
  }

  /// Elements of the first operand, given their position along each of its dimensions.
  template <typename PositionAlong>
  Elements pick(PositionAlong position_along) const {
    const Dims strides = contiguous_strides(sizes_of(0));
    return tabulate([&](const Dims& at, size_t number) {
      int64_t element = 0;
      for (size_t d = 0; d < strides.size(); ++d)
        element += strides[d] * position_along(d, at, number);
      return operand(0)[static_cast<size_t>(element)];
    });
  }

  const Graph& graph_;
  const Node& node_;
  const std::vector<Elements>& values_;
  const Memory& memory_;
};

}  // namespace

void interpret(const Graph& graph, const Memory& memory) {
  std::vector<Elements> values;
  for (NodeId id = 0; id < graph.size(); ++id) {
    values.push_back(
        std::visit(NodeEvaluator(graph, graph[id], values, memory), graph[id].primitive));
  }
  size_t outputs = 0;
  for (const Result& result : graph.results()) {
    const Node& node = graph[result.node];
    void* base = result.argument == Result::kFresh
                     ? memory.outputs[outputs++]
                     : memory.arguments[static_cast<size_t>(result.argument)];
    for_each_position(node.sizes, [&](const Dims& at, size_t number) {
      const Scalar element = values[static_cast<size_t>(result.node)][number];
      element.store(address_of(base, node.dtype, result.offset + dot(at, result.strides)));
    });
  }
}

}  // namespace spotweld
