#pragma once
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "spotweld/model/model.h"

namespace spotweld {

/// Builds a Model. Each call is first decomposed at the declared sizes, so that a mistake is
/// reported by the line that makes it. One that throws is not recorded. Thread-safe.
class Recording {
 public:
  explicit Recording(const Options& options = Model().options, DType default_dtype = DType::F32);
  ~Recording();

  /// The ops see an input or a weight with its dimensions in the order of the strides `like`, and
  /// contiguous if there are none. An input or an output without a name is named by its number.
  Ref add_input(ModelInput input, const Dims& like = {});
  Ref add_weight(Weight weight, const Dims& like = {});
  void add_output(Ref value, std::string name = {});

  /// With a negative `result_count`, the call gives as many results as it will.
  std::vector<Ref> add_call(Call call);
  /// For an op that gives one result.
  Ref add(std::string_view op, Operand::List operands);

  /// Adds the gradients of the sum of an output as outputs: that by the input or the weight `x` is
  /// named "grad.x". With no `output`, it is the first.
  void add_gradients(std::string_view output, const std::vector<std::string>& by);

  /// At the declared sizes.
  std::variant<TensorType, Scalar> describe(Ref ref) const;
  void replace_weight(size_t number, std::shared_ptr<std::byte> memory);

  /// Calls `read` with the model as it is now.
  template <typename Read>
  auto with_model(Read read) const {
    const std::scoped_lock lock(mutex_);
    return read(model_);
  }
  Model model() const {
    return with_model([](const Model& model) { return model; });
  }

 private:
  struct Draft;
  std::vector<Ref> record(Call call);
  Ref add_argument(const TensorType& type, const Dims& like);

  mutable std::mutex mutex_;
  Model model_;
  std::vector<TensorType> arguments_;  // The inputs and the weights, in the order of their calls.
  std::unique_ptr<Draft> draft_;
};

}  // namespace spotweld
