#include "spotweld/model/model.h"

#include <algorithm>
#include <cstring>

#include "spotweld/ops/split.h"
#include "spotweld/ops/standalone.h"
#include "spotweld/platform/memory.h"

namespace spotweld {
namespace {

constexpr size_t kMostListedNames = 12;

bool has_name(const Weight& weight, std::string_view name) {
  return std::ranges::count(weight.names, name) > 0;
}
bool has_name(const auto& item, std::string_view name) { return item.name == name; }
const std::string& first_name(const Weight& weight) { return weight.names[0]; }
const std::string& first_name(const auto& item) { return item.name; }

template <typename Item>
size_t find_named(const std::vector<Item>& items, std::string_view name, const char* kind) {
  std::string names;
  for (size_t i = 0; i < items.size(); ++i) {
    if (has_name(items[i], name)) return i;
    if (i < kMostListedNames) names += (i > 0 ? ", " : "") + first_name(items[i]);
  }
  if (items.size() > kMostListedNames)
    names += fmt::format(" and {} more", items.size() - kMostListedNames);
  fail(ErrorKind::Value, "there is no {} {}. The model has {}", kind, name,
       items.empty() ? "none" : names);
}

/// "f32[any, 64]"
std::string declaration_of(const ModelInput& input) {
  std::string sizes;
  for (size_t d = 0; d < input.varies.size(); ++d) {
    sizes += d > 0 ? ", " : "";
    sizes += input.varies[d] ? "any" : std::to_string(input.type.layout.sizes[d]);
  }
  return fmt::format("{}[{}]", name_of(input.type.dtype), sizes);
}

/// Gives where the next element goes.
std::byte* copy_from(size_t dim, const std::byte* from, const Layout& layout, int64_t bytes,
                     std::byte* to) {
  const bool is_element = dim == layout.sizes.size();
  if (is_element || (dim + 1 == layout.sizes.size() && layout.strides[dim] == 1)) {
    const int64_t run = is_element ? bytes : bytes * layout.sizes[dim];
    std::memcpy(to, from, static_cast<size_t>(run));
    return to + run;
  }
  for (int64_t i = 0; i < layout.sizes[dim]; ++i)
    to = copy_from(dim + 1, from + i * layout.strides[dim] * bytes, layout, bytes, to);
  return to;
}

}  // namespace

Program Model::program(bool takes_destinations) const {
  std::vector<Ref> values;
  for (const ModelInput& input : inputs) values.push_back(input.value);
  for (const Weight& weight : weights) values.push_back(weight.value);
  const auto first_destination = static_cast<int>(values.size());
  const int count = first_destination + (takes_destinations ? static_cast<int>(outputs.size()) : 0);
  Program program{.argument_count = count,
                  .calls = calls,
                  .results = {},
                  .default_dtype = default_dtype,
                  .is_standalone = true};
  std::map<int, int> arguments;
  for (int i = 0; i < first_destination; ++i) arguments[values[i].id] = i;
  int output = 0;
  int result = 0;
  for (Call& call : program.calls) {
    for_each_ref(call.operands, [&](Ref& ref) { ref.id += count; });
    if (call.op == ops::kInputOp) call.operands[0] = {Ref{arguments.at(result)}};
    result += call.result_count;
    if (call.op != ops::kOutputOp) continue;
    call.operands.resize(3);
    if (takes_destinations) call.operands[1].value = Ref{first_destination + output};
    call.operands[2].value = Scalar(output++);
  }
  for (const ModelOutput& each : outputs) program.results.push_back({each.copy.id + count});
  for (int i = 0; i < first_destination; ++i) {
    if (i >= std::ssize(inputs) && !weights[i - inputs.size()].type.is_written) {
      program.constants.push_back({i});
      continue;
    }
    program.calls.push_back(
        {std::string(ops::kWriteBackOp), {{Ref{i}}, {Ref{values[i].id + count}}, {Scalar(i)}}, 0});
  }
  return program;
}

std::vector<TensorType> Model::input_types() const {
  std::vector<TensorType> types;
  for (const ModelInput& input : inputs) types.push_back(input.type);
  return types;
}

void Model::require_input(size_t number, DType dtype, std::span<const int64_t> sizes) const {
  const ModelInput& input = inputs[number];
  bool suits = dtype == input.type.dtype && sizes.size() == input.varies.size();
  for (size_t d = 0; suits && d < sizes.size(); ++d)
    suits = input.varies[d] || sizes[d] == input.type.layout.sizes[d];
  if (suits) return;
  fail(ErrorKind::Value, "input {} must be {}, but is {}{}", input.name, declaration_of(input),
       name_of(dtype), to_string(Dims(sizes.begin(), sizes.end())));
}

Graph Model::graph_for(std::vector<TensorType> types) const {
  for (size_t i = 0; i < types.size(); ++i) require_input(i, types[i].dtype, types[i].layout.sizes);
  for (const Weight& weight : weights) types.push_back(weight.type);
  std::vector<ArgumentSpec> specs;
  for (const TensorType& type : types)
    specs.emplace_back(TensorSpec{type.dtype, type.layout, static_cast<int>(specs.size())});
  return decompose(program(false), specs, {}).graph;
}

std::vector<TensorType> Model::output_types(std::vector<TensorType> input_types) const {
  const Graph graph = graph_for(std::move(input_types));
  std::vector<TensorType> types;
  for (const Result& result : std::span(graph.results()).first(outputs.size()))
    types.push_back({graph[result.node].dtype, Layout::contiguous(graph[result.node].sizes)});
  return types;
}

std::shared_ptr<const Specialization> Model::plan_for(Region& region,
                                                      std::vector<TensorType> types) const {
  const std::vector<TensorType> results = output_types(types);
  for (const Weight& weight : weights) types.push_back(weight.type);
  types.insert(types.end(), results.begin(), results.end());
  std::vector<Argument> arguments;
  for (const TensorType& type : types) {
    arguments.push_back(
        {.dtype = type.dtype, .sizes = type.layout.sizes, .strides = type.layout.strides});
  }
  return region.plan_for(arguments);
}

size_t Model::find_input(std::string_view name) const { return find_named(inputs, name, "input"); }

size_t Model::find_output(std::string_view name) const {
  return find_named(outputs, name, "output");
}

size_t Model::find_weight(std::string_view name) const {
  return find_named(weights, name, "weight");
}

std::shared_ptr<std::byte> copy_elements(const void* base, DType dtype, const Layout& layout) {
  const int64_t bytes = byte_size(dtype);
  const int64_t count = element_count(layout.sizes);
  std::shared_ptr<std::byte> copy = allocate_aligned(count * bytes);
  if (count > 0)
    copy_from(0, static_cast<const std::byte*>(base) + layout.offset * bytes, layout, bytes,
              copy.get());
  return copy;
}

}  // namespace spotweld
