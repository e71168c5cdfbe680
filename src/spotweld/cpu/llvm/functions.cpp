#include "spotweld/cpu/llvm/functions.h"

#include <array>
#include <numeric>

#include "spotweld/cpu/llvm/emulation.h"
#include "spotweld/cpu/llvm/random.h"

namespace spotweld::cpu {
namespace {

Type half_type(Builder& b) { return LLVMHalfTypeInContext(LLVMGetModuleContext(b.module())); }

Reg is_nan(Builder& b, Reg x) { return LLVMBuildFCmp(b, LLVMRealUNO, x, x, ""); }

Reg round_to_bfloat(Builder& b, Reg x) {
  Reg bits = b.bitcast(x, b.integer(32));
  // Just under a half, or a whole half if a tie must go up to be even.
  Reg half =
      b.machine().has_masks
          ? b.select(LLVMBuildIsNull(b, b.bit_and(bits, b.int_like(bits, 0x10000)), ""),
                     b.int_like(bits, 0x7fff), b.int_like(bits, 0x8000))
          : b.add(b.bit_and(LLVMBuildLShr(b, bits, b.int_like(bits, 16), ""), b.int_like(bits, 1)),
                  b.int_like(bits, 0x7fff));
  Reg rounded = b.add(bits, half);
  rounded = b.select(is_nan(b, x), b.int_like(bits, 0x7fc00000), rounded);
  return LLVMBuildBitCast(b, b.bit_and(rounded, b.int_like(bits, -0x10000)), LLVMTypeOf(x), "");
}

Reg emit_cast(Builder& b, DType from, DType to, Reg x) {
  Type type = Builder::shaped(b.register_type(to), x);
  if (to == DType::Bool) {
    Reg zero = LLVMConstNull(LLVMTypeOf(x));
    return is_float(from) ? LLVMBuildFCmp(b, LLVMRealUNE, x, zero, "")
                          : b.compare(LLVMIntNE, x, zero);
  }
  if (is_integer(to)) {
    if (is_float(from)) {
      // Through the type that eager converts through. Freezing pins down what an overflow gives.
      // An f32 beyond the i32s is a multiple of 256, and so is what x86 turns it into.
      const bool is_exact = from != DType::F64 && b.machine().is_x86;
      const bool is_wide = to == DType::I64 || (to == DType::U8 && !is_exact);
      Type whole = Builder::shaped(b.integer(is_wide ? 64 : 32), x);
      x = LLVMBuildFreeze(b, LLVMBuildFPToSI(b, x, whole, ""), "");
    }
    return b.resize(x, b.register_type(to), !is_unsigned(from));
  }
  if (is_float(from)) {
    x = LLVMBuildFPCast(b, x, type, "");
  } else {
    x = is_unsigned(from) ? LLVMBuildUIToFP(b, x, type, "") : LLVMBuildSIToFP(b, x, type, "");
  }
  if (to == DType::BF16) return round_to_bfloat(b, x);
  return to == DType::F16 ? from_memory(b, to, to_memory(b, to, x)) : x;
}

Reg emit_scale(Builder& b, DType dtype, Reg x, Reg exponent) {
  const int lanes = Builder::lanes_of(x);
  const bool is_single = dtype == DType::F32;
  if (b.machine().has_avx512 && lanes * byte_size(dtype) == 64) {
    constexpr uint64_t kCurrentRounding = 4;
    return b.intrinsic(
        is_single ? "llvm.x86.avx512.mask.scalef.ps.512" : "llvm.x86.avx512.mask.scalef.pd.512", {},
        {x, exponent, x, LLVMConstAllOnes(b.integer(lanes)),
         LLVMConstInt(b.integer(32), kCurrentRounding, 0)});
  }
  // Two factors, since one power of two cannot span the range.
  Reg whole = b.resize(emit_cast(b, dtype, DType::I32, exponent), b.integer(8 * byte_size(dtype)));
  Reg half = LLVMBuildAShr(b, whole, b.int_like(whole, 1), "");
  for (Reg part : {half, b.sub(whole, half)}) {
    Reg biased = b.add(part, b.int_like(part, is_single ? 127 : 1023));
    Reg bits = LLVMBuildShl(b, biased, b.int_like(part, is_single ? 23 : 52), "");
    x = LLVMBuildFMul(b, x, b.bitcast(bits, b.register_type(dtype)), "");
  }
  return x;
}

Reg on_floats(Builder& b, Fn fn, DType dtype, std::span<const Reg> operands) {
  Reg x = operands.front();
  Reg y = operands.back();
  const auto test = [&](LLVMRealPredicate predicate) {
    return LLVMBuildFCmp(b, predicate, x, y, "");
  };
  const auto builtin = [&](std::string_view name) {
    return b.intrinsic(name, {LLVMTypeOf(x)}, {operands.begin(), operands.end()});
  };
  const auto rounding = [&](std::string_view name) {
    return b.machine().lacks("sse4.1") ? emulate_rounding(b, fn, dtype, x) : builtin(name);
  };
  switch (fn) {
    case Fn::Neg: return LLVMBuildFNeg(b, x, "");
    case Fn::Abs: return builtin("llvm.fabs");
    case Fn::Add: return LLVMBuildFAdd(b, x, y, "");
    case Fn::Sub: return LLVMBuildFSub(b, x, y, "");
    case Fn::Mul: return LLVMBuildFMul(b, x, y, "");
    case Fn::Div: return LLVMBuildFDiv(b, x, y, "");
    case Fn::Min: return b.select(is_nan(b, y), y, on_floats(b, Fn::FastMin, dtype, operands));
    case Fn::Max: return b.select(is_nan(b, y), y, on_floats(b, Fn::FastMax, dtype, operands));
    case Fn::FastMin: return b.select(LLVMBuildFCmp(b, LLVMRealOLT, y, x, ""), y, x);
    case Fn::FastMax: return b.select(LLVMBuildFCmp(b, LLVMRealOGT, y, x, ""), y, x);
    case Fn::Eq: return test(LLVMRealOEQ);
    case Fn::Ne: return test(LLVMRealUNE);
    case Fn::Lt: return test(LLVMRealOLT);
    case Fn::Le: return test(LLVMRealOLE);
    case Fn::Fma:
      return b.machine().has_fma ? builtin("llvm.fma") : emulate_fma(b, dtype, x, operands[1], y);
    case Fn::Floor: return rounding("llvm.floor");
    case Fn::Ceil: return rounding("llvm.ceil");
    case Fn::Trunc: return rounding("llvm.trunc");
    case Fn::Round: return rounding("llvm.rint");
    case Fn::Sqrt: return builtin("llvm.sqrt");
    case Fn::CopySign: return builtin("llvm.copysign");
    case Fn::Scale: return emit_scale(b, dtype, x, y);
    default: fail(ErrorKind::Internal, "{} was not expanded", info(fn).name);
  }
}

Reg emit_shift(Builder& b, Fn fn, DType dtype, Reg x, Reg count) {
  Reg highest = b.int_like(x, 8 * byte_size(dtype) - 1);
  Reg fits = b.compare(LLVMIntULE, count, highest);
  count = b.select(fits, count, highest);
  if (fn == Fn::Shr && !is_unsigned(dtype)) return LLVMBuildAShr(b, x, count, "");
  return b.select(fits, LLVMBuildBinOp(b, fn == Fn::Shl ? LLVMShl : LLVMLShr, x, count, ""),
                  b.int_like(x, 0));
}

Reg on_integers(Builder& b, Fn fn, DType dtype, std::span<const Reg> operands) {
  Reg x = operands.front();
  Reg y = operands.back();
  const LLVMIntPredicate less = is_unsigned(dtype) ? LLVMIntULT : LLVMIntSLT;
  switch (fn) {
    case Fn::Neg: return LLVMBuildNeg(b, x, "");
    case Fn::Abs: return b.select(b.compare(less, x, b.int_like(x, 0)), LLVMBuildNeg(b, x, ""), x);
    case Fn::Add: return b.add(x, y);
    case Fn::Sub: return b.sub(x, y);
    case Fn::Mul: return b.mul(x, y);
    case Fn::Min:
    case Fn::FastMin: return b.select(b.compare(less, y, x), y, x);
    case Fn::Max:
    case Fn::FastMax: return b.select(b.compare(less, x, y), y, x);
    case Fn::Not: return LLVMBuildNot(b, x, "");
    case Fn::And: return b.bit_and(x, y);
    case Fn::Or: return LLVMBuildOr(b, x, y, "");
    case Fn::Xor: return LLVMBuildXor(b, x, y, "");
    case Fn::Shl:
    case Fn::Shr: return emit_shift(b, fn, dtype, x, y);
    case Fn::Random: return emit_random_words(b, x, y);
    case Fn::Eq: return b.compare(LLVMIntEQ, x, y);
    case Fn::Ne: return b.compare(LLVMIntNE, x, y);
    case Fn::Lt: return b.compare(less, x, y);
    case Fn::Le: return b.compare(is_unsigned(dtype) ? LLVMIntULE : LLVMIntSLE, x, y);
    default: fail(ErrorKind::Internal, "{} was not expanded", info(fn).name);
  }
}

}  // namespace

Reg emit_function(Builder& b, Fn fn, DType from, DType to, std::span<const Reg> operands) {
  if (fn == Fn::Cast) return emit_cast(b, from, to, operands[0]);
  if (fn == Fn::Bitcast)
    return from_memory(b, to, b.bitcast(to_memory(b, from, operands[0]), b.memory_type(to)));
  if (fn == Fn::Select) return b.select(operands[0], operands[1], operands[2]);
  return is_float(from) ? on_floats(b, fn, from, operands) : on_integers(b, fn, from, operands);
}

Reg emit_pick(Builder& b, Reg position, std::span<Reg> table) {
  constexpr int kLanes = 16;
  const int lanes = Builder::lanes_of(position);
  Reg picked = b.intrinsic(
      "llvm.x86.avx512.vpermi2var.ps.512", {},
      {LLVMConstVector(table.data(), kLanes), b.with_lanes(b.splat(position, kLanes), kLanes),
       LLVMConstVector(table.data() + kLanes, kLanes)});
  return lanes == 0 ? LLVMBuildExtractElement(b, picked, b.i64(0), "")
                    : b.with_lanes(picked, lanes);
}

Reg fold_lanes(Builder& b, Fn combine, DType dtype, Reg vector) {
  for (int lanes = Builder::lanes_of(vector) / 2; lanes > 0; lanes /= 2) {
    const auto half = [&](int first) {
      if (lanes == 1) return LLVMBuildExtractElement(b, vector, b.i64(first), "");
      std::vector<int> picks(static_cast<size_t>(lanes));
      std::iota(picks.begin(), picks.end(), first);
      return b.shuffle(vector, vector, picks);
    };
    vector = emit_function(b, combine, dtype, dtype, std::array{half(0), half(lanes)});
  }
  return vector;
}

Reg from_memory(Builder& b, DType dtype, Reg stored) {
  Type single = b.register_type(DType::F32);
  switch (dtype) {
    case DType::Bool: return b.compare(LLVMIntNE, stored, b.int_like(stored, 0));
    case DType::F16:
      if (b.machine().lacks("f16c")) return emulate_widening(b, stored);
      return LLVMBuildFPExt(b, b.bitcast(stored, half_type(b)), Builder::shaped(single, stored),
                            "");
    case DType::BF16: {
      Reg wide = b.resize(stored, b.integer(32), false);
      return b.bitcast(LLVMBuildShl(b, wide, b.int_like(wide, 16), ""), single);
    }
    default: return stored;
  }
}

Reg to_memory(Builder& b, DType dtype, Reg value) {
  Type stored = b.memory_type(dtype);
  switch (dtype) {
    case DType::Bool: return b.resize(value, stored, false);
    case DType::F16:
      if (b.machine().lacks("f16c")) return emulate_narrowing(b, value);
      return b.bitcast(LLVMBuildFPTrunc(b, value, Builder::shaped(half_type(b), value), ""),
                       stored);
    case DType::BF16: {
      Reg bits = b.bitcast(value, b.integer(32));
      return b.resize(LLVMBuildLShr(b, bits, b.int_like(bits, 16), ""), stored);
    }
    default: return value;
  }
}

Reg unpack_bfloats(Builder& b, Reg pairs, bool odd) {
  Reg bits = odd ? b.bit_and(pairs, b.int_like(pairs, -0x10000))
                 : LLVMBuildShl(b, pairs, b.int_like(pairs, 16), "");
  return b.bitcast(bits, b.register_type(DType::F32));
}

Reg pack_bfloats(Builder& b, Reg even, Reg odd) {
  Reg low = b.bitcast(even, b.integer(32));
  return LLVMBuildOr(b, LLVMBuildLShr(b, low, b.int_like(low, 16), ""),
                     b.bitcast(odd, b.integer(32)), "");
}

}  // namespace spotweld::cpu
