#include "spotweld/export/image.h"

#include <algorithm>
#include <set>

#include "spotweld/compiler/constant_store.h"
#include "spotweld/cpu/target.h"
#include "spotweld/ir/printer.h"

namespace spotweld::aot {
namespace {

/// Code reaches its data by offsets of 32 bits.
constexpr int64_t kMostWeightBytes = int64_t{1920} << 20;

class ObjectTarget final : public Target {
 public:
  ObjectTarget(const cpu::Machine& machine, const cpu::Machine& packed_for)
      : cpu_(make_cpu_target(machine)), packing_(make_cpu_target(packed_for)->limits()) {}

  Limits limits() const override { return cpu_->limits(); }
  Limits packing_limits() const override { return packing_; }
  bool runs_here() const override { return false; }
  std::unique_ptr<ScheduledKernel> schedule(Kernel kernel) const override {
    return cpu_->schedule(std::move(kernel));
  }

 private:
  std::unique_ptr<Target> cpu_;
  Limits packing_;
};

std::vector<Entry> entries_for(const Model& model, const Request& request) {
  std::vector<Entry> entries;
  std::set<std::string> functions;
  for (size_t set = 0; set < std::max<size_t>(request.sizes.size(), 1); ++set) {
    Entry entry{request.name + "_run", model.input_types()};
    std::vector<std::string> shapes(model.inputs.size());
    if (set < request.sizes.size()) {
      for (const auto& [name, sizes] : request.sizes[set]) {
        const size_t number = model.find_input(name);
        entry.inputs[number].layout = Layout::contiguous(Dims(sizes.begin(), sizes.end()));
        for (const int64_t size : sizes)
          shapes[number] += fmt::format("{}{}", shapes[number].empty() ? "_" : "x", size);
      }
    }
    std::erase(shapes, "");
    shapes.erase(std::unique(shapes.begin(), shapes.end()), shapes.end());
    for (size_t i = 0; request.sizes.size() > 1 && i < shapes.size(); ++i)
      entry.function += shapes[i];
    if (!functions.insert(entry.function).second)
      fail(ErrorKind::Value, "two sets of sizes would both be called {}", entry.function);
    entry.outputs = model.output_types(entry.inputs);
    entries.push_back(std::move(entry));
  }
  return entries;
}

class ImageWriter {
 public:
  ImageWriter(const Model& model, const Request& request, Threads& threads)
      : model_(model), request_(request), threads_(threads), arguments_(model.inputs.size()) {
    image_.entries = entries_for(model, request);
    for (const Weight& weight : model.weights) {
      arguments_.push_back(weight.memory.get());
      state_offsets_.push_back(weight.type.is_written ? append(weight.memory.get(), weight.bytes())
                                                      : -1);
    }
    image_.state_bytes = std::ssize(image_.weights);
  }

  void add(const Processor& processor, const Processor& packed_for) {
    ObjectTarget target(processor.machine, packed_for.machine);
    Region region(model_.program(true), target, model_.options);
    kernels_.clear();
    used_.clear();
    for (Entry& entry : image_.entries) add_plan(*model_.plan_for(region, entry.inputs), entry);
    std::vector<Image::Range>& ranges = image_.weights_used.emplace_back();
    for (const auto& [begin, end] : used_) {
      if (ranges.empty() || round_up(ranges.back().second, kAlignment) < begin)
        ranges.emplace_back(begin, end);
      ranges.back().second = end;
    }
  }

  Image finish() && { return std::move(image_); }

 private:
  int64_t append(const std::byte* data, int64_t bytes) {
    const int64_t offset = round_up(std::ssize(image_.weights), kAlignment);
    if (offset + bytes > kMostWeightBytes) {
      fail(ErrorKind::Unsupported, "the packed weights pass the limit of {} MiB for an object",
           kMostWeightBytes >> 20);
    }
    image_.weights.resize(static_cast<size_t>(offset));
    image_.weights.append(reinterpret_cast<const char*>(data), static_cast<size_t>(bytes));
    return offset;
  }

  /// Only what a kernel reads is embedded, and only once for all plans.
  template <typename Compute>
  int64_t embed(const std::string& identity, int64_t bytes, Compute compute) {
    const auto [known, is_new] = embedded_.emplace(identity, 0);
    if (is_new) known->second = append(compute().get(), bytes);
    used_.emplace(known->second, known->second + bytes);
    return known->second;
  }

  int64_t embed_frozen(const Graph& graph) {
    const Node& node = graph[graph.results()[0].node];
    return embed(to_string(graph), node.count() * byte_size(node.dtype),
                 [&] { return compute_constant(graph, cpu_target(), arguments_, threads_); });
  }

