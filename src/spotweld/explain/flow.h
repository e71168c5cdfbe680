// What one call of a program ran, and the tensors that passed between its steps.
#pragma once
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "spotweld/compiler/executable.h"
#include "spotweld/support/table.h"

namespace spotweld::explain {

/// A tensor as the host describes it.
struct HostTensor {
  int64_t storage;  ///< Equal for tensors that share memory, and never used again for other memory.
  std::string type;  ///< "f32[8, 128]"
  int64_t bytes = 0;
  bool is_weight = false;
  std::string name = {};  ///< Of one of the program's arguments.
};

/// Numbers leave gaps.
using HostTensors = std::vector<std::optional<HostTensor>>;

struct Reader {
  int step;
  std::string reason;  ///< Why the two steps are not one kernel. Empty if a step itself says so.
};

/// A tensor that a step writes.
struct Product {
  std::string label;
  std::vector<Reader> readers = {};
  std::string purpose = {};  ///< What it is for, if no step reads it.
};

struct Vertex {
  enum class Kind : uint8_t { Inputs, Kernel, HostOp, GraphBreak, Outputs };

  Kind kind;
  std::string title = {};  ///< A kernel's schedule, or the names of the host's ops.
  std::vector<std::string> ops = {};
  std::string reason = {};  ///< Why the host runs it.
  int64_t saved_bytes = 0;
  int64_t weight_bytes = 0;  ///< Of what it reads that no step made.
  std::vector<Product> products = {};
};

/// Is told each step after it has run, and connects the steps by the memory that they touch.
class Flow {
 public:
  /// If the program `is_python`, code that is not reported runs around its graphs.
  Flow(const HostTensors& inputs, bool is_python);

  /// Before each of a Python program's graphs.
  void begin_graph();
  /// The kernels' outputs number the `results`. A later one is saved for the backward pass.
  void add_region(std::span<const KernelReport> kernels, const HostTensors& arguments,
                  const HostTensors& results);
  /// There are several `ops` if the host ran a whole region.
  void add_host_op(std::vector<std::string> ops, std::string reason, const HostTensors& operands,
                   const HostTensors& results);
  void finish(const HostTensors& outputs);

  /// In the order in which they ran, so a reader always comes after its writer.
  const Table<Vertex>& steps() const { return steps_; }

 private:
  struct Writer {
    int step;
    size_t product;
    Dataflow::Cause cause = Dataflow::Cause::Unknown;
  };
  using Writers = std::vector<Writer>;

  Writer add_product(int step, Product product);
  void read(const HostTensor& tensor);
  void connect(const Writer& writer, std::string reason);
  std::string reason_after(int writer) const;

  bool is_python_;
  Table<Vertex> steps_;
  std::map<int64_t, Writers> writers_;  // By storage. Several, if each wrote a part.
  int graphs_ = 0;
  int last_break_ = -1;
  int last_host_op_ = -1;
};

}  // namespace spotweld::explain
