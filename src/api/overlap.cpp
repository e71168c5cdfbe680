#include "api/overlap.h"

#include <algorithm>

#include "api/conversions.h"
#include "spotweld/ops/patch.h"

namespace spotweld::api {
namespace {

struct Footprint {
  const cxx::Tensor* tensor;
  const char* role;
  size_t number;
  bool is_written;
  uintptr_t begin = reinterpret_cast<uintptr_t>(tensor->address());
  uintptr_t end =
      begin + span_of(tensor->sizes(), tensor->strides()) * byte_size(to_core(tensor->dtype()));

  std::string name() const {
    return fmt::format("{} {} ({})", role, number, to_string(tensor->type()));
  }

  Layout in_bytes(uintptr_t origin) const {
    const int bytes = byte_size(to_core(tensor->dtype()));
    Layout layout = layout_of(*tensor);
    for (int64_t& stride : layout.strides) stride *= bytes;
    layout.sizes.push_back(bytes);
    layout.strides.push_back(1);
    layout.offset = static_cast<int64_t>(begin - origin);
    return layout;
  }
};

}  // namespace

void require_safe_writes(const std::vector<cxx::Tensor>& inputs, std::span<const int> written,
                         const std::vector<cxx::Tensor>& outputs) {
  std::vector<Footprint> all;
  all.reserve(inputs.size() + outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) all.push_back({&inputs[i], "input", i, false});
  for (const int argument : written) {
    if (argument < std::ssize(inputs)) all[argument].is_written = true;
  }
  for (size_t i = 0; i < outputs.size(); ++i) all.push_back({&outputs[i], "output", i, true});
  std::erase_if(all, [](const Footprint& x) { return x.begin == x.end; });
  std::ranges::stable_sort(all, {}, &Footprint::begin);

  for (auto x = all.begin(); x != all.end(); ++x) {
    if (x->is_written && !x->tensor->is_writable())
      refuse("{} is written, but its memory is const", x->name());
    for (auto y = x + 1; y != all.end() && y->begin < x->end; ++y) {
      if (!x->is_written && !y->is_written) continue;
      if (ops::are_disjoint(x->in_bytes(x->begin), y->in_bytes(x->begin))) continue;
      refuse("{} overlaps {}, and one of them is written. To work in place, assign to the input",
             x->name(), y->name());
    }
  }
}

}  // namespace spotweld::api
