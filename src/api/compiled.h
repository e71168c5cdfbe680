#pragma once
#include "api/recording.h"
#include "api/user_target.h"
#include "spotweld/compiler/region.h"

namespace spotweld::api {

/// What a public Executable holds: a region, and the declarations that its inputs must suit.
/// Thread-safe.
class Compiled {
 public:
  /// Plans for the declared sizes.
  Compiled(Recorded recorded, TargetState target);

  /// Its arguments are the inputs, the outputs and then the seeds. Throws if the tensors do not
  /// suit the graph.
  std::shared_ptr<const Specialization> plan_for(const std::vector<cxx::Tensor>& inputs,
                                                 const std::vector<cxx::Tensor>& outputs);
  const Specialization& declared_plan() const { return *declared_; }

  std::vector<cxx::Type> input_types() const { return recorded_.input_types(); }
  std::vector<cxx::Type> output_types(const std::vector<cxx::Type>& inputs) const;
  Threads& threads() const { return target_.threads(); }

 private:
  void require_input_count(size_t count) const;
  void require_input(size_t number, const cxx::Type& type) const;

  Recorded recorded_;
  UserTarget target_;
  Region region_;
  std::shared_ptr<const Specialization> declared_;
};

}  // namespace spotweld::api
