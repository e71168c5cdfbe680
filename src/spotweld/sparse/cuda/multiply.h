// The operations of sparse/cpu/multiply.h, on tensors in a GPU's memory. See docs/sparse.md.
//
// Each takes a `cuda::StreamQueue`, and waits for it once, to learn how many entries the result has
// and whether an index is bad. Bad input throws before the output is asked for memory. The result
// is complete when the queue has run on, and has the same bits on every run.
#pragma once
#include <memory>

#include "spotweld/platform/queue.h"
#include "spotweld/sparse/coo/tensor.h"

namespace spotweld::sparse {

void mul(const Coo& x, const Coo& y, Output& output, Queue& queue);
void mul(const Coo& x, const Dense& y, Output& output, Queue& queue);
void mul(const Coo& x, const Number& y, Output& output, Queue& queue);
void coalesce(const Coo& x, Output& output, Queue& queue);
void blocks_at(const Coo& x, const Pattern& where, const Dims& block, void* blocks, Queue& queue);

/// A coalesced tensor in memory from a queue.
class GpuTensor final : public Output {
 public:
  explicit GpuTensor(Queue& queue) : queue_(queue) {}

  Buffers allocate(const ResultSpec& spec) override;
  Coo view() const;

 private:
  Queue& queue_;
  ResultSpec spec_;
  std::shared_ptr<void> indices_;
  std::shared_ptr<void> values_;
};

}  // namespace spotweld::sparse
