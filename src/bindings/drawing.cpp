#include "bindings/drawing.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "spotweld/explain/picture.h"

namespace spotweld {

void bind_drawing(nanobind::module_& module) {
  namespace nb = nanobind;
  using explain::Flow;
  using explain::HostTensors;
  nb::class_<explain::HostTensor>(module, "HostTensor")
      .def(nb::init<int64_t, std::string, int64_t, bool, std::string>());
  nb::class_<Flow>(module, "Flow")
      .def(nb::init<const HostTensors&, bool>())
      .def("begin_graph", &Flow::begin_graph)
      .def("add_region",
           [](Flow& flow, const std::vector<KernelReport>& kernels, const HostTensors& arguments,
              const HostTensors& results) { flow.add_region(kernels, arguments, results); })
      .def("add_host_op", &Flow::add_host_op)
      .def("finish", &Flow::finish)
      .def("draw", &explain::draw);
}

}  // namespace spotweld
