#include "spotweld/cuda/codegen/expressions.h"

#include <algorithm>
#include <map>
#include <utility>

#include "spotweld/cuda/codegen/functions.h"
#include "spotweld/cuda/codegen/lanes.h"
#include "spotweld/ir/philox.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/support/error.h"

namespace spotweld::cuda {
namespace {

std::string name_of_value(ExprId id) { return fmt::format("v{}", id); }

std::string at_first_lane(std::string text) {
  for (size_t at = 0; (at = text.find("[j]", at)) != std::string::npos;) text[++at] = '0';
  return text;
}

}  // namespace

Expressions::Expressions(const Kernel& kernel, const Schedule& schedule,
                         std::span<const Tally> tallies, Writer& out, Arguments& arguments)
    : kernel_(kernel),
      schedule_(schedule),
      tallies_(tallies),
      out_(out),
      arguments_(arguments),
      values_(kernel.size()) {}

Copies Expressions::copies_of(AxisSet axes) const {
  const auto count = [&](AxisId axis, int copies) {
    return axis >= 0 && has_axis(axes, axis) ? copies : 1;
  };
  return {count(points_.batch_axis, points_.batch), count(points_.lanes.axis, points_.lanes.count)};
}

std::string Expressions::is_live(const std::string& live, Copies copies) {
  return live + (copies.lanes > 1 ? " >> j & 1" : " & 1");
}

void Expressions::scope(const std::function<void()>& body) {
  const size_t mark = shadowed_.size();
  Points outer = points_;
  body();
  for (; shadowed_.size() > mark; shadowed_.pop_back())
    values_[shadowed_.back().first] = std::move(shadowed_.back().second);
  points_ = std::move(outer);
}

void Expressions::place(AxisId axis, const std::string& position) {
  define(kernel_.axis(axis).variable, position);
}

void Expressions::define(ExprId id, std::string text) {
  shadowed_.emplace_back(id, std::exchange(values_[id], std::move(text)));
}

std::string Expressions::value(ExprId id) {
  const ExprNode& node = kernel_[id];
  if (node.kind == ExprKind::Constant) return arguments_.number(node.value, "constant", id);
  ensure(is_known(id), "a value is computed before it is used");
  return node.kind == ExprKind::Axis ? "(i64)" + values_[id] : values_[id];
}

std::string Expressions::index_number(int64_t number, std::string_view role, int owner) {
  return arguments_.number(Scalar(number).to(schedule_.is_narrow ? DType::I32 : DType::I64), role,
                           owner);
}

// Granlund and Montgomery's multiplier, less its implied top bit.
std::string Expressions::quotient(const std::string& x, int64_t divisor, std::string_view role,
                                  int owner) {
  const int shift = bits_for(divisor);
  const int64_t magic = (((int64_t{1} << shift) - divisor) << 32) / divisor + 1;
  const auto number = [&](int64_t value, int half) {
    return arguments_.number(Scalar(value).to(DType::I32), role, 2 * owner + half);
  };
  const std::string multiplier = number(magic, 0);
  return fmt::format("divide({}, {}, {})", x, multiplier, number(shift, 1));
}

/// The loop variables are summed as an `Index`. Terms that were computed may need 64 bits.
std::string Expressions::index_text(const Index& index, int owner) {
  std::string regular;
  std::string computed;
  for (const auto [atom, coefficient] : index.terms()) {
    const bool is_axis = kernel_[atom].kind == ExprKind::Axis;
    std::string term = is_axis ? values_[atom] : "(i64)" + value(atom);
    if (coefficient != 1) term += " * " + index_number(coefficient, "stride", atom);
    std::string& sum = is_axis ? regular : computed;
    sum += sum.empty() ? term : " + " + term;
  }
  if (index.offset() != 0)
    regular += (regular.empty() ? "" : " + ") + index_number(index.offset(), "offset", owner);
  if (computed.empty()) return regular.empty() ? "0" : regular;
  return regular.empty() ? computed : regular + " + " + computed;
}

void Expressions::compute(std::vector<ExprId> ids) {
  // Odd for a load, and even for what follows from the loads before it.
  std::map<ExprId, int> turns;
  for (const ExprId id : ids) {
    int turn = 0;
    kernel_[id].for_each_input([&](ExprId input) {
      if (const auto known = turns.find(input); known != turns.end())
        turn = std::max(turn, known->second + known->second % 2);
    });
    turns[id] = turn + (kernel_[id].kind == ExprKind::Load ? 1 : 0);
  }
  std::ranges::stable_sort(ids, {}, [&](ExprId id) {
    const Copies copies = copies_of(kernel_[id].axes);
    return std::tuple(turns[id], copies.steps, copies.lanes);
  });
  int turn = 0;
  for (const ExprId id : ids) {
    if (std::exchange(turn, turns[id]) != turns[id]) out_.flush();
    compute(id);
  }
  // No compiler moves a load above a store that it may alias.
  if (turn % 2 == 1) out_.flush();
}

void Expressions::compute(ExprId id) {
  const ExprNode& node = kernel_[id];
  if (node.kind == ExprKind::Load) return load(id);
  if (draw_together(id)) return;
  std::string text;
  if (node.kind == ExprKind::Affine) {
    text = index_text(node.index, id);
  } else if (node.kind == ExprKind::InRange) {
    const std::string position = index_text(node.index, id);
    text = fmt::format("({0})({1}) < ({0}){2}",
                       kernel_[node.operands[0]].dtype == DType::I32 ? "u32" : "u64", position,
                       value(node.operands[0]));
  } else if (const ExprNode& last = kernel_[node.operands.back()];
             node.fn == Fn::Div && node.dtype == DType::I32 && last.kind == ExprKind::Constant &&
             last.value.as_int() > 0) {
    text = quotient(value(node.operands[0]), last.value.as_int(), "divisor", id);
  } else {
    ensure(node.kind == ExprKind::Apply, "only a CPU's schedules stage values or call a library");
    std::vector<std::string> operands;
    operands.reserve(node.operands.size());
    for (const ExprId operand : node.operands) operands.push_back(value(operand));
    text = call_text(node.fn, last.dtype, node.dtype, operands);
  }
  define(id, out_.define(register_type(node.dtype), name_of_value(id), text, copies_of(node.axes)));
}

/// Lanes that are whole blocks of a random stream use every word of them.
bool Expressions::draw_together(ExprId id) {
  const ExprNode& node = kernel_[id];
  if (node.kind != ExprKind::Apply || node.fn != Fn::Random) return false;
  const Copies copies = copies_of(node.axes);
  const Index position = kernel_.index_of(node.operands[1]);
  const auto is_computed = [&](const Index::Term& term) {
    return kernel_[term.atom].kind != ExprKind::Axis && term.coefficient % philox::kBlockWords != 0;
  };
  if (copies.lanes % philox::kBlockWords != 0 || !points_.lanes.are_adjacent ||
      has_axis(kernel_[node.operands[0]].axes, points_.lanes.axis) ||
      !is_aligned(kernel_, position, points_.lanes.axis, philox::kBlockWords) ||
      std::ranges::any_of(position.terms(), is_computed))
    return false;
  const std::string key = value(node.operands[0]);
  define(id, out_.declare("i32", name_of_value(id), copies));
  out_.line(
      fmt::format("random_words<{}>({}{}, {}, {});", copies.lanes, name_of_value(id),
                  copies.without_lanes().subscript(), key, at_first_lane(value(node.operands[1]))),
      copies.without_lanes());
  return true;
}

bool Expressions::is_packed(const Index& index, Copies copies) const {
  return copies.lanes > 1 && points_.lanes.are_adjacent &&
         stride_along(kernel_, index, points_.lanes.axis) == 1;
}

void Expressions::load(ExprId id) {
  const ExprNode& node = kernel_[id];
  const Copies copies = copies_of(node.axes);
  const std::string buffer = arguments_.buffer(node.id, node.dtype);
  const std::string index = index_text(node.index, id);
  const std::string mask = node.operands.empty() ? "" : value(node.operands[0]);
  if (!is_packed(node.index, copies)) {
    std::string element = fmt::format("{}[{}]", buffer, index);
    if (node.index == Index()) {
      element = fmt::format("({} ? {} : {})", buffer, element,
                            arguments_.host_scalar(node.id, node.dtype));
    }
    // An idle lane is at position 0, which its owner may be overwriting.
    if (std::ranges::any_of(kernel_.effects, &Effect::overwrites))
      element = fmt::format("({} ? {} : 0)", is_live(points_.live, copies), element);
    if (!mask.empty()) element = fmt::format("{} ? {} : 0", mask, element);
    return define(id, from_memory(node.dtype, out_.define(memory_type(node.dtype),
                                                          name_of_value(id), element, copies)));
  }
  std::string live = points_.live;
  if (!mask.empty()) {
    const std::string wanted =
        out_.declare("u32", fmt::format("wanted{}", id), copies.without_lanes());
    out_.line(fmt::format("{} = {};", wanted, std::exchange(live, wanted)), copies.without_lanes());
    out_.line(fmt::format("if (!{}) {} &= ~(1u << j);", mask, wanted), copies);
  }
  const std::string pack = fmt::format("Pack<{}, {}>", memory_type(node.dtype), copies.lanes);
  const std::string loaded =
      out_.define(pack, name_of_value(id),
                  fmt::format("{}::load({} + ({}), {})", pack, buffer, at_first_lane(index), live),
                  copies.without_lanes());
  define(id, from_memory(node.dtype, loaded + "[j]"));
}

void Expressions::perform(int number, std::string live) {
  const Effect& effect = kernel_.effects[static_cast<size_t>(number)];
  const Copies copies = copies_of(effect.axes);
  const DType dtype = kernel_[effect.value].dtype;
  const auto when_live = [&](const std::string& statement) {
    out_.line(fmt::format("if ({}) {};", is_live(live, copies), statement), copies);
  };
  if (effect.combine != Fn::Add)
    fail(ErrorKind::Unsupported, "kernels for a GPU scatter only by adding or assigning");
  if (effect.kind == Effect::Kind::Add && schedule_.has_tallies) {
    const auto tally = std::ranges::find(tallies_, effect.id, &Tally::buffer);
    const std::string place = index_text(effect.index - tally->reach.low, ~number);
    return when_live(fmt::format("tally{}.template take<Now>({}, {})", tally - tallies_.begin(),
                                 place, value(effect.value)));
  }
  if (schedule_.has_tallies) live = fmt::format("(Now == kAdd ? {} : 0)", live);
  if (effect.kind == Effect::Kind::Store) return store(effect, number, live);
  if (effect.kind == Effect::Kind::Add) {
    const std::string buffer = arguments_.buffer(effect.id, dtype);
    const std::string total = fmt::format("{}[{}]", buffer, index_text(effect.index, ~number));
    if (effect.replaces) return when_live(total + " = " + to_memory(dtype, value(effect.value)));
    return when_live(total + " = " +
                     call_text(Fn::Add, dtype, dtype, std::array{total, value(effect.value)}));
  }
  const std::string ok = value(effect.ok);
  const std::string failure = arguments_.failure(effect.id);
  const std::string alarm = arguments_.alarm();
  when_live(fmt::format("if (!{}) report({}, {}, {})", ok, failure, alarm,
                        to_memory(dtype, value(effect.value))));
}

void Expressions::store(const Effect& effect, int number, const std::string& live) {
  const Copies copies = copies_of(effect.axes);
  const std::string buffer = arguments_.buffer(effect.id, effect.dtype);
  const std::string index = index_text(effect.index, ~number);
  const std::string element = to_memory(effect.dtype, value(effect.value));
  if (!is_packed(effect.index, copies)) {
    return out_.line(
        fmt::format("if ({}) {}[{}] = {};", is_live(live, copies), buffer, index, element), copies);
  }
  const std::string name = fmt::format("stored{}", number);
  out_.define(memory_type(effect.dtype), name, element, copies);
  out_.line(fmt::format("Pack<{}, {}>::store({} + ({}), {}, {}{});", memory_type(effect.dtype),
                        copies.lanes, buffer, at_first_lane(index), live, name,
                        copies.without_lanes().subscript()),
            copies.without_lanes());
}

}  // namespace spotweld::cuda
