#pragma once
#include <memory>
#include <mutex>
#include <vector>

#include "api/conversions.h"
#include "spotweld/ops/decompose.h"

namespace spotweld::api {

struct Input {
  cxx::Type type;
  std::vector<bool> varies;  ///< By dimension.
};

/// What a public Graph has recorded. Only the inputs have sizes, so it serves any others too.
struct Recorded {
  std::vector<Input> inputs;
  std::vector<Call> calls;  ///< References count their results, as if there were no arguments.
  std::vector<Ref> input_values;
  std::vector<Ref> outputs;

  std::vector<cxx::Type> input_types() const;
  /// Its arguments are the inputs. If it `takes_destinations`, the outputs follow, for their
  /// strides.
  Program program(bool takes_destinations) const;
};

/// Each call is first decomposed at the declared sizes, so that a mistake is reported by the line
/// that makes it. One that throws is not recorded. Thread-safe.
class Recording {
 public:
  Recording();
  ~Recording();

  Ref add_input(Input input);
  /// With a negative `result_count`, the call gives as many tensors as it will.
  std::vector<Ref> add_call(Call call);
  void add_output(Ref value);

  cxx::Type type_of(Ref ref) const;
  Recorded recorded() const;

 private:
  struct Draft;
  std::vector<Ref> add(Call call);

  mutable std::mutex mutex_;
  Recorded recorded_;
  std::unique_ptr<Draft> draft_;
};

/// Contiguous tensors of these types, as the arguments of a program.
std::vector<ArgumentSpec> specs_of(const std::vector<cxx::Type>& types);

}  // namespace spotweld::api
