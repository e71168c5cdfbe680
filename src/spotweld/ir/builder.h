// Builds graphs with ordinary expressions. Dimensions are never negative here.
#pragma once
#include <string>
#include <vector>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/ir/graph.h"

namespace spotweld {

/// The shape that two shapes broadcast to, or an error that shows both.
Dims broadcast_sizes(const Dims& left, const Dims& right);

Value view(Value x, const Dims& sizes, prim::View map);
Value broadcast(Value x, const Dims& sizes);
Value permute(Value x, const Dims& order);
Value reshape(Value x, const Dims& sizes);

/// `count` elements along `dim`, from `start`, `step` apart. The step may be negative.
Value slice(Value x, size_t dim, int64_t start, int64_t count, int64_t step = 1);

Value concat(const std::vector<Value>& pieces, size_t dim);

/// Adds `before` and `after` copies of `fill` along `dim`. A negative amount crops.
Value pad(Value x, size_t dim, int64_t before, int64_t after, Scalar fill);

/// Each element's own position along `dim`, in a tensor of the given shape.
Value positions(Graph& graph, const Dims& sizes, size_t dim);

/// See prim::Gather. The positions are broadcast together.
Value gather(Value source, const std::vector<Value>& where);

/// See prim::Scatter. The values and the positions are broadcast together.
Value scatter_add(Value values, const std::vector<Value>& where, const Dims& sizes);

/// See prim::Update. The values and the positions are broadcast together.
Value update(Value base, const std::vector<Value>& where, Value values,
             std::optional<Fn> combine = {});

/// See prim::Scan. `factors` has the sizes of `x`, if it is defined.
Value scan(const prim::Scan& how, Value x, Value factors = {});

/// See prim::SegmentIds.
Value segment_ids(Value pointers, int64_t count);

/// The positions that a View with this map reads in a tensor of `within`, one for each dimension.
std::vector<Value> positions_of(Graph& graph, const prim::View& map, const Dims& sizes,
                                const Dims& within);

/// Keeps the reduced dimensions, with size 1. Combines by Add, Mul, Min, Max, FastMin, FastMax,
/// And or Or. Long float32 sums do not drift: every target adds them in blocks.
Value reduce(Fn combine, Value x, DimSet dims);
inline Value sum(Value x, DimSet dims) { return reduce(Fn::Add, x, dims); }

/// See prim::Check. Compute with the returned value, so that the check joins the kernel that does.
Value check(Value x, Value ok, ErrorKind kind, std::string before, std::string after = "");

}  // namespace spotweld
