#include "spotweld/cpu/llvm/expressions.h"

#include <algorithm>
#include <utility>

#include "spotweld/cpu/llvm/functions.h"
#include "spotweld/cpu/llvm/rare_paths.h"
#include "spotweld/cpu/memory_hints.h"
#include "spotweld/kernel/analysis.h"

namespace spotweld::cpu {

Expressions::Expressions(Builder& b, const Kernel& kernel, const Schedule& schedule,
                         const Frame& frame)
    : b_(b), kernel_(kernel), schedule_(schedule), frame_(frame), values_(kernel.size()) {
  const auto parameter = [&](int number, DType dtype) {
    Reg slot = b.offset(b.integer(64), frame.parameters, b.i64(number));
    return from_memory(b, dtype, b.load(b.memory_type(dtype), slot));
  };
  const auto need_buffer = [&](BufferId id) {
    while (buffers_.count() <= id) {
      buffers_.add(
          b.load(b.pointer(), b.offset(b.pointer(), frame.buffers, b.i64(buffers_.count()))));
    }
  };
  for (AxisId axis = 0; axis < kernel.axis_count(); ++axis)
    extents_.add(parameter(axis, DType::I64));
  for (const ExprId id : live_exprs(kernel)) {
    const ExprNode& node = kernel[id];
    if (node.kind == ExprKind::Constant) define(id, {b.constant(node.value)});
    if (node.kind == ExprKind::Parameter) define(id, {parameter(node.id, node.dtype)});
    if (node.kind == ExprKind::Load) need_buffer(node.id);
  }
  for (const Effect& effect : kernel.effects) {
    if (effect.kind != Effect::Kind::Check) need_buffer(effect.id);
  }
}

void Expressions::inside(AxisId axis, Reg position, const VectorStep& step,
                         const std::function<void()>& body) {
  const VectorStep outer = std::exchange(step_, step);
  forgetting([&] {
    define(kernel_.axis(axis).variable, {position});
    body();
  });
  step_ = outer;
}

void Expressions::forgetting(const std::function<void()>& body) {
  const size_t mark = shadowed_.size();
  body();
  for (; shadowed_.size() > mark; shadowed_.pop_back()) {
    values_[shadowed_.back().first] = std::move(shadowed_.back().second);
  }
}

void Expressions::define(ExprId id, std::vector<Reg> copies) {
  shadowed_.emplace_back(id, std::exchange(values_[id], {std::move(copies), b_.block()}));
}

Reg Expressions::address(BufferId buffer, DType dtype, const Index& index) {
  return b_.offset(b_.memory_type(dtype), buffers_[buffer], parts_of(index).uniform);
}

Reg Expressions::end_of(AxisId axis) {
  const ExprId limit = kernel_.axis(axis).limit;
  return limit == kNoExpr ? extents_[axis] : scalar(limit);
}

Reg Expressions::vector(ExprId id, int copy) {
  Known& known = values_[id];
  if (varies(id)) {
    if (kernel_[id].kind != ExprKind::Axis) return known.copies[static_cast<size_t>(copy)];
    return index_value({known.copies[0], 1, {}}, b_.integer(64), copy, true);
  }
  if (known.splat != nullptr) return known.splat;
  // A mask comes sooner from comparing broadcasts than from broadcasting a flag.
  const ExprNode& node = kernel_[id];
  std::vector<Reg> operands;
  if (node.kind == ExprKind::Apply && node.depth > 0 &&
      (is_comparison(node.fn) || node.fn == Fn::Bitcast)) {
    for (const ExprId operand : node.operands) operands.push_back(vector(operand, copy));
  }
  known.splat = b_.at_end_of(known.block, [&] {
    return operands.empty()
               ? b_.splat(known.copies[0], schedule_.lanes)
               : emit_function(b_, node.fn, kernel_[node.operands[0]].dtype, node.dtype, operands);
  });
  return known.splat;
}

Expressions::Parts Expressions::parts_of(const Index& index) {
  // Outer loops' terms first, so that their sum can leave the inner loops.
  std::vector<Index::Term> terms = index.terms();
  std::ranges::stable_sort(terms, {}, [&](const Index::Term& term) {
    const auto is_read = [&](AxisId axis) { return has_axis(kernel_[term.atom].axes, axis); };
    return schedule_.order.rend() -
           std::find_if(schedule_.order.rbegin(), schedule_.order.rend(), is_read);
  });
  Parts parts{b_.i64(index.offset()), 0, {}};
  for (const Index::Term& term : terms) {
    if (varies(term.atom) && kernel_[term.atom].kind != ExprKind::Axis) {
      parts.irregular.push_back(term);
      continue;
    }
    if (varies(term.atom)) parts.stride = term.coefficient;
    Reg value = b_.resize(scalar(term.atom), b_.integer(64));
    if (term.coefficient != 1) value = b_.mul(value, b_.i64(term.coefficient));
    parts.uniform = LLVMIsNull(parts.uniform) != 0 ? value : b_.add(parts.uniform, value);
  }
  return parts;
}

Reg Expressions::irregular_part(const Parts& parts, Type element, int copy) {
  Reg sum = nullptr;
  for (const Index::Term& term : parts.irregular) {
    Reg value = b_.resize(vector(term.atom, copy), element);
    value = b_.mul(value, b_.int_like(value, term.coefficient));
    sum = sum == nullptr ? value : b_.add(sum, value);
  }
  return sum;
}

Reg Expressions::index_value(const Parts& parts, Type element, int copy, bool as_vector) {
  Reg value = b_.resize(parts.uniform, element);
  if (!as_vector) return value;
  const int lanes = schedule_.lanes;
  value = b_.add(b_.splat(value, lanes),
                 Builder::ramp(element, lanes, parts.stride * copy * lanes, parts.stride));
  return parts.irregular.empty() ? value : b_.add(value, irregular_part(parts, element, copy));
}

VectorAddress Expressions::address_of(Reg base, DType dtype, const Parts& parts, int copy) {
  Type element = b_.memory_type(dtype);
  Reg first = b_.offset(element, base, parts.uniform);
  if (copy > 0) first = b_.offset(element, first, b_.i64(parts.stride * copy * schedule_.lanes));
  const bool is_narrow = parts.stride == 0 && parts.irregular.size() == 1 &&
                         kernel_[parts.irregular[0].atom].dtype == DType::I32;
  return {element, schedule_.lanes, first, parts.stride,
          irregular_part(parts, b_.integer(is_narrow ? 32 : 64), copy)};
}

Expressions::Parts Expressions::local_parts(const ExprNode& stage) {
  Parts parts = parts_of(stage.index);
  if (step_.axis < 0 || !has_axis(stage.axes & ~stage.bound, step_.axis)) return parts;
  return {b_.mul(parts.uniform, b_.i64(schedule_.width())), 1, {}};
}

/// Joins the conditions that all lanes share to `flag`, and the others to `mask`.
void Expressions::add_conditions(ExprId id, int copy, Reg& mask, Reg& flag) {
  const ExprNode& node = kernel_[id];
  const auto join = [&](Reg& all, Reg next) {
    all = all == nullptr ? next : b_.bit_and(all, next);
  };
  if (!varies(id)) return join(flag, scalar(id));
  if (node.kind != ExprKind::Apply || node.fn != Fn::And) return join(mask, vector(id, copy));
  for (const ExprId operand : node.operands) add_conditions(operand, copy, mask, flag);
}

Reg Expressions::load(ExprId id, Reg base, const Parts& parts, int copy) {
  const ExprNode& node = kernel_[id];
  const bool is_local = node.kind == ExprKind::Stage;
  const bool has_mask = !is_local && !node.operands.empty();
  Type element = b_.memory_type(node.dtype);
  if (varies(id)) {
    VectorAddress address = address_of(base, node.dtype, parts, copy);
    const int run = std::max(static_cast<int>(node.value.as_int()), 1);
    // Processors without masks gather no faster than they load lane by lane.
    if (run > 1 || (address.offsets != nullptr && !has_mask && !b_.machine().has_masks))
      return (runs_[{id, copy}] = load_runs(b_, address, run, step_.mask))[0];
    Reg mask = is_local ? nullptr : step_.mask;
    Reg is_wanted = nullptr;
    if (has_mask) add_conditions(node.operands[0], copy, mask, is_wanted);
    if (is_wanted == nullptr) return load_vector(b_, address, mask);
    if (b_.machine().has_masks) {
      // A load from an unmapped page takes hundreds of cycles, even with every lane off.
      address.first = b_.select(is_wanted, address.first, frame_.parameters);
      mask = vector(node.operands[0], copy);
      return load_vector(b_, address, step_.mask == nullptr ? mask : b_.bit_and(step_.mask, mask));
    }
    // Where masks are slow, a branch is better.
    Reg value = LLVMConstNull(LLVMVectorType(element, static_cast<unsigned>(address.lanes)));
    b_.branch(
        LLVMBuildNot(b_, is_wanted, ""), {&value}, [] {},
        [&] { value = load_vector(b_, address, mask); });
    return value;
  }
  if (!has_mask) return b_.load(element, b_.offset(element, base, parts.uniform));
  // The parameters can always be read, and stand in for an address that cannot.
  Reg wanted = scalar(node.operands[0]);
  Reg value = b_.load(
      element, b_.select(wanted, b_.offset(element, base, parts.uniform), frame_.parameters));
  return b_.select(wanted, value, LLVMConstNull(element));
}

void Expressions::compute(ExprId id) {
  const ExprNode& node = kernel_[id];
  const bool as_vector = varies(id);
  const Parts parts = node.kind == ExprKind::Stage ? local_parts(node) : parts_of(node.index);
  const auto emit = [&](int copy) -> Reg {
    if (node.kind == ExprKind::Load && as_vector && pairs_bfloats()) {
      Reg pairs = b_.load(LLVMVectorType(b_.integer(32), static_cast<unsigned>(schedule_.lanes)),
                          address_of(buffers_[node.id], node.dtype, parts, copy - copy % 2).first);
      return unpack_bfloats(b_, pairs, copy % 2 == 1);
    }
    if (node.kind == ExprKind::Load || node.kind == ExprKind::Stage) {
      Reg base = node.kind == ExprKind::Load ? buffers_[node.id] : frame_.local;
      return from_memory(b_, node.dtype, load(id, base, parts, copy));
    }
    if (node.kind == ExprKind::Neighbour) {
      return from_memory(b_, node.dtype,
                         runs_.at({node.operands[0], copy})[static_cast<size_t>(node.id)]);
    }
    if (node.kind == ExprKind::Affine) return index_value(parts, b_.integer(64), copy, as_vector);
    if (node.kind == ExprKind::Pick) {
      std::vector<Reg> table;
      for (const ExprId entry : std::span(node.operands).subspan(1)) table.push_back(scalar(entry));
      const ExprId position = node.operands[0];
      return emit_pick(b_, as_vector ? vector(position, copy) : scalar(position), table);
    }
    std::vector<Reg> operands;
    operands.reserve(node.operands.size());
    for (const ExprId operand : node.operands)
      operands.push_back(as_vector ? vector(operand, copy) : scalar(operand));
    const DType from = kernel_[node.operands.back()].dtype;
    if (node.kind == ExprKind::InRange) {
      return b_.compare(LLVMIntULT, index_value(parts, b_.register_type(from), copy, as_vector),
                        operands[0]);
    }
    if (node.kind == ExprKind::Apply) return emit_function(b_, node.fn, from, node.dtype, operands);
    if (as_vector && step_.mask != nullptr) operands[0] = b_.bit_and(operands[0], step_.mask);
    return emit_rare_path(b_, node.fn, node.dtype, operands);
  };
  std::vector<Reg> copies(static_cast<size_t>(as_vector ? step_.copies : 1));
  for (size_t copy = 0; copy < copies.size(); ++copy) copies[copy] = emit(static_cast<int>(copy));
  define(id, std::move(copies));
}

void Expressions::save(ExprId stage) {
  const ExprNode& node = kernel_[stage];
  const Parts parts = local_parts(node);
  for (int copy = 0; copy < (varies(stage) ? step_.copies : 1); ++copy) {
    Reg value = varies(stage) ? vector(node.operands[0], copy) : scalar(node.operands[0]);
    b_.store(to_memory(b_, node.dtype, value),
             address_of(frame_.local, node.dtype, parts, copy).first);
  }
}

/// A symbolic index holds an axis either by itself or times a parameter.
Reg Expressions::step_of(const Index& index, AxisId axis) {
  for (const Index::Term& term : index.terms()) {
    const ExprNode& atom = kernel_[term.atom];
    if (atom.kind == ExprKind::Axis && atom.id == axis) return b_.i64(term.coefficient);
    if (atom.kind == ExprKind::Apply && atom.operands.back() == kernel_.axis(axis).variable)
      return scalar(atom.operands[0]);
  }
  fail(ErrorKind::Internal, "a tile does not move along one of its axes");
}

void Expressions::fill_tile(ExprId stage) {
  const ExprNode& tile = kernel_[stage];
  const ExprNode& source = kernel_[tile.operands[0]];
  const AxisId along = std::countr_zero(tile.bound & schedule_.vector_axes);
  const AxisId across = std::countr_zero(tile.bound & ~schedule_.vector_axes);
  const int lanes = schedule_.lanes;
  Type element = b_.memory_type(tile.dtype);
  const auto corner = [&](Reg base, const Index& index) {
    const Index outer = index.substitute([&](ExprId atom) {
      return (kernel_[atom].axes & tile.bound) == 0 ? Index::of(atom) : Index();
    });
    return b_.offset(element, base, parts_of(outer).uniform);
  };
  Reg from = corner(buffers_[source.id], source.index);
  Reg to = corner(frame_.local, tile.index);
  Reg next_square = b_.mul(step_of(source.index, along), b_.i64(lanes));
  Reg nearest = b_.i64(kPrefetchBytes / byte_size(tile.dtype));
  next_square = b_.select(b_.less(next_square, nearest), nearest, next_square);
  Reg last_line = b_.sub(end_of(along), b_.i64(1));

  b_.loop(b_.i64(0), end_of(along), lanes, {}, [&](Reg first_line) {
    // Past the tile's edge the last line is read again, and the columns are masked.
    std::vector<Reg> lines;
    for (int i = 0; i < lanes; ++i) {
      Reg line = b_.min(b_.add(first_line, b_.i64(i)), last_line);
      lines.push_back(b_.offset(element, from, b_.mul(line, step_of(source.index, along))));
    }
    b_.loop(b_.i64(0), end_of(across), lanes, {}, [&](Reg column) {
      Reg mask = b_.first_lanes(b_.sub(end_of(across), column), lanes);
      std::vector<Reg> square;
      square.reserve(lines.size());
      for (Reg line : lines) {
        Reg at = b_.offset(element, line, column);
        square.push_back(load_vector(b_, {element, lanes, at}, mask));
        b_.prefetch(b_.offset(element, at, next_square));
      }
      transpose_square(b_, square);
      Reg at =
          b_.offset(element, to, b_.add(b_.mul(column, step_of(tile.index, across)), first_line));
      for (Reg row : square) {
        b_.store(row, at);
        at = b_.offset(element, at, step_of(tile.index, across));
      }
    });
  });
}

}  // namespace spotweld::cpu
