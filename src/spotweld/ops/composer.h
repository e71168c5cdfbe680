#pragma once
#include <initializer_list>
#include <variant>

#include "spotweld/ops/table.h"

namespace spotweld::ops {

/// Calls the table's entries, for an op that is made of other ops. They may write only to what
/// they have made, and may not draw random numbers.
class Composer {
 public:
  struct Term {
    Term() = default;
    Term(const Tensor& x) : value(x) {}
    Term(const std::optional<Tensor>& x) {
      if (x) value = *x;
    }
    Term(std::vector<Tensor> list) : value(std::move(list)) {}
    Term(Scalar number) : value(Operand{number}) {}
    Term(std::integral auto number) : Term(Scalar(number)) {}
    Term(double number) : Term(Scalar(number)) {}
    Term(const Dims& list) : value(list_of(list)) {}
    Term(DType dtype) : value(Operand{dtype}) {}

    std::variant<Operand, Tensor, std::vector<Tensor>> value;
  };

  explicit Composer(const OpCall& outer) : frame_(outer.inner_frame()) {}

  /// The operands that are left out take their defaults.
  std::vector<Tensor> all(std::string_view op, std::initializer_list<Term> terms);
  Tensor operator()(std::string_view op, std::initializer_list<Term> terms) {
    return all(op, terms).front();
  }

 private:
  Operand add(const Tensor& x);

  Frame frame_;
};

}  // namespace spotweld::ops
