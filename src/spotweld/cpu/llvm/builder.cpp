#include "spotweld/cpu/llvm/builder.h"

#include <array>

namespace spotweld::cpu {
namespace {

template <typename T>
unsigned count_of(const T& list) {
  return static_cast<unsigned>(list.size());
}

}  // namespace

Builder::Builder(const Machine& machine, const std::string& name, std::string_view signature)
    : Builder(machine) {
  begin_function(name, signature);
}

Builder::Builder(const Machine& machine)
    : machine_(machine),
      context_(LLVMContextCreate(), LLVMContextDispose),
      module_(LLVMModuleCreateWithNameInContext("spotweld", context_.get()), LLVMDisposeModule),
      builder_(LLVMCreateBuilderInContext(context_.get()), LLVMDisposeBuilder) {}

Reg Builder::begin_function(const std::string& name, std::string_view signature, Type result) {
  std::vector<Type> parameters;
  for (const char kind : signature)
    parameters.push_back(kind == 'p' ? pointer() : integer(kind == 'w' ? 32 : 64));
  Type type = LLVMFunctionType(result ? result : LLVMVoidTypeInContext(context_.get()),
                               parameters.data(), count_of(parameters), 0);
  function_ = LLVMAddFunction(module(), name.c_str(), type);

  const auto whole = static_cast<LLVMAttributeIndex>(LLVMAttributeFunctionIndex);
  const std::string_view never_throws = "nounwind";
  const unsigned kind = LLVMGetEnumAttributeKindForName(never_throws.data(), never_throws.size());
  LLVMAddAttributeAtIndex(function_, whole, LLVMCreateEnumAttribute(context_.get(), kind, 0));
  // Some processors' tuning would otherwise halve every vector.
  const std::string bits = std::to_string(8 * machine_.vector_bytes);
  LLVMAddTargetDependentFunctionAttr(function_, "prefer-vector-width", bits.c_str());
  LLVMAddTargetDependentFunctionAttr(function_, "min-legal-vector-width", bits.c_str());
  LLVMPositionBuilderAtEnd(*this, new_block());
  return function_;
}

Type Builder::integer(int bits) const {
  return LLVMIntTypeInContext(context_.get(), static_cast<unsigned>(bits));
}

Type Builder::pointer() const { return LLVMPointerTypeInContext(context_.get(), 0); }

Type Builder::register_type(DType dtype) const {
  if (dtype == DType::Bool) return integer(1);
  return memory_type(is_half(dtype) ? DType::F32 : dtype);
}

Type Builder::memory_type(DType dtype) const {
  if (dtype == DType::F32) return LLVMFloatTypeInContext(context_.get());
  return dtype == DType::F64 ? LLVMDoubleTypeInContext(context_.get())
                             : integer(8 * byte_size(dtype));
}

int Builder::lanes_of(Reg value) {
  Type type = LLVMTypeOf(value);
  return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? static_cast<int>(LLVMGetVectorSize(type))
                                                     : 0;
}

Type Builder::shaped(Type element, Reg like) {
  const int lanes = lanes_of(like);
  return lanes == 0 ? element : LLVMVectorType(element, static_cast<unsigned>(lanes));
}

Reg Builder::i64(int64_t value) const { return constant(value); }

Reg Builder::constant(Scalar value) const {
  Type type = register_type(value.dtype());
  if (is_float(value.dtype())) return LLVMConstReal(type, value.as_double());
  return LLVMConstInt(type, static_cast<uint64_t>(value.as_int()),
                      is_unsigned(value.dtype()) ? 0 : 1);
}

Reg Builder::int_like(Reg like, int64_t value) {
  const int lanes = lanes_of(like);
  Type element = lanes == 0 ? LLVMTypeOf(like) : LLVMGetElementType(LLVMTypeOf(like));
  return splat(resize(i64(value), element), lanes);
}

Reg Builder::ramp(Type element, int lanes, int64_t first, int64_t step) {
  std::vector<Reg> values;
  values.reserve(static_cast<size_t>(lanes));
  for (int lane = 0; lane < lanes; ++lane) {
    values.push_back(LLVMConstInt(element, static_cast<uint64_t>(first + lane * step), 1));
  }
  return LLVMConstVector(values.data(), count_of(values));
}

Reg Builder::resize(Reg value, Type element, bool is_signed) {
  return LLVMBuildIntCast2(*this, value, shaped(element, value), is_signed ? 1 : 0, "");
}

Reg Builder::splat(Reg scalar, int lanes) {
  if (lanes == 0 || lanes_of(scalar) != 0) return scalar;
  Reg empty = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(scalar), static_cast<unsigned>(lanes)));
  Reg first = LLVMBuildInsertElement(*this, empty, scalar, i64(0), "");
  return LLVMBuildShuffleVector(*this, first, empty, LLVMConstNull(shaped(integer(32), first)), "");
}

