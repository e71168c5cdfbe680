#include "bindings/objects.h"

#if SPOTWELD_CPU
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "spotweld/export/object.h"
#include "spotweld/platform/cores.h"
#include "spotweld/platform/thread_pool.h"
#include "spotweld/pt2/load.h"
#endif

namespace spotweld {

namespace nb = nanobind;

void bind_objects([[maybe_unused]] nb::module_& module) {
#if SPOTWELD_CPU
  nb::class_<aot::Built>(module, "Built")
      .def_prop_ro("object",
                   [](const aot::Built& x) { return nb::bytes(x.object.data(), x.object.size()); })
      .def_ro("header", &aot::Built::header)
      .def_ro("functions", &aot::Built::functions)
      .def_ro("processors", &aot::Built::processors)
      .def_ro("weight_bytes", &aot::Built::weight_bytes)
      .def_ro("workspace_bytes", &aot::Built::workspace_bytes);
  nb::class_<Recording>(module, "Model")
      .def_static("load", &pt2::load)
      .def("add_gradients", &Recording::add_gradients)
      .def(
          "build",
          [](const Recording& recording, std::string name, std::string platform, std::string cpu,
             decltype(aot::Request::sizes) sizes, int most_threads) {
            ThreadPool threads(usable_cores());
            return aot::build_object(recording.model(),
                                     {std::move(name), std::move(platform), std::move(cpu),
                                      std::move(sizes), most_threads},
                                     threads);
          },
          nb::call_guard<nb::gil_scoped_release>());
#endif
}

}  // namespace spotweld
