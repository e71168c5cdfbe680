// How to run one trace: regions, and the host's ops between them.
#pragma once
#include <memory>
#include <string>
#include <vector>

#include "spotweld/frontend/regions.h"
#include "spotweld/support/table.h"
#include "spotweld/torchscript/classifier.h"

namespace spotweld::torchscript {

struct Switches {
  bool enabled = true;      ///< Otherwise the host runs every op.
  bool single_ops = false;  ///< As for `form_segments`.
  bool strict = false;      ///< Throw rather than leave a supported op to the host.
  Options options = {};     ///< Of the host's regions.
};

/// Slots number a trace's inputs and results.
struct TracedOp {
  std::shared_ptr<const AbstractCall> form;
  std::string location;
  std::vector<int> inputs;
  std::vector<int> results;  ///< The new ones.
};

struct Recording {
  std::vector<TracedOp> ops;
  int slot_count = 0;
  std::vector<int> tensor_inputs = {};
  std::vector<int> wanted = {};     ///< The results that the program can still reach.
  std::vector<int> tracked = {};    ///< The inputs that need a gradient, if a library runs any op.
  std::vector<int> constants = {};  ///< The inputs that are parameters or buffers, under `freeze`.
};

class CompiledTrace {
 public:
  CompiledTrace(Recording recording, const Host& host, const Switches& switches);

  /// `slots` holds the inputs. Each is dropped after its last use.
  void run(Table<Value>& slots, Observer* observer) const;

 private:
  struct Part {
    HostStep step;
    std::vector<TracedOp> ops = {};
    std::unique_ptr<HostRegion> region = {};  // Null if the host runs the one op.
    std::vector<int> dropped = {};
  };

  static std::vector<Value> run(const Part& part, std::span<const Value> inputs,
                                Observer* observer);

  std::vector<Part> parts_;
  int slot_count_;
};

}  // namespace spotweld::torchscript
