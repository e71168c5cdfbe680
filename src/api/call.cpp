// The class Call of spotweld/target.h.
#include "api/conversions.h"
#include "api/target_state.h"

namespace spotweld::api {
namespace {

const Operand& operand_at(const CallState& state, size_t position) {
  static const Operand none;
  const std::vector<Operand>& operands = state.typed.call.operands;
  return position < operands.size() ? operands[position] : none;
}

template <typename T>
const T& expect(const CallState& state, size_t position, const Operand& operand, const char* kind) {
  const T* value = std::get_if<T>(&operand.value);
  if (value == nullptr)
    refuse("operand {} of {} is not {}", position, to_string(state.typed), kind);
  return *value;
}

template <typename T>
const T& expect(const CallState& state, size_t position, const char* kind) {
  return expect<T>(state, position, operand_at(state, position), kind);
}

cxx::Tensor lend(const CallState& state, const TensorType& tensor, std::span<void* const> addresses,
                 size_t index, bool is_writable) {
  if (!state.has_memory) refuse("{} has no memory until its kernel runs", to_string(state.typed));
  const cxx::DType dtype = to_public(tensor.dtype);
  if (is_writable) return {dtype, addresses[index], tensor.layout.sizes};
  return {dtype, static_cast<const void*>(addresses[index]), tensor.layout.sizes};
}

cxx::Tensor lend_input(const CallState& state, Ref ref) {
  const TensorType& input = state.typed.inputs[ref.id];
  return lend(state, input, state.inputs, ref.id, input.is_written);
}

}  // namespace
}  // namespace spotweld::api

namespace spotweld::cxx {

using api::expect;

const std::string& Call::op() const { return state_.typed.call.op; }

std::string Call::to_string() const { return spotweld::to_string(state_.typed); }

bool Call::has(size_t operand) const {
  return !std::holds_alternative<std::monostate>(api::operand_at(state_, operand).value);
}

bool Call::is_tensor(size_t operand) const {
  return std::holds_alternative<Ref>(api::operand_at(state_, operand).value);
}

Type Call::type(size_t operand) const {
  const auto& input = state_.typed.inputs[expect<Ref>(state_, operand, "a tensor").id];
  return api::to_public(input.dtype, input.layout.sizes);
}

double Call::number(size_t operand) const {
  return expect<Scalar>(state_, operand, "a number").as_double();
}

Dims Call::integers(size_t operand) const {
  if (!has(operand)) return {};
  const spotweld::Operand& given = api::operand_at(state_, operand);
  const auto* list = std::get_if<spotweld::Operand::List>(&given.value);
  Dims integers;
  for (const spotweld::Operand& item : list ? std::span(*list) : std::span(&given, 1))
    integers.push_back(expect<Scalar>(state_, operand, item, "a list of integers").as_int());
  return integers;
}

const std::string& Call::text(size_t operand) const {
  return expect<std::string>(state_, operand, "a string");
}

std::vector<Type> Call::result_types() const {
  std::vector<Type> types;
  for (const auto& output : state_.typed.outputs)
    types.push_back(api::to_public(output.dtype, output.layout.sizes));
  return types;
}

Tensor Call::tensor(size_t operand) const {
  return api::lend_input(state_, expect<Ref>(state_, operand, "a tensor"));
}

std::vector<Tensor> Call::tensors(size_t operand) const {
  constexpr const char* kKind = "a list of tensors";
  std::vector<Tensor> tensors;
  for (const spotweld::Operand& item : expect<spotweld::Operand::List>(state_, operand, kKind))
    tensors.push_back(api::lend_input(state_, expect<Ref>(state_, operand, item, kKind)));
  return tensors;
}

Tensor Call::result(size_t index) const {
  if (index >= state_.typed.outputs.size()) api::refuse("{} has no result {}", to_string(), index);
  return api::lend(state_, state_.typed.outputs[index], state_.outputs, index, true);
}

}  // namespace spotweld::cxx
