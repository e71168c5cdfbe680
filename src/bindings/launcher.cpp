#include "bindings/launcher.h"

#include <chrono>
#include <map>
#include <optional>
#include <utility>

#include "bindings/autograd.h"
#include "bindings/devices.h"
#include "bindings/torch_profiler.h"
#include "bindings/views.h"

namespace spotweld {
namespace {

/// A call that touches fewer elements ends sooner than another thread could take the GIL.
constexpr int64_t kElementsWorthTheGil = 1 << 14;
constexpr int64_t kLeastPooledBytes = 1 << 14;

/// Lets Ctrl-C end a long run. Taking the GIL may wait for another thread, so it does so seldom.
class SignalPoller {
 public:
  void operator()() {
    using namespace std::chrono_literals;
    const auto now = std::chrono::steady_clock::now();
    if (!next_) next_ = now + 100ms;
    if (now < *next_) return;
    next_.reset();
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

 private:
  std::optional<std::chrono::steady_clock::time_point> next_;
};

/// A new complex tensor with no history must not count as a view, for which autograd has rules of
/// its own. So it takes its output's place, and the other results become views of it.
std::map<int, nb::object> take_over_complex(const TorchHost& host, const Specialization& plan,
                                            std::vector<nb::object>& outputs) {
  std::map<int, nb::object> owners;
  for (const Returned& returned : plan.returned) {
    if (returned.from != Returned::From::Output || returned.view || !returned.form.is_complex)
      continue;
    nb::object& output = outputs[returned.index];
    if (nb::cast<bool>(output.attr("requires_grad"))) continue;
    const nb::object owner = host.in_form(output, returned.form).attr("detach")();
    owners[returned.index] = owner;
    if (plan.returned.size() > 1) output = host.pairs_of(owner);
  }
  return owners;
}

}  // namespace

/// A plan, with the Python objects that each of its runs would otherwise build.
struct Launcher::Recipe {
  std::shared_ptr<const Specialization> plan;
  std::vector<PythonLayout> outputs;
  std::vector<ViewMaker> views;  // Of the results that are views, in order.
  std::vector<Recorder> recorders;
  int64_t elements = 0;

