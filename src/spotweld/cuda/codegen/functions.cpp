#include "spotweld/cuda/codegen/functions.h"

#include "spotweld/support/error.h"

namespace spotweld::cuda {
namespace {

std::string cast_text(DType from, DType to, const std::string& x) {
  if (to == DType::Bool) return x + " != 0";
  if (is_half(to)) return from_memory(to, to_memory(to, "(f32)" + x));
  if (is_integer(to) && is_float(from)) {
    const bool is_wide = to == DType::I64 || to == DType::U8;
    return fmt::format("({})truncate<{}>({})", name_of(to), is_wide ? "i64" : "i32", x);
  }
  return fmt::format("({}){}", register_type(to), x);
}

std::string_view infix(Fn fn) {
  switch (fn) {
    case Fn::Add: return "+";
    case Fn::Sub: return "-";
    case Fn::Mul: return "*";
    case Fn::Div: return "/";
    case Fn::And: return "&";
    case Fn::Or: return "|";
    case Fn::Xor: return "^";
    case Fn::Eq: return "==";
    case Fn::Ne: return "!=";
    case Fn::Lt: return "<";
    case Fn::Le: return "<=";
    default: return "";
  }
}

std::string call(std::string_view name, std::span<const std::string> operands) {
  std::string text = fmt::format("{}({}", name, operands[0]);
  for (const std::string& operand : operands.subspan(1)) text += ", " + operand;
  return text + ")";
}

/// CUDA's own maths library is what eager calls, and it uses the special function units.
std::string on_floats(Fn fn, DType dtype, std::span<const std::string> operands) {
  const auto library = [&](std::string_view name) {
    return call(fmt::format("{}{}", name, dtype == DType::F32 ? "f" : ""), operands);
  };
  switch (fn) {
    case Fn::Neg: return "-" + operands[0];
    case Fn::Abs: return library("fabs");
    case Fn::Rem: return library("fmod");
    case Fn::Round: return library("rint");
    case Fn::Softplus:
      return fmt::format("({0} > 0 ? {0} : 0) + log1p{1}(exp{1}(-{2}))", operands[0],
                         dtype == DType::F32 ? "f" : "", library("fabs"));
    case Fn::Scale:
    case Fn::NormalCdf: return call(info(fn).name, operands);
    default: return library(info(fn).name);
  }
}

std::string on_integers(Fn fn, DType dtype, std::span<const std::string> operands) {
  const std::string& x = operands.front();
  const std::string_view type = register_type(dtype);
  // Signed overflow is undefined in C++, and must wrap here.
  const std::string_view wraps = dtype == DType::I64 ? "u64" : "u32";
  switch (fn) {
    case Fn::Neg: return fmt::format("({})(0 - ({}){})", type, wraps, x);
    case Fn::Abs: return fmt::format("{2} < 0 ? ({0})(0 - ({1}){2}) : {2}", type, wraps, x);
    case Fn::Add:
    case Fn::Sub:
    case Fn::Mul:
      return fmt::format("({0})(({1}){2} {3} ({1}){4})", type, wraps, x, infix(fn), operands[1]);
    case Fn::Div: return call("quotient", operands);
    case Fn::Rem: return call("left_over", operands);
    case Fn::Pow: return call("whole_power", operands);
    case Fn::Not: return dtype == DType::Bool ? "!" + x : fmt::format("({})~{}", type, x);
    case Fn::Shl:
    case Fn::Shr: return call(info(fn).name, operands);
    case Fn::Random: return call("random_word", operands);
    default: return fmt::format("({})({} {} {})", type, x, infix(fn), operands[1]);
  }
}

}  // namespace

std::string_view register_type(DType dtype) { return name_of(is_half(dtype) ? DType::F32 : dtype); }

std::string_view memory_type(DType dtype) {
  return dtype == DType::Bool ? "u8" : is_half(dtype) ? "u16" : name_of(dtype);
}

std::string from_memory(DType dtype, const std::string& stored) {
  if (dtype == DType::Bool) return fmt::format("({} != 0)", stored);
  return is_half(dtype) ? fmt::format("from_{}({})", name_of(dtype), stored) : stored;
}

std::string to_memory(DType dtype, const std::string& value) {
  if (dtype == DType::Bool) return "(u8)" + value;
  return is_half(dtype) ? fmt::format("to_{}({})", name_of(dtype), value) : value;
}

std::string literal(Scalar value) {
  const DType dtype = is_half(value.dtype()) ? DType::F32 : value.dtype();
  if (dtype == DType::Bool) return value.as_bool() ? "true" : "false";
  uint64_t bits = 0;
  value.to(dtype).store(&bits);
  if (is_integer(dtype) || bits == 0) return fmt::format("{}({:#x}ull)", name_of(dtype), bits);
  return fmt::format("bit_cast<{}>({:#x}{})", name_of(dtype), bits,
                     dtype == DType::F32 ? "u" : "ull");
}

std::string call_text(Fn fn, DType from, DType to, std::span<const std::string> operands) {
  const std::string& x = operands.front();
  const std::string& y = operands.back();
  switch (fn) {
    case Fn::Cast: return cast_text(from, to, x);
    case Fn::Bitcast:
      return from_memory(to, fmt::format("bit_cast<{}>({})", memory_type(to), to_memory(from, x)));
    case Fn::Select: return fmt::format("{} ? {} : {}", x, operands[1], y);
    case Fn::Min:
    case Fn::Max:
    case Fn::FastMin:
    case Fn::FastMax: {
      const bool keeps_nan = is_float(from) && (fn == Fn::Min || fn == Fn::Max);
      return fmt::format("{1} {2} {0}{3} ? {1} : {0}", x, y,
                         fn == Fn::Min || fn == Fn::FastMin ? "<" : ">",
                         keeps_nan ? fmt::format(" || {0} != {0}", y) : "");
    }
    default: break;
  }
  if (is_comparison(fn) || (is_float(from) && !infix(fn).empty()))
    return fmt::format("{} {} {}", x, infix(fn), y);
  return is_float(from) ? on_floats(fn, from, operands) : on_integers(fn, from, operands);
}

}  // namespace spotweld::cuda
