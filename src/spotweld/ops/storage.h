#pragma once
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "spotweld/ops/patch.h"

namespace spotweld::ops {

class Tensor;

/// The memory behind some tensors, as the list of values written to it so far.
///
/// A write only joins the list. A read looks back through it, so the cost of merging writes is paid
/// only where the program needs them merged. A few writes are merged by selecting, which fuses with
/// anything but costs every element that is read. Otherwise they become updates, which cost what
/// they touch.
class Storage {
 public:
  /// The memory of an argument, whose own layout is `whole`.
  Storage(Graph& graph, DType dtype, Layout whole, int argument, bool needs_gradient = false,
          std::optional<int> misalignment = {});
  /// A new tensor. The strides are dense.
  Storage(Value contents, DType dtype, Dims strides);
  /// Another way to read some memory, which sees each write to it but takes none.
  using Reader = std::function<Value(const Layout&)>;
  Storage(const Tensor& source, DType dtype, Layout whole, Reader reader);

  Graph& graph() const { return *graph_; }
  DType dtype() const { return dtype_; }
  const Layout& whole() const { return whole_; }
  bool is_argument() const { return argument_.has_value(); }
  /// Whether the element at `offset` is known to lie at a multiple of `count` in the host's
  /// storage.
  bool is_aligned(int64_t offset, int64_t count) const {
    return source_ == nullptr && misalignment_ && (*misalignment_ + offset) % count == 0;
  }
  /// The tensor that this is another way to read, or else null.
  const Tensor* source() const { return source_.get(); }

  bool is_overwritten() const { return is_argument() && !patches_.empty(); }

  /// Whether so few elements were written that a sweep of all would take far longer.
  bool is_barely_touched() const { return dwarfs(element_count(whole_.sizes), touched_); }
  static bool dwarfs(int64_t elements, int64_t touched);
  /// For a write through a view that joins dimensions. Under that shape the tensor is a new value,
  /// and so is copied. Under its own, each position takes a division.
  static bool is_worth_unravelling(int64_t elements, int64_t touched);

  /// From now on a standalone program's `grad` is by the present contents, whatever is written.
  void anchor_gradients() { anchor_ = read(whole_).id(); }
  std::optional<NodeId> anchor() const { return anchor_; }

  /// Tells the views of this memory apart.
  int number_a_view() { return ++views_; }

  /// A 16-bit float comes back as float32 if it was written so.
  Value read(const Layout& layout);
  void write(const Layout& layout, Value value);

  /// Makes the writes to an argument results of the graph.
  void write_back();

 private:
  Value read_nothing(const Dims& sizes) const;
  Value read_argument(const Layout& layout) const;
  bool has_base() const { return !patches_.empty() && covers(patches_[0].layout, whole_); }
  bool has_computed_base() const;
  bool is_best_selected() const;
  /// Makes the patches one, by updates, unless some do not lie within `whole_`.
  bool merge();

  Graph* graph_;
  DType dtype_;
  Layout whole_;
  std::optional<int> argument_;
  bool needs_gradient_ = false;
  std::optional<int> misalignment_ = 0;  // See TensorSpec.
  std::shared_ptr<const Tensor> source_;
  Reader reader_;
  std::vector<Patch> patches_;  // Oldest first.
  int64_t touched_ = 0;
  int views_ = 0;
  std::optional<NodeId> anchor_;
};

}  // namespace spotweld::ops