  Recipe(TorchHost& host, std::shared_ptr<const Specialization> planned,
         const std::vector<Argument>& arguments)
      : plan(std::move(planned)) {
    for (const OutputSpec& output : plan->executable.outputs()) {
      outputs.emplace_back(output.layout);
      elements += element_count(output.layout.sizes);
    }
    for (const Argument& argument : arguments) {
      elements += element_count({argument.sizes.begin(), argument.sizes.end()});
    }
    for (const PlannedRecord& record : plan->records) recorders.emplace_back(host, record);
    for (const Returned& returned : plan->returned) {
      if (!returned.view) continue;
      const bool is_output = returned.from == Returned::From::Output;
      views.emplace_back(is_output ? plan->executable.outputs()[returned.index].layout
                                   : arguments[returned.index].layout(),
                         *returned.view,
                         is_output ? !recorders.empty() : arguments[returned.index].needs_gradient);
    }
  }
};

std::vector<nb::object> Launcher::compute(const Recipe& recipe, const nb::tuple& arguments,
                                          const std::vector<Argument>& borrowed,
                                          const Context& context) const {
  const Specialization& plan = *recipe.plan;
  const DeviceId device = plan.executable.device();
  const std::unique_ptr<Queue> queue = device == kCpu ? nullptr : current_queue(host_, device);
  const size_t count = borrowed.size() + (plan.seed_count > 0 ? 1 : 0) + plan.frozen.graphs.size();
  SmallVector<void*, 16> addresses(count + recipe.outputs.size());
  for (size_t i = 0; i < borrowed.size(); ++i) addresses[i] = borrowed[i].data;
  SmallVector<int64_t, 4> numbers(plan.numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    borrowed[plan.numbers[i]].number.store(&numbers[i]);
    addresses[plan.numbers[i]] = &numbers[i];
  }
  nb::object seeds;
  if (plan.seed_count > 0) {
    if (queue) raise_earlier_failures(*queue);
    seeds = host_.draw_seeds(plan.seed_count, addresses[borrowed.size()], device);
  }
  std::shared_ptr<const ConstantStore::Values> constants;
  if (!plan.frozen.graphs.empty()) {
    constants = context.constants->values_for(plan.frozen, addresses, host_.threads());
    std::ranges::transform(*constants, addresses.begin() + (count - constants->size()),
                           [](const auto& value) { return value.get(); });
  }

  std::vector<nb::object> outputs(recipe.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const OutputSpec& spec = plan.executable.outputs()[i];
    if (spec.argument != OutputSpec::kFresh) {
      outputs[i] = arguments[spec.argument];
      continue;
    }
    if (context.grows && device == kCpu && is_float(spec.dtype) &&
        spec.written_bytes >= kLeastPooledBytes) {
      outputs[i] = host_.allocate_pooled(spec, addresses[count + i]);
      continue;
    }
    const nb::handle dtype = host_.dtype(spec.dtype);
    const PythonLayout& layout = recipe.outputs[i];
    outputs[i] = host_.allocate(layout.sizes, layout.strides, dtype, addresses[count + i], device);
  }

  const std::span all(addresses);
  const Memory memory{all.first(count), all.subspan(count)};
  TorchProfiler torch_profiler(host_);
  Profiler* profiler = context.timer != nullptr ? context.timer
                       : host_.is_profiling()   ? &torch_profiler
                                                : nullptr;
  if (queue) {
    // A launch blocks when the stream is far behind.
    const nb::gil_scoped_release unlocked;
    plan.executable.enqueue(memory, *queue, plan.host_scalars, profiler);
    return outputs;
  }
  Threads& threads = host_.threads();
  if (recipe.elements < kElementsWorthTheGil) {
    plan.executable.run(memory, threads, profiler);
    return outputs;
  }
  const nb::gil_scoped_release unlocked;
  plan.executable.run(memory, threads, profiler, SignalPoller());
  return outputs;
}

nb::object Launcher::launch(std::shared_ptr<const Specialization> plan, const nb::tuple& arguments,
                            const std::vector<Argument>& borrowed, const Context& context) {
  // A copy, since another thread may replace the latest while this one runs.
  std::shared_ptr<const Recipe> recipe = latest_;
  if (!recipe || recipe->plan != plan) {
    latest_ = recipe = std::make_shared<const Recipe>(host_, plan, borrowed);
  }
  std::vector<nb::object> outputs = compute(*recipe, arguments, borrowed, context);
  for (const int written : plan->written) host_.bump_version(arguments[written]);
  add_history(recipe->recorders, *plan, arguments, outputs);

  const std::map<int, nb::object> owners = take_over_complex(host_, *plan, outputs);
  auto next_view = recipe->views.begin();
  const auto result = [&](const Returned& returned) -> nb::object {
    if (returned.from == Returned::From::Nowhere) return nb::none();
    const bool is_output = returned.from == Returned::From::Output;
    if (!is_output && !returned.view)
      return (context.given != nullptr ? *context.given : arguments)[returned.index];
    if (!returned.view && owners.contains(returned.index)) return owners.at(returned.index);
    nb::object memory = is_output ? outputs[returned.index] : arguments[returned.index];
    if (returned.view) memory = (*next_view++)(host_, memory);
    if (const auto& other = returned.reinterpreted) {
      const PythonLayout layout(other->layout);
      return host_.view(memory.attr("view")(host_.dtype(other->dtype)), layout.sizes,
                        layout.strides, other->layout.offset);
    }
    return host_.in_form(std::move(memory), returned.form);
  };
  if (plan->returned.size() == 1) return result(plan->returned[0]);
  nb::object results = nb::steal(PyTuple_New(std::ssize(plan->returned)));
  if (!results.is_valid()) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(plan->returned); ++i) {
    const Returned& returned = plan->returned[i];
    nb::object item = returned.from == Returned::From::Result
                          ? nb::borrow(PyTuple_GET_ITEM(results.ptr(), returned.index))
                          : result(returned);
    PyTuple_SET_ITEM(results.ptr(), i, item.release().ptr());
  }
  return results;
}

}  // namespace spotweld
