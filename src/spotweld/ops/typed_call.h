// Calls that a target may run whole, in place of their decomposition.
#pragma once
#include <string>
#include <string_view>
#include <vector>

#include "spotweld/ir/graph.h"
#include "spotweld/ops/program.h"

namespace spotweld {

/// One call as a target is offered it. Its decomposition has already checked the operands and found
/// the results' dtypes and strides, so the two routes cannot differ in those.
struct TypedCall {
  Call call;  ///< Each Ref names one of `inputs`, and each number is a Scalar.
  /// With eager's strides, but with any gaps closed and any broadcast copied out.
  std::vector<TensorType> inputs = {};
  std::vector<TensorType> outputs = {};
};

/// Where a call's decomposition lies in a graph. The graph stays complete, so the interpreter
/// and autodiff need know nothing of this.
struct Offer {
  TypedCall call;
  NodeIds inputs = {};
  /// The outputs, then the new values of the written inputs. A 16-bit one may be kept as float32.
  NodeIds results = {};
  NodeId begin = 0;  ///< The call added the nodes from here,
  NodeId end = 0;    ///< up to here.
  int origin = -1;
};

/// The op under which each contraction is offered, as a product of two stacks of matrices.
constexpr std::string_view kProductOp = "matmul";

/// Without the overload.
std::string_view name_of(const Call& call);

/// "layer_norm(f32[8, 64], [64], none, none, 1e-05, true) -> f32[8, 64]"
std::string to_string(const TypedCall& typed);

}  // namespace spotweld
