#pragma once
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "spotweld/cpu/llvm/builder.h"
#include "spotweld/cpu/llvm/vector_memory.h"
#include "spotweld/cpu/schedule.h"
#include "spotweld/support/table.h"

namespace spotweld::cpu {

/// The vectors that one step of the innermost vector loop covers.
struct VectorStep {
  AxisId axis = -1;  ///< -1 outside every vector loop.
  int copies = 1;
  Reg mask = nullptr;  ///< In a loop's tail: the lanes that are before its end.
};

/// Pointers that every kernel receives.
struct Frame {
  Reg buffers;
  Reg parameters;
  Reg local;
  Reg failures;
};

/// Emits single expressions and effects where the loop emitter asks, and remembers their values. A
/// value is one scalar if it does not depend on the vector axis, and else one vector for each copy.
class Expressions {
 public:
  /// Loads the parameters and the buffers' addresses.
  Expressions(Builder& b, const Kernel& kernel, const Schedule& schedule, const Frame& frame);

  /// Runs `body` with `axis` at `position`, and forgets the values defined in it afterwards.
  void inside(AxisId axis, Reg position, const VectorStep& step, const std::function<void()>& body);
  void forgetting(const std::function<void()>& body);
  const VectorStep& step() const { return step_; }
  bool varies(ExprId id) const { return step_.axis >= 0 && has_axis(kernel_[id].axes, step_.axis); }

  /// Where the loop over an axis ends.
  Reg end_of(AxisId axis);
  Reg scalar(ExprId id) const { return values_[id].copies[0]; }
  Reg vector(ExprId id, int copy);
  bool is_defined(ExprId id) const { return !values_[id].copies.empty(); }
  /// Of an access's first lane. The terms of its index must be defined.
  Reg address(BufferId buffer, DType dtype, const Index& index);
  void define(ExprId id, std::vector<Reg> copies);

  void compute(ExprId id);
  void save(ExprId stage);
  void fill_tile(ExprId stage);
  /// The first position along `axis`, from `first` on, at which a store begins a cache line.
  Reg next_line(const Effect& store, AxisId axis, Reg first);
  /// Effects of one loop body.
  void perform(std::span<const Effect* const> effects);

 private:
  struct Known {
    std::vector<Reg> copies;
    LLVMBasicBlockRef block = nullptr;
    Reg splat = nullptr;
  };

  /// An index, split by how it moves from lane to lane.
  struct Parts {
    Reg uniform;
    int64_t stride;
    std::vector<Index::Term> irregular;
  };

  bool pairs_bfloats() const { return schedule_.pairs_bfloats && step_.copies > 1; }
  Parts parts_of(const Index& index);
  Reg irregular_part(const Parts& parts, Type element, int copy);
  Reg index_value(const Parts& parts, Type element, int copy, bool as_vector);
  VectorAddress address_of(Reg base, DType dtype, const Parts& parts, int copy);
  Parts local_parts(const ExprNode& stage);
  void add_conditions(ExprId id, int copy, Reg& mask, Reg& flag);
  Reg load(ExprId id, Reg base, const Parts& parts, int copy);
  Reg step_of(const Index& index, AxisId axis);

  void store(std::span<const Effect* const> interleaved);
  void add(std::span<const Effect* const> effects);
  void add_lane_by_lane(std::span<const Effect* const> effects, int copy);
  void check(const Effect& effect);
  void prefetch(const Effect& effect);

  Builder& b_;
  const Kernel& kernel_;
  const Schedule& schedule_;
  Frame frame_;
  Table<Reg> buffers_;
  Table<Reg> extents_;
  Table<Known> values_;
  std::vector<std::pair<ExprId, Known>> shadowed_;
  std::map<std::pair<ExprId, int>, std::vector<Reg>> runs_;  // What each copy of a load fetched.
  VectorStep step_;
};

}  // namespace spotweld::cpu
