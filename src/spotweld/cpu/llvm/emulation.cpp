#include "spotweld/cpu/llvm/emulation.h"

#include <limits>

namespace spotweld::cpu {
namespace {

/// A float or a vector of them, with ordinary operators.
struct Real {
  Builder& b;
  Reg reg;

  Real operator+(const Real& other) const { return {b, LLVMBuildFAdd(b, reg, other.reg, "")}; }
  Real operator-(const Real& other) const { return {b, LLVMBuildFSub(b, reg, other.reg, "")}; }
  Real operator*(const Real& other) const { return {b, LLVMBuildFMul(b, reg, other.reg, "")}; }
  Reg below(const Real& other) const { return LLVMBuildFCmp(b, LLVMRealOLT, reg, other.reg, ""); }
  Real abs() const { return {b, b.intrinsic("llvm.fabs", {LLVMTypeOf(reg)}, {reg})}; }
  Real with_sign_of(const Real& other) const {
    return {b, b.intrinsic("llvm.copysign", {LLVMTypeOf(reg)}, {reg, other.reg})};
  }
  Real unless(Reg condition, const Real& other) const {
    return {b, b.select(condition, other.reg, reg)};
  }
  Real like(double value) const {
    const int lanes = Builder::lanes_of(reg);
    Type element = lanes == 0 ? LLVMTypeOf(reg) : LLVMGetElementType(LLVMTypeOf(reg));
    return {b, b.splat(LLVMConstReal(element, value), lanes)};
  }
};

/// The leading 26 bits of a double, by Veltkamp's splitting.
Real upper_half(const Real& x) {
  const Real scaled = x * x.like(0x1p27 + 1);
  return scaled - (scaled - x);
}

}  // namespace

Reg emulate_fma(Builder& b, DType dtype, Reg x, Reg y, Reg z) {
  if (dtype != DType::F64) {
    const auto wide = [&](Reg value) {
      return Real{b, LLVMBuildFPExt(b, value, Builder::shaped(b.memory_type(DType::F64), x), "")};
    };
    return LLVMBuildFPTrunc(b, (wide(x) * wide(y) + wide(z)).reg, LLVMTypeOf(x), "");
  }
  // Dekker's product and Knuth's sum each give their own rounding error exactly.
  const Real u{b, x};
  const Real v{b, y};
  const Real w{b, z};
  const Real u_high = upper_half(u);
  const Real v_high = upper_half(v);
  const Real u_low = u - u_high;
  const Real v_low = v - v_high;
  const Real product = u * v;
  const Real lost = u_high * v_high - product + u_high * v_low + u_low * v_high + u_low * v_low;
  const Real sum = product + w;
  const Real part = sum - product;
  const Real error = (product - (sum - part)) + (w - part) + lost;
  // An overflow spoils the error, and adding a zero could change the sign of another.
  Reg counts = b.bit_and(u.like(0).below(error.abs()),
                         error.abs().below(u.like(std::numeric_limits<double>::infinity())));
  return sum.unless(counts, sum + error).reg;
}

Reg emulate_rounding(Builder& b, Fn fn, DType dtype, Reg value) {
  const Real x{b, value};
  const Real first_whole = x.like(dtype == DType::F64 ? 0x1p52 : 0x1p23);
  const Real size = x.abs().unless(x.abs().below(first_whole), x.abs() + first_whole - first_whole);
  const Real nearest = size.with_sign_of(x);
  const Real one = x.like(1);
  switch (fn) {
    case Fn::Floor: return nearest.unless(x.below(nearest), nearest - one).reg;
    case Fn::Ceil: return nearest.unless(nearest.below(x), nearest + one).with_sign_of(x).reg;
    case Fn::Trunc: return size.unless(x.abs().below(size), size - one).with_sign_of(x).reg;
    default: return nearest.reg;
  }
}

Reg emulate_widening(Builder& b, Reg half) {
  Type single = b.register_type(DType::F32);
  Reg bits = b.resize(half, b.integer(32), false);
  const auto number = [&](int64_t value) { return b.int_like(bits, value); };
  Reg size = b.bit_and(bits, number(0x7fff));
  Reg rebias = b.select(b.less(size, number(0x7c00)), number(112 << 23), number(224 << 23));
  const Real normal{b, b.bitcast(b.add(LLVMBuildShl(b, size, number(13), ""), rebias), single)};
  const Real steps{b, LLVMBuildSIToFP(b, size, Builder::shaped(single, bits), "")};
  const Real sign{b, b.bitcast(LLVMBuildShl(b, bits, number(16), ""), single)};
  return normal.unless(b.less(size, number(0x400)), steps * steps.like(0x1p-24))
      .with_sign_of(sign)
      .reg;
}

Reg emulate_narrowing(Builder& b, Reg single) {
  const Real size = Real{b, single}.abs();
  Reg bits = b.bitcast(size.reg, b.integer(32));
  const auto number = [&](int64_t value) { return b.int_like(bits, value); };
  const auto shifted = [&](Reg x, int count) { return LLVMBuildLShr(b, x, number(count), ""); };
  Reg tie = b.bit_and(shifted(bits, 13), number(1));
  Reg normal = shifted(b.add(b.add(bits, number(0xfff - (112 << 23))), tie), 13);
  // The floats from 0.5 on are as far apart as subnormal halves are.
  Reg subnormal = b.sub(b.bitcast((size + size.like(0.5)).reg, b.integer(32)), number(126 << 23));
  Reg half = b.select(size.below(size.like(0x1p-14)), subnormal, b.min(normal, number(0x7c00)));
  half = b.select(b.less(number(0x7f800000), bits), number(0x7e00), half);
  Reg sign = b.bit_and(shifted(b.bitcast(single, b.integer(32)), 16), number(0x8000));
  return b.resize(LLVMBuildOr(b, half, sign, ""), b.integer(16));
}

}  // namespace spotweld::cpu
