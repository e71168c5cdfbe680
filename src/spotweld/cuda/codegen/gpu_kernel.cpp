#include "spotweld/cuda/codegen/gpu_kernel.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <list>

#include "spotweld/cuda/codegen/loops.h"
#include "spotweld/cuda/codegen/prelude.h"
#include "spotweld/cuda/codegen/traffic.h"
#include "spotweld/kernel/printer.h"
#include "spotweld/kernel/rewrite.h"
#include "spotweld/kernel/verifier.h"
#include "spotweld/support/error.h"

namespace spotweld::cuda {
namespace {

constexpr int kSweepThreads = 256;

}  // namespace

Limits gpu_limits(const Properties& device) {
  constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  // Bands and running sums serve a cache that one core has to itself, and so are never chosen.
  return {.enough_rows = 2 * int64_t{device.multiprocessors},
          .longest_row = 32768,
          .column_width = kWarp,
          .tallest_column = 2048,
          .tallest_scattered_column = kNever,
          .cached_elements = kNever,
          .chunk_elements = 8192,
          .table_elements = 16384,
          .most_chunks = 8 * int64_t{device.multiprocessors}};
}

/// Sizes and numbers are arguments, so the text is all that the code depends on: it is the key.
struct GpuKernel::State {
  Kernel kernel;
  Schedule schedule;
  std::string_view schedule_name;
  CacheKey key;
  std::list<std::string> entries;
  std::vector<Grid> grids;
  std::vector<Field> fields;
  int64_t scratch_bytes = 0;

  State(Kernel unscheduled, const Properties& device)
      : kernel(std::move(unscheduled)), schedule(schedule_kernel(kernel, device)) {
    verify(kernel);
    schedule_name = schedule.name;
    Writer out;
    Arguments arguments;
    if (schedule.has_tallies) {
      emit_tallied(out, arguments);
    } else {
      add_entry(out, "", schedule.threads,
                [&] { return emit_loops(kernel, schedule, {}, out, arguments); });
    }
    const std::string text =
        fmt::format("using Index = {};\n\n{}{}", schedule.is_narrow ? "i32" : "i64",
                    arguments.declaration(), out.finish());
    fields = arguments.take_fields();
    key.resize(text.size() / sizeof(int64_t) + 1);
    std::memcpy(key.data(), text.data(), text.size());
  }

  void add_entry(Writer& out, std::string_view suffix, int threads,
                 const std::function<Grid()>& body) {
    std::string& name = entries.emplace_back(fmt::format("spotweld_{}{}", schedule_name, suffix));
    std::ranges::replace(name, ' ', '_');
    out.line("");
    out.block(
        fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {}(const Arguments in)",
                    threads, name),
        [&] { grids.push_back(body()); });
    grids.back().entry = name;
  }

  void emit_tallied(Writer& out, Arguments& arguments) {
    const std::vector<Tally> tallies = plan_tallies(kernel);
    scratch_bytes = tallies.back().offset + tallies.back().bytes;
    Grid visit{};
    out.line("");
    out.block("template <Phase Now> INLINE void visit(const Arguments& in)", [&] {
      for (size_t i = 0; i < tallies.size(); ++i)
        out.define("auto", fmt::format("tally{}", i), tallies[i].text(arguments));
      visit = emit_loops(kernel, schedule, tallies, out, arguments);
    });
    const auto sweep = [&](std::string_view method) {
      add_entry(out, fmt::format("_{}", method), kSweepThreads, [&] {
        out.define("i64", "slot", "(i64)blockIdx.x * blockDim.x + threadIdx.x");
        for (const Tally& tally : tallies)
          out.line(fmt::format("{}.{}(slot);", tally.text(arguments), method));
        const int64_t slots = std::ranges::max(tallies, {}, &Tally::slots).slots;
        return Grid{{}, blocks_for(slots, kSweepThreads), kSweepThreads, 0};
      });
    };
    const auto run = [&](std::string_view suffix, std::string_view phase) {
      add_entry(out, suffix, schedule.threads, [&] {
        out.line(fmt::format("visit<{}>(in);", phase));
        return visit;
      });
    };
    sweep("clear");
    if (std::ranges::any_of(tallies, is_float, &Tally::dtype)) run("_weigh", "kWeigh");
    run("_add", "kAdd");
    sweep("settle");
  }
};

GpuKernel::GpuKernel(Kernel kernel, const Properties& device)
    : state_(std::make_unique<State>(std::move(kernel), device)) {}

GpuKernel::~GpuKernel() = default;

const CacheKey& GpuKernel::key() const { return state_->key; }

std::string GpuKernel::source() const {
  return with_prelude(reinterpret_cast<const char*>(state_->key.data()));
}

std::string GpuKernel::ir() const { return to_string(compact(state_->kernel)); }

std::string_view GpuKernel::schedule_name() const { return state_->schedule_name; }

Traffic GpuKernel::traffic() const {
  Traffic traffic = traffic_of(state_->kernel, state_->schedule);
  if (!state_->schedule.has_tallies) return traffic;
  // Two steps clear and read the tallies. Each of the others sweeps the kernel, and updates them.
  const int64_t sweeps = std::ssize(state_->grids) - 2;
  traffic.moved = sweeps * traffic.moved + (2 + 2 * sweeps) * state_->scratch_bytes;
  return traffic;
}

std::span<const Grid> GpuKernel::grids() const { return state_->grids; }

int64_t GpuKernel::scratch_bytes() const { return state_->scratch_bytes; }

void GpuKernel::pack(const Bindings& bindings, std::vector<uint64_t>& words) const {
  pack_fields(state_->fields, bindings, words);
}

}  // namespace spotweld::cuda