  /// The plan's arguments are the inputs, the weights, the outputs, any seeds, and frozen values.
  std::pair<int64_t, int64_t> locate(Address address, const Specialization& plan) {
    const auto in = [&](Block block, int64_t start = 0) {
      return std::pair(static_cast<int64_t>(block), start + address.offset);
    };
    const auto tensor = [&](int64_t number) {
      return std::pair(static_cast<int64_t>(Block::FirstInput) + number, address.offset);
    };
    const int64_t inputs = std::ssize(model_.inputs);
    int64_t index = address.index;
    if (address.base == Address::Base::Workspace) return in(Block::Workspace);
    if (address.base == Address::Base::Output) return tensor(inputs + index);
    if (index < inputs) return tensor(index);
    if ((index -= inputs) < std::ssize(model_.weights)) {
      const Weight& weight = model_.weights[index];
      if (weight.type.is_written) return in(Block::State, state_offsets_[index]);
      return in(Block::Weights,
                embed(std::to_string(index), weight.bytes(), [&] { return weight.memory; }));
    }
    if ((index -= std::ssize(model_.weights)) < std::ssize(model_.outputs))
      return tensor(inputs + index);
    index -= std::ssize(model_.outputs) + (plan.seed_count > 0 ? 1 : 0);
    if (index < 0) return in(Block::Seeds);
    return in(Block::Weights, embed_frozen(plan.frozen.graphs.at(index)));
  }

  int64_t kernel_number(std::string source) {
    const auto [known, is_new] = kernels_.emplace(source, std::ssize(image_.kernels));
    if (is_new) image_.kernels.push_back({std::move(source), image_.weights_used.size()});
    return known->second;
  }

  void add_plan(const Specialization& specialization, Entry& entry) {
    const Plan& plan = specialization.executable.plan();
    entry.seed_count = specialization.seed_count;
    for (const int argument : plan.written_arguments) {
      if (argument < std::ssize(entry.inputs)) entry.inputs[argument].is_written = true;
    }
    std::vector<int64_t>& table = image_.table;
    const int64_t tasks_offset = round_up(plan.workspace_bytes, kAlignment);
    entry.plans.push_back(std::ssize(table));
    table.insert(table.end(), {std::ssize(plan.steps), tasks_offset});
    size_t step = table.size();
    constexpr auto kStepWords = static_cast<size_t>(Field::Count);
    table.resize(step + plan.steps.size() * kStepWords);
    image_.workspace_bytes = std::max(image_.workspace_bytes, kAlignment + tasks_offset);

    std::vector<KernelReport> reports = specialization.executable.report();
    for (size_t at = 0; at < plan.steps.size(); ++at, step += kStepWords) {
      const auto& launch = std::get<Launch>(plan.steps[at].work);
      const auto set = [&](Field field, int64_t value) {
        table[step + static_cast<size_t>(field)] = value;
      };
      set(Field::Kernel, kernel_number(std::move(reports[at].source)));
      set(Field::BufferCount, std::ssize(launch.buffers));
      set(Field::Buffers, std::ssize(table));
      for (const int buffer : launch.buffers) {
        const auto [block, offset] = locate(plan.buffers[buffer], specialization);
        table.insert(table.end(), {block, offset});
      }
      set(Field::Parameters, std::ssize(table));
      table.insert(table.end(), launch.parameters.begin(), launch.parameters.end());
      set(Field::CheckCount, std::ssize(launch.checks));
      set(Field::Statuses, std::ssize(table));
      for (const int check : launch.checks)
        table.push_back(static_cast<int64_t>(status_of(plan.checks[check])));

      const Pieces& pieces = launch.pieces;
      const int64_t local =
          kAlignment + round_up(std::ssize(launch.checks) * int64_t{sizeof(Failure)}, kAlignment);
      const int64_t task_bytes = local + round_up(launch.local_bytes, kAlignment);
      const int tasks = std::min(pieces.most_tasks, request_.most_threads);
      set(Field::TaskBytes, task_bytes);
      set(Field::LocalOffset, local);
      set(Field::Points, pieces.points);
      set(Field::Line, pieces.line);
      set(Field::Grain, pieces.grain);
      set(Field::MostTasks, tasks);
      set(Field::MostPieces, pieces.most_pieces);
      set(Field::KeepsLines, pieces.keeps_lines ? 1 : 0);
      image_.most_buffers = std::max(image_.most_buffers, std::ssize(launch.buffers));
      image_.workspace_bytes =
          std::max(image_.workspace_bytes, kAlignment + tasks_offset + tasks * task_bytes);
    }
  }

  /// Eager raises a plain runtime error for some bad indices, so the message decides too.
  static Status status_of(const PlannedCheck& check) {
    const bool is_index =
        check.kind == ErrorKind::Index || check.before.find("index ") != std::string::npos;
    return is_index ? Status::BadIndex : Status::FailedCheck;
  }

  const Model& model_;
  const Request& request_;
  Threads& threads_;
  std::vector<void*> arguments_;
  std::vector<int64_t> state_offsets_;  // By weight.
  Image image_;
  std::map<std::string, int64_t> embedded_;
  std::map<std::string, int64_t> kernels_;  // Of the present processor, by their source.
  std::set<Image::Range> used_;             // By the present processor.
};

}  // namespace

Image make_image(const Model& model, const Request& request, const Platform& platform,
                 Threads& threads) {
  ImageWriter writer(model, request, threads);
  for (const Processor& processor : platform.processors)
    writer.add(processor, platform.processors.front());
  return std::move(writer).finish();
}

}  // namespace spotweld::aot
