#include "spotweld/explain/flow.h"

#include <algorithm>
#include <set>
#include <utility>

namespace spotweld::explain {
namespace {

using Cause = Dataflow::Cause;
using Place = Dataflow::Place;

const char* reason_for(Cause cause) {
  switch (cause) {
    case Cause::Result: return "it is stored anyway";
    case Cause::Reduction: return "a reduction must finish first";
    case Cause::Chunks: return "partial results of a long reduction";
    case Cause::Scatter: return "a scatter adds to it in memory";
    case Cause::Pieces: return "a concatenation is stored piece by piece";
    case Cause::Size: return "the next kernel is full";
    case Cause::Overwrite: return "the argument's old values were still needed";
    default: return "cheaper to store than to compute in each reader";
  }
}

const HostTensor* tensor_at(const HostTensors& tensors, int index) {
  return index < std::ssize(tensors) && tensors[index] ? &tensors[index].value() : nullptr;
}

bool makes_memory(const HostTensors& arguments, const HostTensors& results) {
  std::set<int64_t> given;
  for (const auto& argument : arguments) {
    if (argument) given.insert(argument->storage);
  }
  return std::ranges::any_of(results, [&](const std::optional<HostTensor>& result) {
    return result && result->bytes > 0 && !given.contains(result->storage);
  });
}

}  // namespace

Flow::Flow(const HostTensors& inputs, bool is_python) : is_python_(is_python) {
  steps_.add({Vertex::Kind::Inputs});
  for (const auto& input : inputs) {
    if (!input) continue;
    const std::string label = input->name.empty() ? input->type : input->name + ": " + input->type;
    writers_[input->storage].push_back(add_product(0, {label}));
  }
}

void Flow::begin_graph() {
  if (graphs_++ > 0) last_break_ = steps_.add({Vertex::Kind::GraphBreak});
}

void Flow::add_region(std::span<const KernelReport> kernels, const HostTensors& arguments,
                      const HostTensors& results) {
  if (kernels.empty() && makes_memory(arguments, results)) {
    add_host_op({}, "the option interpret is on", arguments, results);
    steps_.back().title = "Spotweld's interpreter";
  }
  std::map<std::pair<Place, int>, Writers> inside;
  for (const KernelReport& kernel : kernels) {
    const int step = steps_.add(
        {Vertex::Kind::Kernel, kernel.schedule, kernel.ops, "", kernel.flow.saved_bytes});
    for (const Dataflow::Edge& tensor : kernel.flow.reads) {
      const auto found = inside.find({tensor.place, tensor.index});
      // An argument is read as it was before the region, except by a scatter that adds to it.
      const bool is_old = tensor.place == Place::Argument && tensor.cause != Cause::Scatter;
      if (found != inside.end() && !is_old) {
        for (const Writer& writer : found->second)
          connect(writer, reason_for(tensor.cause == Cause::Unknown ? writer.cause : tensor.cause));
      } else if (const HostTensor* argument = tensor_at(arguments, tensor.index);
                 argument != nullptr && tensor.place == Place::Argument) {
        read(*argument);
      }
    }
    for (const Dataflow::Edge& tensor : kernel.flow.writes) {
      Product product{std::string(name_of(tensor.dtype)) + to_string(tensor.sizes)};
      if (tensor.place == Place::Argument) product.purpose = "written in place";
      if (tensor.place == Place::Output && tensor.index >= std::ssize(results))
        product.purpose = "saved for the backward pass";
      Writers& writers = inside[{tensor.place, tensor.index}];
      if (tensor.cause == Cause::Scatter) writers.clear();
      writers.push_back(add_product(step, std::move(product)));
      writers.back().cause = tensor.cause;
    }
  }
  for (auto& [where, writers] : inside) {
    const auto [place, index] = where;
    const HostTensor* tensor = tensor_at(place == Place::Output ? results : arguments, index);
    if (tensor != nullptr && place != Place::Temporary)
      writers_[tensor->storage] = std::move(writers);
  }
}

void Flow::add_host_op(std::vector<std::string> ops, std::string reason,
                       const HostTensors& operands, const HostTensors& results) {
  std::string title;
  for (const std::string& op : ops) title += (title.empty() ? "" : ", ") + op;
  const int step =
      steps_.add({Vertex::Kind::HostOp, std::move(title), std::move(ops), std::move(reason)});
  for (const auto& operand : operands) {
    if (operand) read(*operand);
  }
  for (const auto& result : results) {
    if (result) writers_[result->storage] = {add_product(step, {result->type})};
  }
  last_host_op_ = step;
}

void Flow::finish(const HostTensors& outputs) {
  const auto is_unknown = [&](const std::optional<HostTensor>& output) {
    return output && !output->is_weight && !writers_.contains(output->storage);
  };
  if (is_python_ && std::ranges::any_of(outputs, is_unknown))
    last_break_ = steps_.add({Vertex::Kind::GraphBreak});
  steps_.add({Vertex::Kind::Outputs});
  for (const auto& output : outputs) {
    if (output) read(*output);
  }
  for (int step = 1; step < steps_.count(); ++step) {
    for (Product& product : steps_[step].products) {
      if (!product.purpose.empty()) continue;
      product.purpose =
          step < last_break_ ? "left to Python, at a graph break" : "no step reads it";
    }
  }
}

Flow::Writer Flow::add_product(int step, Product product) {
  steps_[step].products.push_back(std::move(product));
  return {step, steps_[step].products.size() - 1};
}

/// The newest step reads it.
void Flow::read(const HostTensor& tensor) {
  if (!writers_.contains(tensor.storage)) {
    if (tensor.is_weight || last_break_ < 0) {
      steps_.back().weight_bytes += tensor.bytes;
      return;
    }
    writers_[tensor.storage] = {add_product(last_break_, {tensor.type})};
  }
  for (const Writer& writer : writers_[tensor.storage]) connect(writer, reason_after(writer.step));
}

void Flow::connect(const Writer& writer, std::string reason) {
  std::vector<Reader>& readers = steps_[writer.step].products[writer.product].readers;
  const int step = steps_.count() - 1;
  if (readers.empty() || readers.back().step != step) readers.push_back({step, std::move(reason)});
}

/// Why the newest step is apart from a kernel in another region.
std::string Flow::reason_after(int writer) const {
  const Vertex& reader = steps_.back();
  if (steps_[writer].kind != Vertex::Kind::Kernel) return "";
  if (reader.kind == Vertex::Kind::Outputs) return "returned";
  if (writer < last_break_) return "crosses a graph break";
  if (reader.kind == Vertex::Kind::HostOp) return "PyTorch runs " + reader.title;
  if (writer < last_host_op_) return "needed after a PyTorch op";
  return "the region ends, at control flow, an effect or its size limit";
}

}  // namespace spotweld::explain
