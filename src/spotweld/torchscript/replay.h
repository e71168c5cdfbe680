#pragma once
#include "spotweld/torchscript/trace.h"

namespace spotweld::torchscript {

/// A whole call that came to one trace and did nothing else. Another call with like arguments would
/// record the same, so it runs that trace without the program being interpreted.
class Replay {
 public:
  /// Appends all that such a call depends on. False if an argument is not a plain tensor.
  static bool write_key(std::span<const Value> arguments, const Host& host, CacheKey& key);

  /// Before the trace is flushed. `inputs` are its slots, and `results` the call's.
  Replay(std::span<const Value> arguments, std::span<const Value> inputs,
         std::span<const Value> results);

  /// False if the call has reached a tensor that a replay could not.
  bool is_complete() const { return is_complete_; }

  std::vector<Value> run(std::span<const Value> arguments, Observer* observer) const;

  std::shared_ptr<const CompiledTrace> trace;

 private:
  Value filled(const Value& pattern, const Value*& next) const;

  bool is_complete_ = true;
  Table<Value> slots_;                          // With the numbers.
  std::vector<std::pair<int, int>> arguments_;  // Each with its slot.
  std::vector<Value> patterns_;                 // The results, with a null Handle for each tensor.
  std::vector<int> tensors_;                    // Their slots, or ~n for argument n.
};

}  // namespace spotweld::torchscript
