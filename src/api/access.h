#pragma once
#include <memory>
#include <utility>

#include "spotweld/spotweld.h"

namespace spotweld::api {

/// Reaches the private parts of the public classes.
struct Access {
  static v1::Value value(std::shared_ptr<Recording> recording, int id) {
    v1::Value value;
    value.recording_ = std::move(recording);
    value.id_ = id;
    return value;
  }
  static const std::shared_ptr<Recording>& recording(const v1::Value& x) { return x.recording_; }
  static int id(const v1::Value& x) { return x.id_; }
  static const Recording& recording(const v1::Graph& graph) { return *graph.recording_; }

  static v1::Call call(const CallState& state) { return v1::Call(state); }
  static const TargetState& state(const v1::Target& target) { return *target.state_; }
  static v1::Executable executable(std::shared_ptr<Plans> plans) {
    return v1::Executable(std::move(plans));
  }
  static std::shared_ptr<const void>& memory(v1::sparse::Coo& x) { return x.memory_; }
};

}  // namespace spotweld::api
