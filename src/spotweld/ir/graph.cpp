#include "spotweld/ir/graph.h"

#include <algorithm>

#include "spotweld/ir/verifier.h"
#include "spotweld/support/hash.h"

namespace spotweld {
namespace {

uint64_t hash_of(const Node& node) {
  Hasher hasher;
  hasher.add(node.primitive.index(), node.dtype, node.sizes, node.operands);
  if (const auto* input = node.as<prim::Input>())
    hasher.add(input->argument, input->offset, input->strides);
  if (const auto* constant = node.as<prim::Constant>()) hasher.add(constant->value.bits());
  if (const auto* map = node.as<prim::Map>()) hasher.add(map->fn);
  if (const auto* view = node.as<prim::View>()) hasher.add(view->starts, view->steps);
  if (const auto* reduce = node.as<prim::Reduce>()) hasher.add(reduce->dims);
  if (const auto* check = node.as<prim::Check>()) hasher.add(check->before, check->after);
  if (const auto* project = node.as<prim::Project>()) hasher.add(project->index);
  if (const auto* distinct = node.as<prim::Distinct>()) hasher.add(distinct->number);
  return hasher.value();
}

bool same_value(const Node& a, const Node& b) {
  return a.dtype == b.dtype && a.operands == b.operands && a.sizes == b.sizes &&
         a.primitive == b.primitive;
}

}  // namespace

std::vector<TensorType> prim::Call::results() const {
  std::vector<TensorType> all = outputs;
  std::ranges::copy_if(inputs, std::back_inserter(all), &TensorType::is_written);
  return all;
}

NodeId unmarked(const Graph& graph, NodeId id) {
  while (graph[id].is_marker()) id = graph[id].operands[0];
  return id;
}

Layout layout_of_result(const Graph& graph, NodeId project) {
  const Node& node = graph[project];
  return graph[node.operands[0]]
      .as<prim::Call>()
      ->results()[node.as<prim::Project>()->index]
      .layout;
}

DimSet varying_dims(const Node& node) {
  if (node.is<prim::Constant>()) return 0;
  DimSet dims = 0;
  for (size_t k = 0; k < node.rank(); ++k) {
    bool varies = true;
    if (const auto* input = node.as<prim::Input>()) varies = input->strides[k] != 0;
    if (const auto* view = node.as<prim::View>()) {
      varies = std::ranges::any_of(view->steps, [&](const Dims& steps) { return steps[k] != 0; });
    }
    if (varies && node.sizes[k] > 1) dims |= dim_set(k);
  }
  return dims;
}

prim::View compose(const prim::View& inner, const prim::View& outer, size_t rank) {
  prim::View both{inner.starts, std::vector(inner.starts.size(), Dims(rank))};
  for (size_t d = 0; d < inner.starts.size(); ++d) {
    for (size_t middle = 0; middle < outer.starts.size(); ++middle) {
      const int64_t step = inner.steps[d][middle];
      both.starts[d] += step * outer.starts[middle];
      for (size_t k = 0; k < rank; ++k) both.steps[d][k] += step * outer.steps[middle][k];
    }
  }
  return both;
}

Layout seen_through(const Layout& layout, const prim::View& view, const Dims& sizes) {
  Layout seen{sizes, Dims(sizes.size()), layout.offset};
  for (size_t d = 0; d < view.starts.size(); ++d) {
    seen.offset += layout.strides[d] * view.starts[d];
    for (size_t k = 0; k < sizes.size(); ++k)
      seen.strides[k] += sizes[k] > 1 ? layout.strides[d] * view.steps[d][k] : 0;
  }
  return seen;
}

Value Graph::add(Node node) {
  const uint64_t hash = hash_of(node);
  if (const auto known = nodes_.find(hash, [&](const Node& old) { return same_value(old, node); }))
    return {*this, *known};
  verify(*this, node);
  if (const auto* input = node.as<prim::Input>()) declare_arguments(input->argument + 1);
  if (node.origin < 0) node.origin = current_origin_;
  return {*this, nodes_.add(hash, std::move(node))};
}

Value Graph::input(DType dtype, const Dims& sizes) {
  return input(argument_count_, dtype, Layout::contiguous(sizes));
}

Value Graph::input(int argument, DType dtype, const Layout& layout) {
  return add({prim::Input{argument, layout.strides, layout.offset}, dtype, layout.sizes});
}

Value Graph::constant(Scalar value, const Dims& sizes) {
  return add({prim::Constant{value}, value.dtype(), sizes});
}

Value Graph::iota(int64_t size) { return add({prim::Iota{}, DType::I64, {size}}); }

void Graph::output(Value value) { output(value, contiguous_strides(value.sizes())); }

void Graph::output(Value value, const Dims& strides) { add_result({value.id(), strides}); }

void Graph::write(int argument, const Layout& layout, Value value) {
  if (value.node().sizes != layout.sizes) {
    fail(ErrorKind::Value, "cannot write a value of shape {} to memory of shape {}",
         to_string(value.sizes()), to_string(layout.sizes));
  }
  add_result({value.id(), layout.strides, layout.offset, argument});
}

void Graph::add_result(Result result) {
  verify(*this, result);
  declare_arguments(result.argument + 1);
  results_.push_back(std::move(result));
}

void Graph::begin_origin(std::string op) {
  current_origin_ = static_cast<int>(origins_.size());
  origins_.push_back(std::move(op));
}

Graph Graph::empty_copy() const {
  Graph copy;
  copy.origins_ = origins_;
  copy.argument_count_ = argument_count_;
  return copy;
}

}  // namespace spotweld
