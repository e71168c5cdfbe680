#pragma once
#include <memory>
#include <utility>

#include "spotweld/spotweld.h"

namespace spotweld::api {

/// Reaches the private parts of the public classes.
struct Access {
  static cxx::Value value(std::shared_ptr<Recording> recording, int id) {
    cxx::Value value;
    value.recording_ = std::move(recording);
    value.id_ = id;
    return value;
  }
  static const std::shared_ptr<Recording>& recording(const cxx::Value& x) { return x.recording_; }
  static int id(const cxx::Value& x) { return x.id_; }
  static const Recording& recording(const cxx::Graph& graph) { return *graph.recording_; }

  static cxx::Call call(const CallState& state) { return cxx::Call(state); }
  static const TargetState& state(const cxx::Target& target) { return *target.state_; }
  static cxx::Executable executable(std::shared_ptr<Compiled> compiled) {
    return cxx::Executable(std::move(compiled));
  }
  static std::shared_ptr<const void>& memory(cxx::sparse::Coo& x) { return x.memory_; }
};

}  // namespace spotweld::api
