// Ops that pad tensors, or cut them into patches, and join the pieces into a matrix.
#include <algorithm>

#include "spotweld/ops/composer.h"
#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

Tensor block_diag(const OpCall& op) {
  std::vector<Tensor> blocks = op.tensors(0);
  if (blocks.empty()) fail(ErrorKind::Unsupported, "has no blocks");
  const DType dtype = common_dtype(blocks, op.default_dtype());
  int64_t width = 0;
  for (Tensor& block : blocks) {
    if (block.rank() > 2) reject("a block has 2 dimensions at most, but got {}", to_string(block));
    while (block.rank() < 2) block = unsqueeze(block, 0);
    width += block.size(1);
  }
  int64_t before = 0;
  for (Tensor& block : blocks) {
    const int64_t after = width - before - block.size(1);
    const Value band = depending_on(pad(block.value(), 1, before, after, 0), {block.value()});
    before += block.size(1);
    block = op.result(band, dtype);
  }
  return Composer(op)("cat", {blocks, 0});
}

/// (tensors, dim, num_chunks). Row i joins the i-th chunks of all the tensors, padded with zeros.
Tensor chunk_cat(const OpCall& op) {
  std::vector<Tensor> pieces = op.tensors(0);
  const int64_t chunks = op.integer(2);
  if (pieces.empty() || chunks < 1) reject("needs at least one tensor, and at least one chunk");
  const Tensor first = pieces.front();
  const bool is_uniform =
      std::ranges::all_of(pieces, [&](const Tensor& x) { return x.rank() == first.rank(); });
  if (!is_uniform && op.integer(1) < 0) reject("the ranks differ, so dim cannot be negative");
  const size_t dim = is_uniform ? wrap_dim(op.integer(1), first.rank()) : op.integer(1);
  for (Tensor& x : pieces) {
    require_same_dtype(first, x);
    if (x.count() == 0 || dim >= x.rank() ||
        !std::equal(x.sizes().begin(), x.sizes().begin() + dim, first.sizes().begin())) {
      reject("cannot chunk {} beside {} along dimension {}", to_string(x), to_string(first), dim);
    }
    const Value padded = pad(x.value(), dim, 0, (chunks - x.size(dim) % chunks) % chunks, 0);
    Dims sizes(x.sizes().begin(), x.sizes().begin() + dim);
    sizes.push_back(chunks);
    sizes.push_back(padded.count() / element_count(sizes));
    x = op.result(reshape(padded, sizes), x.dtype());
  }
  return contiguous(Composer(op)("cat", {pieces, dim + 1}));
}

/// (self, kernel_size, dilation, padding, stride)
Tensor im2col(const OpCall& op) {
  const Tensor x = op.tensor(0);
  if ((x.rank() != 3 && x.rank() != 4) ||
      std::ranges::count(x.sizes().end() - 3, x.sizes().end(), 0) > 0)
    reject("takes an image that is not empty, or a batch of them, but got {}", to_string(x));
  if (!is_float(x.dtype()) && x.dtype() != DType::Bool) op.decline("eager does not take integers");
  const auto setting = [&](size_t i, size_t side, int64_t least) {
    constexpr int64_t kMost = 1 << 30;  // Keeps sizes from overflowing.
    const Dims given = op.integers(i);
    if (given.empty() || given.size() > 2 || std::ranges::min(given) < least ||
        std::ranges::max(given) > kMost)
      reject("{} should be one number or two, from {} to {}", to_string(given), least, kMost);
    return side == 0 ? given.front() : given.back();
  };
  // After the channels come the taps along both sides, and then the windows along both.
  const size_t top = x.rank() - 2;
  Dims sizes = x.sizes();
  sizes.insert(sizes.end(), {0, 0});
  prim::View map{Dims(x.rank()), std::vector(x.rank(), Dims(sizes.size()))};
  for (size_t d = 0; d < top; ++d) map.steps[d][d] = 1;
  Value padded = x.value();
  for (const size_t side : {0, 1}) {
    const size_t dim = top + side;
    padded = pad(padded, dim, setting(3, side, 0), setting(3, side, 0), 0);
    sizes[dim] = setting(1, side, 1);
    map.steps[dim][dim] = setting(2, side, 1);
    map.steps[dim][dim + 2] = setting(4, side, 1);
    const int64_t room = padded.size(dim) - 1 - (sizes[dim] - 1) * map.steps[dim][dim];
    if (room < 0) reject("no window of {} fits in {}", to_string(op.integers(1)), to_string(x));
    sizes[dim + 2] = room / map.steps[dim][dim + 2] + 1;
  }
  Dims joined(sizes.begin(), sizes.begin() + top);
  joined.back() *= sizes[top] * sizes[top + 1];
  joined.push_back(sizes[top + 2] * sizes[top + 3]);
  return op.result(reshape(view(padded, sizes, std::move(map)), joined), x.dtype());
}

}  // namespace

void add_assemblies(Table& table) {
  table.add({"block_diag"}, block_diag);
  table.add({"_chunk_cat"}, chunk_cat);
  table.add({"im2col"}, im2col);
}

}  // namespace spotweld::ops
