#include "spotweld/pt2/size_checks.h"

#include <set>

#include "spotweld/ops/size_arithmetic.h"
#include "spotweld/pt2/expressions.h"

namespace spotweld::pt2 {
namespace {

/// A dimension whose size is an expression.
struct Dimension {
  std::string name;
  std::string expression;
  Operand size;
};

class SizeChecks {
 public:
  SizeChecks(const Json& program, Recording& recording)
      : ranges_(program.at("range_constraints")), recording_(recording) {}

  /// A symbol gets its value from the first size that is linear in it, such as `2 * n + 1`.
  void check(const Dimension& dimension) {
    std::set<std::string> unknown;
    std::string tied_to = "a constant";
    const auto evaluate = [&](int64_t guess) {
      const auto symbol = [&](const std::string& name) -> Operand {
        if (symbols_.contains(name)) {
          tied_to = sources_.at(name);
          return symbols_.at(name);
        }
        unknown.insert(name);
        return {Scalar(guess)};
      };
      return record_expression(dimension.expression, {symbol}, recording_);
    };
    Operand expected = evaluate(1);
    if (unknown.size() > 1)
      fail(ErrorKind::Unsupported, "{} depends on several unknown sizes", dimension.name);
    if (unknown.empty()) {
      return require("eq", dimension.size, expected,
                     fmt::format("{} is tied to {}, and does not agree with it: it is ",
                                 dimension.name, tied_to));
    }
    const Operand slope = apply("sub", evaluate(2), expected);
    const Operand base = apply("sub", expected, slope);
    const std::string symbol = *unknown.begin();
    sources_[symbol] = dimension.name;
    symbols_[symbol] = apply("floordiv", apply("sub", dimension.size, base), slope);
    require("eq", dimension.size, evaluate(0),
            dimension.name + " is not a size that the model was exported for: it is ");
    if (!ranges_.contains(symbol)) return;
    for (const bool is_least : {true, false}) {
      const Json& bound = ranges_.at(symbol).at(is_least ? "min_val" : "max_val");
      // Export assumes that a size is at least 2, and yet PyTorch lets 0 and 1 pass.
      if (bound.is_null() || (is_least && integer_of(bound) <= 2)) continue;
      const Operand limit = apply("add", apply("mul", {Scalar(integer_of(bound))}, slope), base);
      const Scalar shown = std::get<Scalar>(recording_.describe(std::get<Ref>(limit.value)));
      require(is_least ? "ge" : "le", dimension.size, limit,
              fmt::format("{} must be at {} {}, but is ", dimension.name,
                          is_least ? "least" : "most", to_string(shown)));
    }
  }

 private:
  Operand apply(std::string_view function, const Operand& a, const Operand& b) {
    return record_number(function, {a, b}, recording_);
  }

  void require(std::string_view test, const Operand& size, const Operand& other,
               const std::string& message) {
    recording_.add_call(
        {std::string(ops::kRequireOp), {apply(test, size, other), {message}, size}, 0});
  }

  const Json& ranges_;
  Recording& recording_;
  std::map<std::string, Operand> symbols_;
  std::map<std::string, std::string> sources_;  // The dimension that gave each symbol.
};

void record_guard(const std::string& guard, const LeafNames& names,
                  const std::vector<InputLeaf>& leaves, Recording& recording) {
  // The ops never see the caller's strides.
  if (guard.find(".stride()") != std::string::npos ||
      guard.find(".storage_offset()") != std::string::npos)
    return;
  const auto input = [&](const std::string& path) {
    auto found = names.paths.find(path);
    // `**keywords` may have any name.
    if (found == names.paths.end()) found = names.paths.find(path.substr(path.find('.') + 1));
    if (found == names.paths.end())
      fail(ErrorKind::Unsupported, "a guard names {}, which is not an input", path);
    return leaves.at(found->second).value;
  };
  const Operand holds = record_expression(guard, {.input = input}, recording);
  recording.add_call({std::string(ops::kRequireOp),
                      {holds, {"the model was exported only for sizes where " + guard}},
                      0});
}

}  // namespace

void record_size_checks(const Json& program, const LeafNames& names,
                        const std::vector<InputLeaf>& leaves, Recording& recording, Lacks& lacks) {
  std::vector<Dimension> dimensions;
  for (size_t i = 0; i < leaves.size(); ++i) {
    for (size_t d = 0; leaves[i].sizes != nullptr && d < leaves[i].sizes->size(); ++d) {
      const auto [kind, value] = choice_of(leaves[i].sizes->at(d));
      if (kind != "as_expr") continue;
      dimensions.push_back(
          {fmt::format("dimension {} of input {}", d, names.inputs[i]),
           text_of(value.at("expr_str")),
           {recording.add(ops::kMeasureOp,
                          {{std::string("size")}, leaves[i].value, {Scalar(d)}})}});
    }
  }
  std::ranges::stable_partition(
      dimensions, [](const Dimension& each) { return each.expression.starts_with("Symbol("); });
  const auto or_lack = [&](const auto& record) {
    try {
      record();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Unsupported) throw;
      lacks.add(error.what());
    }
  };
  SizeChecks checks(program, recording);
  for (const Dimension& dimension : dimensions) or_lack([&] { checks.check(dimension); });
  for (const Json& guard : program.value("guards_code", Json::array()))
    or_lack([&] { record_guard(text_of(guard), names, leaves, recording); });
}

}  // namespace spotweld::pt2
