#include "spotweld/ops/strides.h"

#include <algorithm>
#include <numeric>

#include "spotweld/support/error.h"

namespace spotweld::ops {
namespace {

/// Dimensions, innermost first.
using Order = std::vector<size_t>;

Order row_major(size_t rank) {
  Order order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

bool suits_rank(MemoryFormat format, size_t rank) {
  if (format == MemoryFormat::ChannelsLast) return rank == 4;
  return format != MemoryFormat::ChannelsLast3d || rank == 5;
}

bool is_channels_last(MemoryFormat format) {
  return format == MemoryFormat::ChannelsLast || format == MemoryFormat::ChannelsLast3d;
}

Order order_of(MemoryFormat format, size_t rank) {
  Order order = row_major(rank);
  if (is_channels_last(format)) std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

Dims packed(const Dims& sizes, const Order& order) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (const size_t d : order) {
    strides[d] = stride;
    stride *= sizes[d];
  }
  return strides;
}

bool is_packed(const Layout& layout, const Order& order) {
  int64_t stride = 1;
  for (const size_t d : order) {
    if (layout.sizes[d] != 1 && layout.strides[d] != stride) return false;
    stride *= layout.sizes[d];
  }
  return true;
}

/// The order of dimensions that the operands' strides agree on. A zero stride has no opinion, so
/// the comparison is no ordering, and only this very insertion sort gives eager's answer.
Order voted_order(const Dims& sizes, const std::vector<Dims>& operands) {
  enum class Vote : uint8_t { Keep, Swap, Abstain };
  const auto vote = [&](size_t inner, size_t outer) {
    for (const Dims& strides : operands) {
      if (strides[inner] == 0 || strides[outer] == 0) continue;
      if (strides[inner] < strides[outer]) return Vote::Keep;
      if (strides[inner] > strides[outer] || sizes[inner] > sizes[outer]) return Vote::Swap;
    }
    return Vote::Abstain;
  };
  Order order = row_major(sizes.size());
  for (size_t next = 1; next < order.size(); ++next) {
    for (size_t moving = next, inner = next; inner-- > 0;) {
      const Vote outcome = vote(order[inner], order[moving]);
      if (outcome == Vote::Keep) break;
      if (outcome == Vote::Abstain) continue;
      std::swap(order[inner], order[moving]);
      moving = inner;
    }
  }
  return order;
}

}  // namespace

bool is_contiguous(const Layout& layout, MemoryFormat format) {
  const size_t rank = layout.sizes.size();
  if (!is_channels_last(format) && element_count(layout.sizes) == 0) return true;
  return suits_rank(format, rank) && is_packed(layout, order_of(format, rank));
}

bool is_dense(const Layout& layout) {
  if (is_contiguous(layout)) return true;
  Order order = row_major(layout.sizes.size());
  std::ranges::sort(order, {}, [&](size_t d) { return layout.strides[d]; });
  return is_packed(layout, order);
}

MemoryFormat suggested_format(const Layout& layout) {
  const size_t rank = layout.sizes.size();
  const auto format = rank == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  if (!suits_rank(format, rank) || layout.strides[1] == 0) return MemoryFormat::Contiguous;
  int64_t reach = 0;
  for (const size_t d : order_of(format, rank)) {
    const bool ambiguous = d == 0 && reach == layout.strides[1];
    if (layout.sizes[d] == 0 || layout.strides[d] < reach || ambiguous) {
      return MemoryFormat::Contiguous;
    }
    reach = layout.strides[d] * layout.sizes[d];
  }
  return format;
}

Dims format_strides(const Dims& sizes, MemoryFormat format) {
  if (!is_channels_last(format)) return contiguous_strides(sizes);
  if (!suits_rank(format, sizes.size())) {
    fail(ErrorKind::Runtime, "this channels-last format needs {} dimensions, but the sizes are {}",
         format == MemoryFormat::ChannelsLast ? 4 : 5, to_string(sizes));
  }
  return packed(sizes, order_of(format, sizes.size()));
}

Dims copy_strides(const Layout& source, MemoryFormat format) {
  if (format != MemoryFormat::Preserve) return format_strides(source.sizes, format);
  if (is_dense(source)) return source.strides;
  return packed(source.sizes, voted_order(source.sizes, {source.strides}));
}

Dims elementwise_strides(const Dims& sizes, const std::vector<Layout>& operands) {
  const auto all = [&](auto holds) { return std::ranges::all_of(operands, holds); };
  // These short cuts differ from the vote in the strides of dimensions of size 1.
  if (all([&](const Layout& operand) { return operand.sizes == sizes; })) {
    for (const auto format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
      if (all([&](const Layout& operand) { return is_contiguous(operand, format); })) {
        return format_strides(sizes, format);
      }
    }
    const Layout& first = operands.front();
    const auto like_first = [&](const Layout& operand) { return operand.strides == first.strides; };
    if (is_dense(first) && all(like_first)) return first.strides;
  }
  std::vector<Dims> votes;
  for (const Layout& operand : operands) {
    Dims& strides = votes.emplace_back(sizes.size(), 0);
    const size_t added = sizes.size() - operand.sizes.size();
    for (size_t d = added; d < sizes.size(); ++d) {
      if (operand.sizes[d - added] == sizes[d]) strides[d] = operand.strides[d - added];
    }
  }
  const Order order = voted_order(sizes, votes);
  return order == row_major(sizes.size()) ? contiguous_strides(sizes) : packed(sizes, order);
}

Layout expanded(const Layout& layout, const Dims& sizes) {
  const auto refuse = [&] {
    fail(ErrorKind::Runtime, "cannot expand {} to {}: only a dimension of size 1 can grow",
         to_string(layout.sizes), to_string(sizes));
  };
  if (sizes.size() < layout.sizes.size()) refuse();
  const size_t added = sizes.size() - layout.sizes.size();
  Layout result{sizes, Dims(sizes.size(), 0), layout.offset};
  for (size_t d = sizes.size(); d-- > 0;) {
    const bool is_new = d < added;
    const int64_t old_size = is_new ? 1 : layout.sizes[d - added];
    if (sizes[d] == -1 && !is_new) result.sizes[d] = old_size;
    if (result.sizes[d] != old_size) {
      if (old_size != 1 || sizes[d] < 0) refuse();
    } else if (!is_new) {
      result.strides[d] = layout.strides[d - added];
    } else if (!layout.sizes.empty()) {
      result.strides[d] = result.sizes[d + 1] * result.strides[d + 1];
    }
  }
  return result;
}

}  // namespace spotweld::ops
