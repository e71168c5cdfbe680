// What the public Target and Call hold.
#pragma once
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "spotweld/ops/typed_call.h"
#include "spotweld/platform/threads.h"
#include "spotweld/target.h"

namespace spotweld::api {

struct TargetState {
  std::shared_ptr<Threads> threads;
  std::vector<std::pair<std::string, cxx::Offer>> offers = {};  ///< By op, with the latest first.
};

struct CallState {
  const TypedCall& typed;  ///< Its tensors are contiguous.
  bool has_memory = false;
  std::span<void* const> inputs = {};
  std::span<void* const> outputs = {};
};

}  // namespace spotweld::api
