#include "spotweld/ops/storage.h"

#include <algorithm>

#include "spotweld/ir/builder.h"

namespace spotweld::ops {

Storage::Storage(Graph& graph, DType dtype, Layout whole, int argument)
    : graph_(&graph), dtype_(dtype), whole_(std::move(whole)), argument_(argument) {}

Storage::Storage(Value contents, DType dtype, Dims strides)
    : graph_(&contents.graph()), dtype_(dtype), whole_{contents.sizes(), std::move(strides)} {
  if (contents.count() > 0) patches_.push_back({whole_, contents});
}

Value Storage::read(const Layout& layout) const {
  if (element_count(layout.sizes) == 0) return graph_->constant(Scalar(0).to(dtype_), layout.sizes);

  const Patch* covering = nullptr;
  std::vector<const Patch*> partial;  // Newest first.
  for (auto patch = patches_.rbegin(); patch != patches_.rend() && covering == nullptr; ++patch) {
    if (covers(patch->layout, layout)) {
      covering = &*patch;
    } else if (!are_disjoint(patch->layout, layout)) {
      partial.push_back(&*patch);
    }
  }
  // Writes are usually boxes of the whole tensor, though seldom of another view.
  if (!partial.empty() && layout != whole_ && covers(whole_, layout)) {
    return extract({whole_, read(whole_)}, layout);
  }
  ensure(covering != nullptr || is_argument(), "a view stays inside its storage");
  Value value =
      covering != nullptr ? extract(*covering, layout) : graph_->input(*argument_, dtype_, layout);
  for (auto patch = partial.rbegin(); patch != partial.rend(); ++patch) {
    value = overlay(value, layout, **patch);
  }
  return value;
}

void Storage::write(const Layout& layout, Value value) {
  if (value.count() == 0) return;
  if (!is_nested(layout)) {
    fail(ErrorKind::Unsupported, "writes through sizes {} and strides {}, which may overlap",
         to_string(layout.sizes), to_string(layout.strides));
  }
  std::erase_if(patches_, [&](const Patch& old) { return covers(layout, old.layout); });
  patches_.push_back({layout, value});
}

void Storage::write_back() const {
  for (const Patch& patch : patches_) {
    graph_->write(*argument_, patch.layout, cast(patch.value, dtype_));
  }
}

}  // namespace spotweld::ops
