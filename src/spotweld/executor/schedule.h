// How to run one trace: regions, and the host's ops between them.
#pragma once
#include <memory>
#include <string>
#include <vector>

#include "spotweld/executor/judge.h"
#include "spotweld/support/table.h"

namespace spotweld::script {

struct Switches {
  bool enabled = true;      ///< Otherwise the host runs every op.
  bool single_ops = false;  ///< As for `form_regions`.
  bool strict = false;      ///< Throw rather than leave a supported op to the host.
  Options options = {};     ///< Of the host's regions.
};

/// Slots number a trace's inputs and results.
struct TracedOp {
  std::shared_ptr<const Form> form;
  std::string location;
  std::vector<int> inputs;
  std::vector<int> results;  ///< The new ones.
};

struct Sketch {
  std::vector<TracedOp> ops;
  int slot_count = 0;
  std::vector<int> tensor_inputs;
  std::vector<int> wanted;  ///< The results that the program can still reach.
  /// No gradient is recorded, so tensors between ops may change layout or be overwritten.
  bool owns_intermediates = false;
};

/// The copies that keep convolutions channels-last.
struct LayoutCopies {
  std::shared_ptr<const Form> to_channels_last;
  std::shared_ptr<const Form> to_contiguous;
};

class Schedule {
 public:
  Schedule(Sketch sketch, const Host& host, const Switches& switches, const LayoutCopies& copies);

  /// `slots` holds the inputs. Each is dropped after its last use.
  void run(Table<Value>& slots, Observer* observer) const;

  /// The slots that hold the wanted results after a run.
  const std::vector<int>& results() const { return results_; }

 private:
  struct Stage {
    std::vector<TracedOp> ops;
    std::unique_ptr<HostRegion> region;  // Null if the host runs the one op.
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::vector<int> dropped;
    std::vector<int> written;  // Positions among the inputs of a region.
  };

  static std::vector<Value> run(const Stage& stage, std::span<const Value> inputs, Observer* observer);
  static void report(const Form& form, Observer& observer);

  std::vector<Stage> stages_;
  std::vector<int> results_;
  int slot_count_;
};

}  // namespace spotweld::script