Reg Builder::shuffle(Reg a, Reg b, const std::vector<int>& picks) {
  std::vector<Reg> mask;
  mask.reserve(picks.size());
  for (const int pick : picks) {
    mask.push_back(pick < 0 ? LLVMGetPoison(integer(32))
                            : LLVMConstInt(integer(32), static_cast<uint64_t>(pick), 0));
  }
  return LLVMBuildShuffleVector(*this, a, b, LLVMConstVector(mask.data(), count_of(mask)), "");
}

Reg Builder::with_lanes(Reg vector, int lanes) {
  if (lanes_of(vector) == lanes) return vector;
  std::vector<int> picks(static_cast<size_t>(lanes));
  for (size_t i = 0; i < picks.size(); ++i) picks[i] = static_cast<int>(i) % lanes_of(vector);
  return shuffle(vector, vector, picks);
}

Reg Builder::first_lanes(Reg count, int lanes) {
  return less(ramp(integer(32), lanes, 0, 1), splat(resize(count, integer(32)), lanes));
}

Reg Builder::bits_of(Reg mask) {
  return lanes_of(mask) == 0 ? mask : LLVMBuildBitCast(*this, mask, integer(lanes_of(mask)), "");
}

Reg Builder::any(Reg mask) { return LLVMBuildIsNotNull(*this, bits_of(mask), ""); }

// Tensors need not be aligned even to their elements.
Reg Builder::load(Type type, Reg address) {
  Reg value = LLVMBuildLoad2(*this, type, address, "");
  LLVMSetAlignment(value, 1);
  return value;
}

Reg Builder::store(Reg value, Reg address) {
  Reg instruction = LLVMBuildStore(*this, value, address);
  LLVMSetAlignment(instruction, 1);
  return instruction;
}

void Builder::prefetch(Reg address, bool is_near) {
  const auto i32 = [&](uint64_t value) { return LLVMConstInt(integer(32), value, 0); };
  // For reading, as data.
  intrinsic("llvm.prefetch", {pointer()}, {address, i32(0), i32(is_near ? 3 : 2), i32(1)});
}

Reg Builder::stack_slot(Type type) {
  return at_end_of(LLVMGetEntryBasicBlock(function_),
                   [&] { return LLVMBuildAlloca(*this, type, ""); });
}

Reg Builder::spill(Reg vector) {
  Reg slot = stack_slot(LLVMTypeOf(vector));
  store(vector, slot);
  return slot;
}

Reg Builder::lane_of(Reg spilled, Reg lane) {
  Type element = LLVMGetElementType(LLVMGetAllocatedType(spilled));
  return load(element, offset(element, spilled, lane));
}

Reg Builder::intrinsic(std::string_view name, std::vector<Type> overloads,
                       std::vector<Reg> arguments) {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  ensure(id != 0, "LLVM has each intrinsic that we use");
  Reg function = LLVMGetIntrinsicDeclaration(module(), id, overloads.data(), overloads.size());
  // LLVM 22 turned the alignment of masked accesses, their only i32, into an optional attribute.
  if (LLVMCountParams(function) < arguments.size()) {
    std::erase_if(arguments, [&](Reg argument) { return LLVMTypeOf(argument) == integer(32); });
  }
  // The types of some integer vectors changed too, though not their sizes.
  for (unsigned i = 0; i < arguments.size(); ++i)
    arguments[i] = LLVMBuildBitCast(*this, arguments[i], LLVMTypeOf(LLVMGetParam(function, i)), "");
  return LLVMBuildCall2(*this, LLVMGlobalGetValueType(function), function, arguments.data(),
                        count_of(arguments), "");
}

Reg Builder::call(Reg function, std::vector<Reg> arguments, Type result) {
  std::vector<Type> types;
  for (Reg argument : arguments) types.push_back(LLVMTypeOf(argument));
  Type type = LLVMFunctionType(result ? result : LLVMVoidTypeInContext(context_.get()),
                               types.data(), count_of(types), 0);
  return LLVMBuildCall2(*this, type, function, arguments.data(), count_of(arguments), "");
}

LLVMBasicBlockRef Builder::new_block() {
  return LLVMAppendBasicBlockInContext(context_.get(), function_, "");
}

Reg Builder::phi(Reg value, LLVMBasicBlockRef from) {
  Reg node = LLVMBuildPhi(*this, LLVMTypeOf(value), "");
  LLVMAddIncoming(node, &value, &from, 1);
  return node;
}

