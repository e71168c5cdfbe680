// Questions that a tensor's shape answers, whether or not the tensor exists yet.
#include <functional>
#include <numeric>

#include "spotweld/torchscript/builtins.h"
#include "spotweld/torchscript/dtype_codes.h"

namespace spotweld::torchscript {
namespace {

constexpr int64_t kStridedLayout = 0;

std::optional<Shape> shape_of_first(Operands in, const Trace& trace) {
  return !in.empty() && in[0].tensor() ? trace.shape_of(*in[0].tensor()) : std::nullopt;
}

template <Outcome (*kAnswer)(const Shape&, Operands)>
Outcome ask(Operands in, Trace& trace) {
  const auto shape = shape_of_first(in, trace);
  return shape ? kAnswer(*shape, in.subspan(1)) : std::nullopt;
}

Outcome size(const Shape& shape, Operands dim) {
  if (dim.empty()) return make_list(shape.sizes);
  const auto position = position_of(dim[0], shape.sizes.size());
  return position ? Outcome(shape.sizes[*position]) : std::nullopt;
}

Outcome rank(const Shape& shape, Operands /*rest*/) { return int64_t{std::ssize(shape.sizes)}; }

Outcome count(const Shape& shape, Operands /*rest*/) {
  return std::reduce(shape.sizes.begin(), shape.sizes.end(), int64_t{1}, std::multiplies());
}

Outcome dtype(const Shape& shape, Operands /*rest*/) { return code_of(shape.dtype); }

Outcome has_floats(const Shape& shape, Operands /*rest*/) { return is_float(shape.dtype); }

Outcome device(Operands in, Trace& trace) {
  static const String cpu = std::make_shared<const std::string>("cpu");
  const auto shape = shape_of_first(in, trace);
  if (!shape) return std::nullopt;
  if (shape->device == kCpu) return Device{cpu};
  return Device{std::make_shared<const std::string>(trace.name_of(shape->device))};
}

template <bool kIsCpu>
Outcome is_on(const Shape& shape, Operands /*rest*/) {
  return (shape.device == kCpu) == kIsCpu;
}

/// For what holds of every tensor that kernels can read.
template <auto kAnswer>
Outcome always(const Shape& /*shape*/, Operands /*rest*/) {
  return kAnswer;
}

/// A tensor, and then (size, stride, dtype, device, layout), each None or what it must have.
Outcome assert_metadata(Operands in, Trace& trace) {
  const auto shape = shape_of_first(in, trace);
  if (!shape) return std::nullopt;
  const Operands wanted = in.subspan(1);
  const auto holds = [&](size_t i, const Value& value) {
    return wanted[i].is_none() || are_equal(wanted[i], value) == true;
  };
  const bool all_hold = wanted.size() == 5 && holds(0, make_list(shape->sizes)) &&
                        wanted[1].is_none() && holds(2, code_of(shape->dtype)) &&
                        holds(3, *device(in, trace)) && holds(4, kStridedLayout);
  return all_hold ? Outcome(Value()) : std::nullopt;
}

Outcome assert_scalar(Operands in, Trace& /*trace*/) {
  return !in.empty() && in[0].number() && in[0].number()->as_bool() ? Outcome(Value()) : Outcome();
}

}  // namespace

Builtin tensor_builtin(std::string_view kind) {
  static constexpr std::pair<std::string_view, Builtin> kTable[] = {
      {"aten::size", ask<size>},
      {"aten::sym_size", ask<size>},
      {"prim::shape", ask<size>},
      {"aten::dim", ask<rank>},
      {"aten::numel", ask<count>},
      {"aten::sym_numel", ask<count>},
      {"prim::dtype", ask<dtype>},
      {"prim::device", device},
      {"prim::layout", ask<always<kStridedLayout>>},
      {"aten::is_floating_point", ask<has_floats>},
      {"aten::is_complex", ask<always<false>>},
      {"prim::is_cpu", ask<is_on<true>>},
      {"prim::is_cuda", ask<is_on<false>>},
      {"prim::is_meta", ask<always<false>>},
      {"prim::is_nested", ask<always<false>>},
      {"prim::is_quantized", ask<always<false>>},
      {"prim::is_sparse", ask<always<false>>},
      {"aten::_assert_tensor_metadata", assert_metadata},
      {"aten::_assert_scalar", assert_scalar},
  };
  return find_builtin(kTable, kind);
}

}  // namespace spotweld::torchscript
