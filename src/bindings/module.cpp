// The extension `spotweld._core`. Its types are listed for mypy in python/spotweld/_core.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <tuple>
#include <utility>

#include "bindings/autograd.h"
#include "bindings/devices.h"
#include "bindings/drawing.h"
#include "bindings/frontend.h"
#include "bindings/graph_text.h"
#include "bindings/jit.h"
#include "bindings/objects.h"
#include "bindings/sparse.h"
#include "bindings/torch_host.h"
#include "bindings/torch_region.h"
#include "spotweld/compiler/kernel_cache.h"
#include "spotweld/ops/table.h"
#include "spotweld/runtime/stats.h"

namespace spotweld {
namespace {

void bind_errors(nb::module_& module) {
  const auto define = [&](const char* name, const char* qualified, PyObject* base) {
    PyObject* type = PyErr_NewException(qualified, base, nullptr);  // Lives as long as the process.
    if (type == nullptr) throw nb::python_error();
    module.attr(name) = nb::handle(type);
    return type;
  };
  static PyObject* const unsupported =
      define("UnsupportedError", "spotweld.UnsupportedError", PyExc_NotImplementedError);
  static PyObject* const internal =
      define("InternalError", "spotweld._core.InternalError", PyExc_RuntimeError);

  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    const auto type_of = [](ErrorKind kind) {
      switch (kind) {
        case ErrorKind::Runtime: return PyExc_RuntimeError;
        case ErrorKind::Index: return PyExc_IndexError;
        case ErrorKind::Value: return PyExc_ValueError;
        case ErrorKind::NotImplemented: return PyExc_NotImplementedError;
        case ErrorKind::Unsupported: return unsupported;
        case ErrorKind::Internal: break;
      }
      return internal;
    };
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      PyErr_SetString(type_of(error.kind()), error.what());
    }
  });
}

/// A graph's text may name an op with any bytes.
nb::list ops_of(const KernelReport& report) {
  nb::list ops;
  for (const std::string& op : report.ops)
    ops.append(nb::bytes(op.data(), op.size()).attr("decode")("utf-8", "replace"));
  return ops;
}

void bind_runtime(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("keep_float32", &Options::keep_float32)
      .def_rw("fuse_siblings", &Options::fuse_siblings)
      .def_rw("interpret", &Options::interpret)
      .def_rw("decompose", &Options::decompose)
      .def_rw("synchronize", &Options::synchronize)
      .def_rw("eager_random", &Options::eager_random)
      .def_rw("strict", &Options::strict)
      .def_rw("freeze", &Options::freeze)
      .def_rw("winograd", &Options::winograd)
      .def_rw("quantized_bits", &Options::quantized_bits);
  nb::class_<GridReport>(module, "GridReport")
      .def_ro("blocks", &GridReport::blocks)
      .def_ro("threads", &GridReport::threads)
      .def_ro("shared_bytes", &GridReport::shared_bytes)
      .def_ro("registers", &GridReport::registers)
      .def_ro("spilled_bytes", &GridReport::spilled_bytes);
  nb::class_<KernelReport>(module, "KernelReport")
      .def_prop_ro("ops", &ops_of)
      .def_ro("schedule", &KernelReport::schedule)
      .def_ro("ir", &KernelReport::ir)
      .def_ro("source", &KernelReport::source)
      .def_ro("location", &KernelReport::location)
      .def_ro("flops", &KernelReport::flops)
      .def_ro("bytes", &KernelReport::bytes)
      .def_ro("tasks", &KernelReport::tasks)
      .def_ro("grids", &KernelReport::grids)
      .def_prop_ro("saved_bytes", [](const KernelReport& r) { return r.flow.saved_bytes; })
      .def_prop_ro("moved_bytes", [](const KernelReport& r) { return r.traffic.moved; })
      .def_prop_ro("touched_bytes", [](const KernelReport& r) { return r.traffic.touched; });
  nb::class_<TorchHost>(module, "Host")
      .def(nb::init<nb::handle>())
      .def("reload_devices", &TorchHost::reload_devices);
  nb::class_<TorchRegion>(module, "Region")
      .def(nb::init<TorchHost&, Program, const Options&, std::vector<int>, nb::callable>(),
           nb::keep_alive<1, 2>())
      .def_rw("grows", &TorchRegion::grows)
      .def_rw("looks_closely", &TorchRegion::looks_closely)
      .def("anticipate", &TorchRegion::anticipate)
      .def("run", &TorchRegion::run)
      .def("run_observed", &TorchRegion::run_observed);
  module.def("all_ops", [] { return ops::op_table().names(ops::Scope::Standalone); });
  module.def("finish_compiling", &finish_compiling);
  module.def("counters", [] {
    finish_compiling();
    const Stats& now = stats();
    nb::dict counters;
    counters["compiled"] = now.compiled.load();
    counters["loaded"] = now.loaded.load();
    counters["reused"] = now.reused.load();
    counters["launched"] = now.launched.load();
    counters["planned"] = now.planned.load();
    counters["fallbacks"] = now.fallbacks.load();
    counters["compile_nanoseconds"] = now.compile_nanoseconds.load();
    return counters;
  });
}

}  // namespace
}  // namespace spotweld

NB_MODULE(_core, module) {
  // Dynamo's caches keep regions alive past the interpreter's end.
  nanobind::set_leak_warnings(false);
  spotweld::bind_errors(module);
  spotweld::bind_frontend(module);
  spotweld::bind_devices(module);
  spotweld::bind_runtime(module);
  spotweld::bind_autograd(module);
  spotweld::bind_jit(module);
  spotweld::bind_graph_text(module);
  spotweld::bind_drawing(module);
  spotweld::bind_sparse(module);
  spotweld::bind_objects(module);
}
