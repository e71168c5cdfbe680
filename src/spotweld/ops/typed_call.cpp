#include "spotweld/ops/typed_call.h"

#include "spotweld/text/lexer.h"

namespace spotweld {
namespace {

template <typename Items, typename Spell>
std::string joined(const Items& items, Spell spell) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + spell(item);
  return text;
}

std::string spell_tensor(const TensorType& tensor) {
  const auto& [sizes, strides, offset] = tensor.layout;
  return fmt::format("{}{}{}{}", tensor.is_written ? "written " : "", name_of(tensor.dtype),
                     to_string(sizes),
                     strides == contiguous_strides(sizes) ? "" : " by " + to_string(strides));
}

struct Speller {
  const TypedCall& typed;

  std::string operator()(Operand::None /*none*/) const { return "none"; }
  std::string operator()(Ref ref) const { return spell_tensor(typed.inputs.at(ref.id)); }
  std::string operator()(Scalar number) const { return to_string(number); }
  std::string operator()(const std::string& words) const { return text::quoted(words); }
  std::string operator()(DType dtype) const { return std::string(name_of(dtype)); }
  std::string operator()(MemoryFormat format) const {
    constexpr std::array kNames{"contiguous", "preserve", "channels_last", "channels_last_3d"};
    return kNames.at(static_cast<size_t>(format));
  }
  std::string operator()(const ComplexNumber& z) const {
    return fmt::format("complex({}, {})", to_string(z.real), to_string(z.imaginary));
  }
  std::string operator()(ComplexDType dtype) const {
    return fmt::format("complex {}", name_of(dtype.part));
  }
  std::string operator()(const Operand::List& list) const { return "[" + items(list) + "]"; }

  std::string items(const Operand::List& list) const {
    return joined(list, [&](const Operand& operand) { return std::visit(*this, operand.value); });
  }
};

}  // namespace

std::string_view name_of(const Call& call) {
  return std::string_view(call.op).substr(0, call.op.find('.'));
}

std::string to_string(const TypedCall& typed) {
  return fmt::format("{}({}){}{}", typed.call.op, Speller{typed}.items(typed.call.operands),
                     typed.outputs.empty() ? "" : " -> ", joined(typed.outputs, spell_tensor));
}

}  // namespace spotweld
