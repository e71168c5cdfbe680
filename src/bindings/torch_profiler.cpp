#include "bindings/torch_profiler.h"

#include <utility>

namespace spotweld {

void TorchProfiler::begin(const std::string& name) {
  const nb::gil_scoped_acquire locked;
  nb::object range = host_.profiler_range(name.c_str());
  range.attr("__enter__")();
  range_ = std::move(range);
}

void TorchProfiler::end() noexcept {
  const nb::gil_scoped_acquire locked;
  const nb::object range = std::move(range_);
  try {
    range.attr("__exit__")(nb::none(), nb::none(), nb::none());
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(range);
  }
}

}  // namespace spotweld
