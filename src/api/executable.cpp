#include "spotweld/executable.h"

#include "api/access.h"
#include "api/compiled.h"
#include "api/conversions.h"
#include "spotweld/runtime/stats.h"

namespace spotweld::cxx {

void Executable::run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                     std::optional<uint64_t> seed) const {
  api::with_public_errors([&] { compiled_->run(inputs, outputs, seed); });
}

Tensor Executable::weight(std::string_view name) const {
  return api::with_public_errors([&] { return compiled_->weight(name); });
}

void Executable::set_weight(std::string_view name, const Tensor& contents) const {
  api::with_public_errors([&] { compiled_->set_weight(name, contents); });
}

std::vector<Type> Executable::input_types() const { return compiled_->input_types(); }

std::vector<Type> Executable::output_types(const std::vector<Type>& inputs) const {
  return api::with_public_errors([&] { return compiled_->output_types(inputs); });
}

std::vector<KernelInfo> Executable::kernels() const {
  const auto& executable = compiled_->declared_plan().executable;
  std::vector<KernelInfo> kernels;
  for (KernelReport& report : api::with_public_errors([&] { return executable.report(); }))
    kernels.push_back({std::move(report.ops), std::move(report.schedule)});
  return kernels;
}

std::string Executable::explain() const {
  std::string text;
  int number = 0;
  for (const KernelInfo& kernel : kernels()) {
    text += fmt::format("{}. {}:", ++number, kernel.schedule);
    for (const std::string& op : kernel.ops) text += " " + op;
    text += kernel.ops.empty() ? " a copy\n" : "\n";
  }
  return text;
}

Executable compile(const Graph& graph, const Target& target) {
  return api::Access::executable(api::with_public_errors([&] {
    return std::make_shared<api::Compiled>(api::Access::recording(graph).model(),
                                           api::Access::state(target));
  }));
}

std::map<std::string, int64_t> stats() {
  const Stats& counters = spotweld::stats();
  return {{"compiled", counters.compiled},
          {"loaded", counters.loaded},
          {"launched", counters.launched},
          {"planned", counters.planned}};
}

}  // namespace spotweld::cxx
