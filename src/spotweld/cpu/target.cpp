#include "spotweld/cpu/target.h"

#include "spotweld/cpu/routines/routines.h"
#include "spotweld/cpu/scheduled_kernel.h"

namespace spotweld {
namespace {

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(cpu::Machine machine) : machine_(std::move(machine)) {}

  Limits limits() const override {
    return {.enough_rows = 8,
            .longest_row = 131072,
            .column_width = 64,
            .tallest_column = 1024,
            .tallest_scattered_column = 64,
            .cached_elements = 262144,
            .chunk_elements = 32768,
            .table_elements = 16384,
            .tile_vector_bytes = machine_.vector_bytes,
            .tile_vectors = machine_.vector_registers / 8,
            .pairs_bfloats = machine_.pairs_bfloats};
  }

  std::unique_ptr<ScheduledKernel> schedule(Kernel kernel) const override {
    return cpu::make_kernel(std::move(kernel), machine_, limits());
  }

  std::unique_ptr<Callee> routine(const Graph& graph, const Node& node) const override {
    const Node& operand = graph[node.operands[0]];
    if (node.is<prim::Scan>()) return cpu::make_scan(node);
    if (node.is<prim::Sort>()) return cpu::make_sort(node, operand);
    return node.is<prim::SegmentIds>() ? cpu::make_segment_ids(node, operand)
                                       : cpu::make_counting_sort(node, operand);
  }

 private:
  cpu::Machine machine_;
};

}  // namespace

Target& cpu_target() {
  static CpuTarget target(cpu::host_machine());
  return target;
}

std::unique_ptr<Target> make_cpu_target(cpu::Machine machine) {
  return std::make_unique<CpuTarget>(std::move(machine));
}

}  // namespace spotweld
