#include "spotweld/ops/storage.h"

#include <algorithm>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/dependence.h"
#include "spotweld/ops/tensor.h"
#include "spotweld/ops/typed_call.h"

namespace spotweld::ops {
namespace {

/// Sweeping so few elements takes less time than one of eager's ops does.
constexpr int64_t kFewElements = 4096;
constexpr size_t kMostSelections = 4;
constexpr size_t kMostSelectionsOfFew = 16;

/// How many elements a value changes, if it is made by changing another in place.
std::optional<int64_t> scattered_count(Value value) {
  const Graph& graph = value.graph();
  NodeId id = unmarked(graph, value.id());
  if (const auto* map = graph[id].as<prim::Map>(); map != nullptr && map->fn == Fn::Add)
    id = graph[id].operands[1];
  if (!graph[id].is<prim::Update>() && !graph[id].is<prim::Scatter>()) return std::nullopt;
  return graph[graph[id].operands[0]].count();
}

/// What an op leaves in a tensor is marked once, however often the op moves it.
Value marked(Value contents) {
  const bool is_this_ops = contents.node().origin + 1 == std::ssize(contents.graph().origins());
  return contents.node().is<prim::Distinct>() && is_this_ops ? contents : distinct(contents);
}

}  // namespace

Storage::Storage(Graph& graph, DType dtype, Layout whole, int argument, bool needs_gradient,
                 std::optional<int> misalignment)
    : graph_(&graph),
      dtype_(dtype),
      whole_(std::move(whole)),
      argument_(argument),
      needs_gradient_(needs_gradient),
      misalignment_(misalignment) {}

Storage::Storage(Value contents, DType dtype, Dims strides)
    : graph_(&contents.graph()),
      dtype_(dtype),
      whole_{contents.sizes(), std::move(strides)},
      patches_{{whole_, marked(contents)}} {}

Storage::Storage(const Tensor& source, DType dtype, Layout whole, Reader reader)
    : graph_(&source.graph()),
      dtype_(dtype),
      whole_(std::move(whole)),
      source_(std::make_shared<const Tensor>(source)),
      reader_(std::move(reader)) {}

bool Storage::dwarfs(int64_t elements, int64_t touched) {
  return elements - 2 * touched > kFewElements;
}

/// Even a view of no elements gives its tensor a gradient, of zeros.
Value Storage::read_nothing(const Dims& sizes) const {
  const Value nothing = graph_->constant(Scalar(0).to(dtype_), sizes);
  if (!graph_->keeps_markers() || !is_float(dtype_)) return nothing;
  std::vector<Value> contents;
  if (is_argument()) contents.push_back(graph_->input(*argument_, dtype_, whole_));
  for (const Patch& patch : patches_) contents.push_back(patch.value);
  return depending_on(nothing, std::move(contents));
}

/// Autodiff sees an argument as one node, so its views must be views of that.
Value Storage::read_argument(const Layout& layout) const {
  if (graph_->keeps_markers() && covers(whole_, layout)) {
    return extract({whole_, graph_->input(*argument_, dtype_, whole_)}, layout);
  }
  if (needs_gradient_) {
    fail(ErrorKind::Unsupported, "cannot trace a gradient from strides {} back to strides {}",
         to_string(layout.strides), to_string(whole_.strides));
  }
  return graph_->input(*argument_, dtype_, layout);
}

bool Storage::is_best_selected() const {
  const auto writes = std::span(patches_).subspan(has_base() ? 1 : 0);
  if (element_count(whole_.sizes) <= kFewElements) return writes.size() <= kMostSelectionsOfFew;
  if (writes.size() > kMostSelections) return false;
  int64_t touched = 0;
  for (const Patch& patch : writes) {
    if (!is_box(whole_, patch.layout)) return false;
    touched += patch.value.count();
  }
  // Computing the base sweeps every element anyway.
  return has_computed_base() || !dwarfs(element_count(whole_.sizes), touched);
}

bool Storage::has_computed_base() const {
  return has_base() && !scattered_count(patches_[0].value) &&
         !(*graph_)[unmarked(*graph_, patches_[0].value.id())].is_arbitrary();
}

bool Storage::is_worth_unravelling(int64_t elements, int64_t touched) {
  constexpr int64_t kCopiesPerDivision = 16;
  return dwarfs(elements, kCopiesPerDivision * touched);
}

bool Storage::merge() {
  if (!is_nested(whole_)) return false;
  const auto writes = std::span(patches_).subspan(has_base() ? 1 : 0);
  Layout frame = has_base() ? patches_[0].layout : whole_;
  DType dtype = has_base() ? patches_[0].value.dtype() : dtype_;
  int64_t touched = 0;
  for (const Patch& patch : writes) {
    dtype = std::max(dtype, patch.value.dtype());
    touched += patch.value.count();
  }
  if (has_computed_base() || !is_worth_unravelling(element_count(frame.sizes), touched)) {
    for (const Patch& patch : writes) frame = joined_for(frame, patch.layout);
  }
  const auto is_within = [&](const Patch& patch) {
    return view_within(joined_for(frame, patch.layout), patch.layout).has_value();
  };
  if (!std::ranges::all_of(writes, is_within)) return false;

  Value merged = cast(has_base() ? extract(patches_[0], frame) : read_argument(frame), dtype);
  const auto reader = static_cast<int>(graph_->origins().size()) - 1;
  for (const Patch& patch : writes) {
    graph_->resume_origin(patch.origin);
    const Layout joined = joined_for(frame, patch.layout);
    const std::vector<Value> where = positions_of(
        *graph_, view_within(joined, patch.layout).value(), patch.layout.sizes, joined.sizes);
    merged = update(merged, joined == frame ? where : unravel(joined, where, frame),
                    cast(patch.value, dtype));
  }
  patches_ = {{frame, distinct(merged)}};
  graph_->resume_origin(reader);
  return true;
}

Value Storage::read(const Layout& layout) {
  if (reader_) return reader_(layout);
  if (element_count(layout.sizes) == 0) return read_nothing(layout.sizes);

  const Patch* covering = nullptr;
  std::vector<const Patch*> partial;  // Newest first.
  for (auto patch = patches_.rbegin(); patch != patches_.rend() && covering == nullptr; ++patch) {
    if (covers(patch->layout, layout)) {
      covering = &*patch;
    } else if (!are_disjoint(patch->layout, layout)) {
      partial.push_back(&*patch);
    }
  }
  // To autograd, a view is made of the whole tensor as it now is, whose gradient the user may want.
  const bool needs_history =
      graph_->keeps_markers() && is_float(dtype_) && patches_.size() > (has_base() ? 1U : 0U);
  if ((needs_history || !partial.empty()) && covers(whole_, layout)) {
    if (!is_best_selected() && merge()) return extract(patches_[0], layout);
    // Writes are usually boxes of the whole tensor, though seldom of another view.
    if (layout != whole_) return extract({whole_, read(whole_)}, layout);
  }
  ensure(covering != nullptr || is_argument(), "a view stays inside its storage");
  Value value = covering != nullptr ? extract(*covering, layout) : read_argument(layout);
  for (auto patch = partial.rbegin(); patch != partial.rend(); ++patch) {
    value = overlay(value, layout, **patch);
  }
  return value;
}

void Storage::write(const Layout& layout, Value value) {
  if (reader_) fail(ErrorKind::Unsupported, "writes through a view of another dtype");
  if (value.count() == 0) {
    if (!graph_->keeps_markers() || !is_float(dtype_)) return;
    // No element changes, but the tensor's history does.
    patches_ = {{whole_, marked(depending_on(read(whole_), {value}))}};
    return;
  }
  if (!is_nested(layout)) {
    fail(ErrorKind::Unsupported, "writes through sizes {} and strides {}, which may overlap",
         to_string(layout.sizes), to_string(layout.strides));
  }
  // The user's tensor is the whole, and later reads must pass through the node that stands for it.
  if (graph_->keeps_markers() && layout != whole_ && covers(layout, whole_))
    return write(whole_, extract({layout, value}, whole_));
  touched_ += scattered_count(value).value_or(value.count());
  // To autograd, what a part held before stays in the history, with a gradient of zeros.
  if (!graph_->keeps_markers() || covers(layout, whole_))
    std::erase_if(patches_, [&](const Patch& old) { return covers(layout, old.layout); });
  patches_.push_back({layout, marked(value), static_cast<int>(graph_->origins().size()) - 1});
}

void Storage::write_back() {
  // Otherwise the order of the writes would send the first, which is as large as all, on a detour.
  if (patches_.size() > 1 && has_base() && scattered_count(patches_[0].value)) merge();
  for (const Patch& patch : patches_) {
    graph_->write(*argument_, patch.layout, cast(patch.value, dtype_));
  }
}

}  // namespace spotweld::ops
