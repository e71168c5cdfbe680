#include "spotweld/frontend/channels_last.h"

#include <algorithm>
#include <utility>

#include "spotweld/support/disjoint_sets.h"

namespace spotweld {
namespace {

/// The convolutions that another feeds, or is fed by, through nodes that follow.
Table<char> find_stacked(std::span<const LayoutFacts> nodes) {
  const auto count = static_cast<int>(nodes.size());
  DisjointSets stacks(count);
  Table<char> is_downstream(count);
  for (int node = 0; node < count; ++node) {
    if (nodes[node].role == LayoutRole::Fixed) continue;
    is_downstream[node] = nodes[node].role == LayoutRole::Convolution ? 1 : 0;
    for (const int input : nodes[node].inputs) {
      if (is_downstream[input] == 0) continue;
      is_downstream[node] = 1;
      stacks.join(node, input);
    }
  }
  Table<int> convolutions(count);
  for (int node = 0; node < count; ++node) {
    if (nodes[node].role == LayoutRole::Convolution) ++convolutions[stacks.root(node)];
  }
  Table<char> is_stacked(count);
  for (int node = 0; node < count; ++node) {
    if (nodes[node].role == LayoutRole::Convolution && convolutions[stacks.root(node)] > 1)
      is_stacked[node] = 1;
  }
  return is_stacked;
}

/// PyTorch's fallback, which serves float64 and on many processors 16-bit floats, takes a group at
/// a time, and copies its strided channels. Its library pads a narrow group to a whole vector.
bool has_fast_kernel(DType dtype, int64_t channels, int64_t channels_per_group) {
  constexpr int64_t kNarrowestGroup = 8;
  if (dtype == DType::F64) return false;
  if (channels_per_group == channels) return true;
  return dtype == DType::F32 && (channels_per_group == 1 || channels_per_group >= kNarrowestGroup);
}

}  // namespace

LayoutPlan plan_channels_last(std::span<const LayoutFacts> nodes) {
  const Table<char> is_stacked = find_stacked(nodes);
  LayoutPlan plan;
  Table<int> tensor_of(is_stacked.count());             // The node that allocated each result.
  Table<std::vector<int>> changed(is_stacked.count());  // The names of each tensor, while it is.
  for (int node = 0; node < is_stacked.count(); ++node) {
    const LayoutFacts& facts = nodes[node];
    const auto is_changed = [&](int input) { return !changed[tensor_of[input]].empty(); };
    tensor_of[node] = facts.returns < 0 ? node : tensor_of[facts.returns];
    if (is_stacked[node] != 0) {
      plan.convolutions.push_back(node);
      changed[node] = {node};
    } else if (facts.role == LayoutRole::Follows) {
      if (facts.returns < 0 ? std::ranges::any_of(facts.inputs, is_changed) : is_changed(node)) {
        changed[tensor_of[node]].push_back(node);
      }
    } else {
      for (const int input : facts.inputs) {
        if (is_changed(input))
          plan.restorations.push_back({node, std::exchange(changed[tensor_of[input]], {})});
      }
    }
  }
  return plan;
}

bool is_channels_last_worthwhile(DType dtype, const Dims& input, const Dims& weight,
                                 const Dims& output) {
  if (!has_fast_kernel(dtype, input[1], weight[1])) return false;
  constexpr int64_t kMostWeightsPerValue = 3;  // Gains were measured at 1.5, and losses at 6.
  const bool has_one_layout = weight[2] * weight[3] == 1;
  return has_one_layout || element_count(weight) <= kMostWeightsPerValue * (element_count(input) +
                                                                            element_count(output));
}

bool notices_strides(const Program& program) {
  return std::ranges::any_of(program.calls, [](const Call& call) {
    return call.op.find("view") != std::string::npos ||
           call.op.find("as_strided") != std::string::npos;
  });
}

}  // namespace spotweld
