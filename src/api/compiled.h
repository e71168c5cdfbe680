#pragma once
#include <mutex>

#include "api/user_target.h"
#include "spotweld/compiler/constant_store.h"
#include "spotweld/model/model.h"

namespace spotweld::api {

/// What a public Executable holds: a model's region, and its weights as they are now. Thread-safe.
class Compiled {
 public:
  /// Plans for the declared sizes.
  Compiled(Model model, TargetState target);

  /// Throws if the tensors do not suit the model.
  void run(const std::vector<cxx::Tensor>& inputs, const std::vector<cxx::Tensor>& outputs,
           std::optional<uint64_t> seed);
  const Specialization& declared_plan() const { return *declared_; }

  std::vector<cxx::Type> input_types() const;
  std::vector<cxx::Type> output_types(const std::vector<cxx::Type>& inputs);

  cxx::Tensor weight(std::string_view name);
  void set_weight(std::string_view name, const cxx::Tensor& contents);

 private:
  /// A run keeps the set that it began with.
  struct Weights {
    std::vector<std::shared_ptr<std::byte>> memory;
    std::shared_ptr<ConstantStore> packed;
  };

  void require_input_count(size_t count) const;
  std::shared_ptr<const Specialization> plan_for(const std::vector<cxx::Tensor>& inputs,
                                                 const std::vector<cxx::Tensor>& outputs);

  Model model_;  // Its weights' memory is in `weights_`.
  UserTarget target_;
  Region region_;
  std::shared_ptr<const Specialization> declared_;
  LruCache<const std::vector<cxx::Type>> output_types_{256};
  bool has_state_ = false;
  std::mutex mutex_;  // For `weights_`, and for a whole run if it `has_state_`.
  std::shared_ptr<const Weights> weights_;
};

}  // namespace spotweld::api
