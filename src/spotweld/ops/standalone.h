// The ops of a program that has no host. See Program::is_standalone.
#pragma once
#include <string_view>

namespace spotweld::ops {

/// (y, Tensor[] xs, Tensor? cotangent) -> Tensor[]
constexpr std::string_view kGradOp = "grad";

/// (argument, int[]? like) -> a new tensor with its elements: contiguous, or with its dimensions in
/// the order of those strides. So whether `reshape` copies, or `view` fails, never depends on the
/// caller's strides.
constexpr std::string_view kInputOp = "input";

/// The same, for any other tensor.
constexpr std::string_view kRestrideOp = "restride";

/// (x) -> (). See Storage::anchor_gradients.
constexpr std::string_view kAnchorOp = "anchor";

/// (x) -> a view of it, through which no gradient passes.
constexpr std::string_view kDetachOp = "detached_view";

/// (argument, input, int number) -> (). Stores in the argument what the ops did to its input.
constexpr std::string_view kWriteBackOp = "write_back";

/// (value, Tensor? destination, int number) -> a copy, with the strides of the destination.
constexpr std::string_view kOutputOp = "output";

/// (str text, Tensor[] inputs) -> the outputs of that graph text, which may write to the inputs.
constexpr std::string_view kGraphOp = "graph";

}  // namespace spotweld::ops
