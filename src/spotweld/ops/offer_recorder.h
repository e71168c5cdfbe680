#pragma once
#include <optional>
#include <span>
#include <vector>

#include "spotweld/ops/op_call.h"
#include "spotweld/ops/typed_call.h"

namespace spotweld::ops {

/// A call with its operands as they are, and no outputs yet. Its tensors are added to `tensors`.
TypedCall describe_call(const Frame& frame, const Call& call, std::vector<Tensor>& tensors);

/// Watches one call being decomposed, to learn what it reads, writes and returns.
class OfferRecorder {
 public:
  /// Before the decomposition runs.
  OfferRecorder(Frame& frame, const Call& call);

  /// Absent unless the call is a function from tensors to new ones: so not for a view, an in-place
  /// form or a random op, nor if it writes to memory that two of its operands share.
  std::optional<Offer> finish(std::span<const Tensor> results) &&;

 private:
  bool overlaps_another(const Tensor& input) const;

  Frame& frame_;
  int seeds_before_;
  std::vector<Tensor> inputs_;
  Offer offer_;
  NodeIds contents_before_;
};

}  // namespace spotweld::ops