Reg Builder::loop(Reg first, int64_t step, const Variables& variables,
                  const std::function<Reg(Reg)>& goes_on, const std::function<void(Reg)>& body) {
  LLVMBasicBlockRef before = block();
  LLVMBasicBlockRef head = new_block();
  LLVMBuildBr(*this, head);
  LLVMPositionBuilderAtEnd(*this, head);
  Reg counter = phi(first, before);
  std::vector<Reg> phis;
  for (Reg* variable : variables) phis.push_back(*variable = phi(*variable, before));
  Reg condition = goes_on(counter);

  LLVMBasicBlockRef inside = new_block();
  LLVMPositionBuilderAtEnd(*this, inside);
  body(counter);
  Reg next = LLVMBuildNSWAdd(*this, counter, i64(step), "");
  LLVMBasicBlockRef last = block();
  LLVMBuildBr(*this, head);
  LLVMAddIncoming(counter, &next, &last, 1);
  for (size_t i = 0; i < phis.size(); ++i) {
    LLVMAddIncoming(phis[i], variables[i], &last, 1);
    *variables[i] = phis[i];
  }

  LLVMBasicBlockRef after = new_block();
  LLVMPositionBuilderAtEnd(*this, head);
  LLVMBuildCondBr(*this, condition, inside, after);
  LLVMPositionBuilderAtEnd(*this, after);
  return counter;
}

Reg Builder::loop(Reg first, Reg end, int64_t step, const Variables& variables,
                  const std::function<void(Reg)>& body) {
  return loop(first, step, variables, [&](Reg counter) { return less(counter, end); }, body);
}

void Builder::repeat(Reg count, const Variables& variables, const std::function<void(Reg)>& body) {
  LLVMBasicBlockRef before = block();
  LLVMBasicBlockRef head = new_block();
  LLVMBuildBr(*this, head);
  LLVMPositionBuilderAtEnd(*this, head);
  Reg counter = phi(i64(0), before);
  std::vector<Reg> phis;
  for (Reg* variable : variables) phis.push_back(*variable = phi(*variable, before));
  body(counter);
  Reg next = LLVMBuildNSWAdd(*this, counter, i64(1), "");
  LLVMBasicBlockRef last = block();
  LLVMBasicBlockRef after = new_block();
  LLVMBuildCondBr(*this, compare(LLVMIntNE, next, count), head, after);
  LLVMAddIncoming(counter, &next, &last, 1);
  for (size_t i = 0; i < phis.size(); ++i) LLVMAddIncoming(phis[i], variables[i], &last, 1);
  LLVMPositionBuilderAtEnd(*this, after);
}

void Builder::branch(Reg is_unlikely, const Variables& variables,
                     const std::function<void()>& unlikely, const std::function<void()>& otherwise,
                     Odds odds) {
  LLVMBasicBlockRef rare = new_block();
  LLVMBasicBlockRef usual = new_block();
  LLVMBasicBlockRef after = new_block();
  const std::string_view tag = "branch_weights";
  std::array weights{
      LLVMMDStringInContext2(context_.get(), tag.data(), tag.size()),
      LLVMValueAsMetadata(LLVMConstInt(integer(32), 1, 0)),
      LLVMValueAsMetadata(LLVMConstInt(integer(32), odds == Odds::Long ? 1000 : 1, 0))};
  LLVMSetMetadata(
      LLVMBuildCondBr(*this, is_unlikely, rare, usual),
      LLVMGetMDKindIDInContext(context_.get(), "prof", 4),
      LLVMMetadataAsValue(context_.get(),
                          LLVMMDNodeInContext2(context_.get(), weights.data(), weights.size())));

  std::vector<Reg> held;
  for (const Reg* variable : variables) held.push_back(*variable);
  const auto run = [&](LLVMBasicBlockRef start, const std::function<void()>& side) {
    LLVMPositionBuilderAtEnd(*this, start);
    if (side) side();
    LLVMBuildBr(*this, after);
    return block();
  };
  LLVMBasicBlockRef rare_end = run(rare, unlikely);
  for (size_t i = 0; i < held.size(); ++i) std::swap(held[i], *variables[i]);
  LLVMBasicBlockRef usual_end = run(usual, otherwise);
  LLVMPositionBuilderAtEnd(*this, after);
  for (size_t i = 0; i < held.size(); ++i) {
    *variables[i] = phi(*variables[i], usual_end);
    LLVMAddIncoming(*variables[i], &held[i], &rare_end, 1);
  }
}

Reg Builder::at_end_of(LLVMBasicBlockRef earlier, const std::function<Reg()>& emit) {
  LLVMBasicBlockRef here = block();
  if (Reg end = LLVMGetBasicBlockTerminator(earlier)) LLVMPositionBuilderBefore(*this, end);
  Reg value = emit();
  LLVMPositionBuilderAtEnd(*this, here);
  return value;
}

}  // namespace spotweld::cpu
