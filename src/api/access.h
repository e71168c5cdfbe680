#pragma once
#include <memory>
#include <utility>

#include "spotweld/model/recording.h"
#include "spotweld/spotweld.h"

namespace spotweld::api {

struct GraphState {
  std::shared_ptr<Recording> recording;
};

/// Reaches the private parts of the public classes.
struct Access {
  static cxx::Value value(std::shared_ptr<GraphState> graph, Ref ref) {
    cxx::Value value;
    value.state_ = std::move(graph);
    value.id_ = ref.id;
    return value;
  }
  static const std::shared_ptr<GraphState>& state(const cxx::Value& x) { return x.state_; }
  static Ref ref(const cxx::Value& x) { return {x.id_}; }

  static cxx::Graph graph(std::shared_ptr<Recording> recording) {
    return cxx::Graph(std::make_shared<GraphState>(GraphState{std::move(recording)}));
  }
  static const Recording& recording(const cxx::Graph& graph) { return *graph.state_->recording; }

  static cxx::Call call(const CallState& state) { return cxx::Call(state); }
  static const TargetState& state(const cxx::Target& target) { return *target.state_; }
  static cxx::Executable executable(std::shared_ptr<Compiled> compiled) {
    return cxx::Executable(std::move(compiled));
  }
  static std::shared_ptr<const void>& memory(cxx::sparse::Coo& x) { return x.memory_; }
};

}  // namespace spotweld::api
