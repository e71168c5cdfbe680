// The ops that only move, choose or add complex numbers. Their entries for reals run on each part.
#include <algorithm>

#include "spotweld/ops/complex/table.h"
#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

struct Linear {
  std::vector<size_t> terms;  ///< The operands whose elements the result is made of.
  /// The operands that make the result complex, unless a dtype is given. By default the terms.
  std::vector<size_t> deciding = terms;
  bool may_view = false;  ///< It may give back its first operand, or a view of that.
  bool is_real_valued = false;
};

/// A call's operands for each part.
class Halves {
 public:
  Halves(const ComplexCall& op, const Linear& linear, bool is_complex)
      : op_(op), may_view_(linear.may_view), is_complex_(is_complex) {
    for (size_t i = 0; i < op.operand_count(); ++i) {
      auto [re, im] = split(op.call().operands[i], std::ranges::count(linear.terms, i) > 0);
      operands_[0].push_back(std::move(re));
      operands_[1].push_back(std::move(im));
    }
  }

  std::vector<Tensor> run(size_t part) const {
    return op_.run_real(op_.call().op, operands_.at(part), extras_);
  }

  /// Whether a result for the real part is what stood for the first operand, and not a view of it.
  bool is_first(const Tensor& result) const { return result.identity() == extras_[0].identity(); }

 private:
  std::array<Operand, 2> split(const Operand& operand, bool is_term) {
    if (const auto* list = std::get_if<Operand::List>(&operand.value)) {
      std::array<Operand::List, 2> lists;
      for (const Operand& item : *list) {
        auto [re, im] = split(item, is_term);
        lists[0].push_back(std::move(re));
        lists[1].push_back(std::move(im));
      }
      return {Operand{std::move(lists[0])}, Operand{std::move(lists[1])}};
    }
    if (const auto* dtype = std::get_if<ComplexDType>(&operand.value))
      return {Operand{dtype->part}, Operand{dtype->part}};
    if (op_.tensor_in(operand) == nullptr) {
      if (!is_term) return {operand, operand};
      if (const auto* number = std::get_if<ComplexNumber>(&operand.value))
        return {Operand{number->real}, Operand{number->imaginary}};
      return {operand, Operand{Scalar(0).to(op_.parts(operand)[0].dtype())}};
    }
    if (!op_.is_complex(operand) && !(is_term && is_complex_)) return {operand, operand};
    const int first = op_.first_extra().id + static_cast<int>(extras_.size());
    for (const Tensor& part : may_view_ ? op_.parts(operand) : op_.resolved_parts(operand))
      extras_.push_back(part);
    return {Operand{Ref{first}}, Operand{Ref{first + 1}}};
  }

  const ComplexCall& op_;
  bool may_view_;
  bool is_complex_;
  std::array<Operand::List, 2> operands_;
  std::vector<Tensor> extras_;
};

bool gives_complex(const ComplexCall& op, const Linear& linear) {
  const Operand::List& operands = op.call().operands;
  for (const auto& [value] : operands) {
    if (std::holds_alternative<ComplexDType>(value)) return true;
    if (std::holds_alternative<DType>(value)) return false;
  }
  return std::ranges::any_of(linear.deciding, [&](size_t i) { return op.is_complex(operands[i]); });
}

bool is_part(const Tensor& x) {
  return x.storage().source() != nullptr && x.storage().source()->form().is_complex;
}

Results results_by_parts(const ComplexCall& op, const Linear& linear) {
  const bool is_complex = gives_complex(op, linear);
  const Halves halves(op, linear, is_complex);
  std::vector<Tensor> results = halves.run(0);
  std::vector<Tensor> imaginary;
  for (size_t i = 0; i < results.size(); ++i) {
    Tensor& re = results[i];
    if (!is_complex) {
      if (re.dtype() == DType::Bool && op.is_complex(op.call().operands[0]))
        fail(ErrorKind::Unsupported, "has no kernel from complex numbers to bools");
      if (is_part(re)) re = re.copy(re.sizes(), copy_strides(re.layout()));
    } else if (is_part(re)) {
      if (!linear.may_view) fail(ErrorKind::Unsupported, "gives a view of a complex tensor");
      re = halves.is_first(re) ? op.tensor(0) : complex_view(op.tensor(0), re.layout());
    } else if (linear.is_real_valued) {
      re = complex_like(re, {re.value(), re.value().constant_like(0)});
    } else {
      if (imaginary.empty()) imaginary = halves.run(1);
      re = complex_like(re, {re.value(), imaginary[i].value()});
    }
  }
  return results;
}

