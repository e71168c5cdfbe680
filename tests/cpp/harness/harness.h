// Runs a graph's kernels beside the interpreter.
#pragma once
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "spotweld/compiler/executable.h"
#include "spotweld/ir/builder.h"

namespace spotweld::test {

constexpr DType kF32 = DType::F32;

/// This processor, then the others of the widths of 4, 8 and 16 floats.
/// With SPOTWELD_EMULATED set, a small and a large emulated GPU instead.
const std::vector<Target*>& targets();

/// Whether the kernels give the interpreter's outputs, writes and errors, with the same bits on one
/// thread and on several. Every buffer touches an unmapped page, first at its end and then at its
/// start. Inputs are small multiples of a quarter, so that most arithmetic is exact.
testing::AssertionResult matches_interpreter(const Graph& graph, Target& target,
                                             double tolerance = 1e-5);
/// On all of targets().
testing::AssertionResult matches_interpreter(const Graph& graph, double tolerance = 1e-5);

/// Whether 1, 2, 3 and 7 threads give the same bits on each processor of targets(), from inputs
/// whose sums are not exact. The graph must have work for seven.
testing::AssertionResult has_same_bits_on_any_threads(const Graph& graph);

/// Whether the text form gives back this very graph. matches_interpreter asks that too.
testing::AssertionResult round_trips(const Graph& graph);

using Names = std::vector<std::string>;
/// The schedule of each kernel, on this processor.
Names schedules(const Graph& graph, const Options& options = {});

/// The usual composites, as the op table writes them.
Value mean(Value x, DimSet dims);
Value softmax(Value x, DimSet dims);
Value normalize(Value x, DimSet dims);

}  // namespace spotweld::test
