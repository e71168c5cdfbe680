// spotweld-run. docs/deployment.md is its manual.
#include <algorithm>
#include <chrono>
#include <iostream>

#include "runner/command_line.h"
#include "runner/files.h"

namespace spotweld::runner {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;
constexpr size_t kMostTimedRuns = 1000000;

/// A stranger's file must not reach the terminal with its escape sequences.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return (c < ' ' && c != '\n') || c == 127; }, '?');
  return text;
}

/// Milliseconds since it was last asked.
class Stopwatch {
 public:
  double lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double, std::milli>(last_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// Until the run starts, an error is in the command line or in a file that it names.
template <typename Prepare>
auto preparing(Prepare prepare) {
  try {
    return prepare();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::Internal) throw;
    throw UsageError(error.what());
  }
}

Graph load_model(const Request& request) {
  Graph graph = load(request.model, request.options);
  if (!request.weights.empty()) {
    for (auto& [name, array] : read_safetensors(request.weights))
      graph.set_weight(name, array.tensor());
  }
  if (!request.gradients.empty()) graph.output_gradients(request.gradients, request.differentiated);
  return graph;
}

void describe(const Graph& graph) {
  const auto list = [&](const char* kind, const std::vector<std::string>& names, auto find) {
    for (const std::string& name : names)
      std::cout << kind << printable(name) << ": " << to_string((graph.*find)(name).type()) << "\n";
  };
  list("input ", graph.input_names(), &Graph::input_named);
  list("output ", graph.output_names(), &Graph::output_named);
  list("weight ", graph.weight_names(), &Graph::weight_named);
}

void time_runs(const std::function<void()>& run, double seconds) {
  std::vector<double> times;
  Stopwatch watch;
  for (double total = 0; times.empty() || (total < 1000 * seconds && times.size() < kMostTimedRuns);
       total += times.back()) {
    watch.lap();
    run();
    times.push_back(watch.lap());
  }
  std::ranges::sort(times);
  std::cout << "run: " << times[times.size() / 2] << " ms, the median of " << times.size()
            << "; the fastest took " << times[0] << " ms\n";
}

void perform(const Request& request) {
  Stopwatch watch;
  const Graph graph = preparing([&] { return load_model(request); });
  if (request.describes) return describe(graph);
  const auto compiled = [&] {
    return compile(graph, request.threads == 0 ? Target::cpu() : Target::cpu(request.threads));
  };
  if (request.explains) {
    std::cout << printable(compiled().explain());
    return;
  }
  std::vector<std::filesystem::path> sources{request.model, request.weights};
  std::vector<Array> arrays = read_inputs(request.inputs, graph.input_names(), sources);
  const double loading = watch.lap();

  const Executable executable = compiled();
  std::vector<Tensor> inputs;
  std::vector<Type> types;
  for (Array& array : arrays) types.push_back(inputs.emplace_back(array.tensor()).type());
  types = preparing([&] { return executable.output_types(types); });
  if (!request.output.empty()) require_destination(request.output, types, sources);
  NamedArrays results;
  std::vector<Tensor> outputs;
  for (const std::string& name : graph.output_names()) {
    Array array(types[results.size()]);
    outputs.push_back(array.tensor());
    results.emplace_back(name, std::move(array));
  }
  const double compiling = watch.lap();

  const auto run = [&] { executable.run(inputs, outputs, request.seed); };
  run();
  const double first = watch.lap();
  if (!request.output.empty()) write_outputs(request.output, results);
  for (const auto& [name, array] : results)
    std::cout << printable(name) << ": " << summarise(array) << "\n";
  if (!request.times) return;
  std::cout.precision(4);
  std::cout << "load: " << loading << " ms\ncompile: " << compiling << " ms\nfirst run: " << first
            << " ms\n";
  time_runs(run, request.seconds);
}

int report(const std::string& message, int status) {
  std::cerr << "spotweld-run: error: " << printable(message) << "\n";
  return status;
}

}  // namespace
}  // namespace spotweld::runner

int main(int count, char** words) {
  using namespace spotweld::runner;
  try {
    if (const auto request = parse_command_line(count, words)) perform(*request);
    return std::cout.flush() ? 0 : report("cannot write to stdout", kFailed);
  } catch (const UsageError& error) {
    return report(error.what(), kMisused);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kFailed);
  }
}