ComplexDecomposition by_parts(Linear linear) {
  return
      [linear = std::move(linear)](const ComplexCall& op) { return results_by_parts(op, linear); };
}

/// copy_, fill_ and zero_.
Tensor assign(const ComplexCall& op) {
  Tensor self = op.tensor(0);
  const Operand source = op.has(1) ? op.call().operands[1] : Operand{Scalar(0)};
  const Tensor* given = op.tensor_in(source);
  // Assigning to z[i] after z[i] += y copies a view onto itself.
  if (op.name() == "copy_" && given != nullptr && &given->storage() == &self.storage() &&
      given->layout() == self.layout() && given->form() == self.form()) {
    return self;
  }
  const auto [re, im] = op.parts(source);
  if (op.name() == "fill_" && re.rank() > 0)
    fail(ErrorKind::Unsupported, "the value has dimensions");
  for (const Tensor& part : {re, im}) {
    if (op.name() == "fill_" && part.is_number()) checked_cast(*part.number(), self.dtype());
  }
  const Value pairs = pairs_of({re.value(self.dtype()), im.value(self.dtype())});
  return op.overwrite(self.form().is_complex ? replacing(self.in_form({}), pairs) : pairs);
}

}  // namespace

Tensor on_each_part(const ComplexCall& op, const std::vector<size_t>& terms) {
  return results_by_parts(op, {terms}).tensors.front();
}

void add_linear_ops(ComplexTable& table) {
  table.add({"alias",
             "view",
             "view_as",
             "reshape",
             "reshape_as",
             "ravel",
             "flatten.using_ints",
             "unflatten.int",
             "squeeze",
             "squeeze.dim",
             "squeeze.dims",
             "unsqueeze",
             "expand",
             "expand_as",
             "broadcast_to",
             "permute",
             "transpose.int",
             "t",
             "slice.Tensor",
             "narrow",
             "select.int",
             "unbind.int",
             "split.Tensor",
             "split.sizes",
             "split_with_sizes",
             "chunk",
             "unfold",
             "diagonal",
             "contiguous",
             "to.dtype",
             "to.dtype_layout",
             "to.device"},
            by_parts({.terms = {0}, .may_view = true}));
  table.add({"to.other", "type_as"}, by_parts({.terms = {0}, .deciding = {1}, .may_view = true}));
  table.add({"clone", "_to_copy", "stack", "index.Tensor", "index_select", "gather", "flip", "roll",
             "repeat", "tril", "triu"},
            by_parts({{0}}));
  table.add({"constant_pad_nd"}, by_parts({{0, 2}}));
  table.add({"where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther"},
            by_parts({{1, 2}}));
  table.add_with_in_place({"masked_fill.Scalar", "masked_fill.Tensor"},
                          [fill = by_parts({{0, 2}})](const ComplexCall& op) {
                            if (!op.is_complex(op.call().operands[0]))
                              fail(ErrorKind::Unsupported, "fills real numbers with a complex one");
                            return fill(op);
                          });
  table.add_with_in_place({"neg", "negative"}, by_parts({{0}}));
  table.add_with_in_place({"add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar"},
                          by_parts({{0, 1}}));
  table.add({"rsub.Tensor", "rsub.Scalar"}, by_parts({{0, 1}}));

  table.add({"zeros", "ones", "empty.memory_format", "zeros_like", "ones_like", "empty_like",
             "new_zeros", "new_ones", "new_empty"},
            by_parts({.terms = {}, .deciding = {0}, .is_real_valued = true}));
  table.add({"full"}, by_parts({{1}}));
  table.add({"scalar_tensor"}, by_parts({{0}}));
  table.add({"full_like"}, by_parts({{0, 1}}));
  table.add({"new_full"}, by_parts({{0, 2}}));
  table.add({"copy_", "fill_.Scalar", "fill_.Tensor", "zero_"}, assign);
}

}  // namespace spotweld::ops
