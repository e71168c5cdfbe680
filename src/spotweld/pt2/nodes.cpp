#include "spotweld/pt2/nodes.h"

#include <algorithm>

#include "spotweld/ops/schemas.h"
#include "spotweld/ops/size_arithmetic.h"
#include "spotweld/ops/split.h"
#include "spotweld/ops/standalone.h"
#include "spotweld/ops/strides.h"
#include "spotweld/pt2/expressions.h"

namespace spotweld::pt2 {
namespace {

constexpr size_t kMostPlaces = 5;
/// After each, the calls before it are decomposed again.
constexpr int kMostRefusedCalls = 200;

template <typename... Args>
[[noreturn]] void lack(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::Unsupported, format, fmt::make_format_args(args...));
}

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  const bool is_there = text.starts_with(prefix);
  if (is_there) text.remove_prefix(prefix.size());
  return is_there;
}

/// "model.py:41", of the innermost frame that is not PyTorch's own.
std::string location_of(const Json& node) {
  const std::string trace = node.at("metadata").value("stack_trace", "");
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  std::string location;
  for (size_t at = 0; (at = trace.find(kFile, at)) != std::string::npos;) {
    const size_t end = trace.find(kLine, at += kFile.size());
    if (end == std::string::npos) break;
    const std::string_view path = std::string_view(trace).substr(at, end - at);
    at = end + kLine.size();
    if (!location.empty() && path.find("/torch/") != std::string::npos) continue;
    location = fmt::format("{:.200}:{:.9}", path.substr(path.find_last_of("/\\") + 1),
                           trace.substr(at, trace.find_first_not_of("0123456789", at) - at));
  }
  return location;
}

Operand named(const Json& name, const Scope& scope) {
  const auto found = scope.find(text_of(name));
  if (found == scope.end())
    fail(ErrorKind::Value, "the value {} is used before it is defined", text_of(name));
  return found->second;
}

Operand convert(std::string_view kind, const Json& value, const Scope& scope) {
  if (kind == "as_none" || kind == "as_device") return {};
  if (kind == "as_tensor") return named(value.at("name"), scope);
  if (kind == "as_name") return named(value, scope);
  if (kind == "as_int") return {Scalar(integer_of(value))};
  if (kind == "as_float") return {Scalar(real_of(value))};
  if (kind == "as_bool") return {Scalar(value.get<bool>())};
  if (kind == "as_string") return {text_of(value)};
  if (kind == "as_scalar_type") return {dtype_of(value)};
  if (kind == "as_layout") {
    if (integer_of(value) != kStridedLayout) lack("sparse tensors are not supported");
    return {};
  }
  if (kind == "as_memory_format") {
    using enum MemoryFormat;
    constexpr std::array kFormats{Contiguous, ChannelsLast, ChannelsLast3d, Preserve};
    const int64_t code = integer_of(value);
    if (code < 1 || code > 4) fail(ErrorKind::Value, "{} is not a memory format", code);
    return {kFormats.at(code - 1)};
  }
  if (kind.ends_with('s')) {
    Operand::List items;
    for (const Json& item : items_of(value))
      items.push_back(convert(kind.substr(0, kind.size() - 1), item, scope));
    return {items};
  }
  if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") return operand_of(value, scope);
  lack("an operand of the kind {} is not supported", kind);
}

/// The names of the values in an Argument, with an empty one for each that has none.
void list_names(std::string_view kind, const Json& value, std::vector<std::string>& names) {
  if (value.is_array()) {
    for (const Json& item : value) list_names(kind, item, names);
  } else if (value.is_object() && value.contains("name")) {
    names.push_back(text_of(value.at("name")));
  } else if (value.is_object() && value.size() == 1) {
    list_names(choice_of(value).kind, choice_of(value).value, names);
  } else {
    names.push_back(kind == "as_name" ? text_of(value) : "");
  }
}

std::vector<std::string> names_in(const Json& arguments) {
  std::vector<std::string> names;
  list_names("", arguments, names);
  return names;
}

class NodeReader {
 public:
  NodeReader(const Json& graph, Scope& scope, Recording& recording, Lacks& lacks)
      : graph_(graph), scope_(scope), recording_(recording), lacks_(lacks) {}

  void run() {
    for (const Json& node : items_of(graph_.at("nodes"))) {
      std::string_view target = text_of(node.at("target"));
      remove_prefix(target, "torch.ops.");
      if (target.ends_with(".default")) target.remove_suffix(8);
      const std::vector<std::string> names = names_in(node.at("outputs"));
      try {
        bind(names, results_of(target, node), target);
      } catch (const Error& error) {
        // After a lack, the values are only stand-ins, which other ops may well refuse.
        if (error.kind() == ErrorKind::Unsupported) {
          lacks_.add(describe(target, error), location_of(node));
        } else if (lacks_.empty()) {
          throw;
        }
        for (const std::string& name : names) scope_[name] = stand_in(name);
      }
    }
  }

 private:
  /// The op table puts the op's name before a message, and its location after.
  static std::string describe(std::string_view target, const Error& error) {
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("\n  at "));
    if (dynamic_cast<const SplitError*>(&error) != nullptr)
      reason.remove_prefix(std::min(reason.size(), reason.find(": ") + 2));
    return fmt::format("{:.200}{}{}", target, reason.empty() ? "" : ": ", reason);
  }

  Operand::List operands_of(std::span<const Json> inputs) const {
    Operand::List operands;
    for (const Json& input : inputs) operands.push_back(operand_of(input.at("arg"), scope_));
    return operands;
  }

  Operand::List results_of(std::string_view target, const Json& node) {
    const std::span<const Json> inputs = items_of(node.at("inputs"));
    if (remove_prefix(target, "aten.")) return aten(std::string(target), inputs, node);
    if (target == "higher_order.wrap_with_set_grad_enabled" && inputs.size() >= 2)
      return inlined(inputs.subspan(1), !is_on(inputs[0]));
    if (target == "higher_order.wrap_with_autocast" && inputs.size() >= 5) {
      if (is_on(inputs[2])) lack("export the model without autocast");
      return inlined(inputs.subspan(4), false);
    }
    if (target == "higher_order.cond" || target == "higher_order.while_loop")
      lack("control flow that depends on data is not supported");
    for (const char* prefix : {"_operator.", "math.", "builtins.", "torch.sym_", "torch._sym_"}) {
      if (remove_prefix(target, prefix) && ops::is_number_function(target))
        return {record_number(target, operands_of(inputs), recording_)};
    }
    lack("");
  }

  static bool is_on(const Json& input) { return input.at("arg").at("as_bool").get<bool>(); }

  Operand detached(const Operand& x) {
    const Ref* ref = std::get_if<Ref>(&x.value);
    if (ref == nullptr || std::holds_alternative<Scalar>(recording_.describe(*ref))) return x;
    return {recording_.add(ops::kDetachOp, {x})};
  }

  /// A graph, and then its arguments.
  Operand::List inlined(std::span<const Json> inputs, bool stops_gradients) {
    const Json& graph = inputs[0].at("arg").at("as_graph").at("graph");
    const Operand::List arguments = operands_of(inputs.subspan(1));
    const std::vector<std::string> parameters = names_in(graph.at("inputs"));
    if (parameters.size() != arguments.size())
      fail(ErrorKind::Value, "a block gets {} of {} inputs", arguments.size(), parameters.size());
    Scope inner;
    Operand::List given;
    for (size_t i = 0; i < arguments.size(); ++i)
      inner[parameters[i]] =
          given.emplace_back(stops_gradients ? detached(arguments[i]) : arguments[i]);
    record_nodes(graph, inner, recording_, lacks_);
    Operand::List results;
    for (const Json& output : items_of(graph.at("outputs"))) {
      // An argument that an in-place op hands back is the very tensor, with its history.
      const Operand result = operand_of(output, inner);
      const auto same = std::ranges::find(given, result);
      results.push_back(same != given.end() ? arguments[same - given.begin()] : result);
    }
    return results;
  }

  Operand::List aten(const std::string& op, std::span<const Json> inputs, const Json& node) {
    if (op != ops::kGradOp && !known_parameters(op).empty()) return call(op, inputs, node);
    if (op == "_assert_tensor_metadata") return {};
    const auto first = [&] {
      return operands_of(inputs.first(std::min<size_t>(inputs.size(), 1)));
    };
    if (op == "detach" || op == "detach_") return {detached(first().at(0))};
    if (op == "requires_grad_") return first();
    if (op == "item" || op == "_local_scalar_dense")
      lack("a number that is read from a tensor is not supported");
    for (const char* question : {"size", "stride", "numel", "storage_offset"}) {
      if (name_of(Call{op, {}}) != std::string("sym_") + question) continue;
      Operand::List operands = operands_of(inputs);
      operands.insert(operands.begin(), Operand{std::string(question)});
      operands.resize(3);
      return {{recording_.add(ops::kMeasureOp, std::move(operands))}};
    }
    if (op != "_assert_scalar") lack("");
    const Operand::List operands = operands_of(inputs);
    const auto* message = std::get_if<std::string>(&operands.at(1).value);
    recording_.add_call({std::string(ops::kRequireOp),
                         {operands[0], {"the sizes fail a check: " + (message ? *message : "")}},
                         0});
    return {};
  }

  Operand::List call(const std::string& op, std::span<const Json> inputs, const Json& node) {
    std::map<std::string, Operand, std::less<>> given;
    for (const Json& input : inputs)
      given[text_of(input.at("name"))] = operand_of(input.at("arg"), scope_);
    Call call{op, {}, -1, location_of(node)};
    for (const SchemaParameter& parameter : parameters_of(op)) {
      auto found = given.extract(std::string(parameter.name));
      if (found.empty() && parameter.default_value.empty())
        fail(ErrorKind::Value, "{} lacks its operand {}", op, parameter.name);
      call.operands.push_back(found ? std::move(found.mapped()) : default_of(parameter));
    }
    if (!given.empty()) lack("its operand {} is newer than Spotweld", given.begin()->first);
    if (op.starts_with("as_strided")) require_recorded_offset(inputs[0].at("arg"));
    Call with_examples = call;
    put_examples(with_examples.operands);
    require_schema(with_examples);
    if (refused_ > kMostRefusedCalls) lacks_.raise();
    ++refused_;
    Operand::List results;
    for (const Ref ref : recording_.add_call(call)) results.push_back({ref});
    --refused_;
    if (results.size() == 1 && may_mutate(call) && name_of(call).ends_with('_'))
      return {call.operands[0]};
    return results;
  }

  /// An input has no memory before its first element, though its example may have had.
  void require_recorded_offset(const Json& argument) const {
    const Json& name = argument.at("as_tensor").at("name");
    const Operand operand = named(name, scope_);
    const Ref* ref = std::get_if<Ref>(&operand.value);
    const auto ours = ref != nullptr ? recording_.describe(*ref) : Scalar();
    const TensorType recorded = tensor_of(graph_.at("tensor_values").at(text_of(name)));
    const auto* tensor = std::get_if<TensorType>(&ours);
    if (tensor != nullptr && (tensor->layout.offset != recorded.layout.offset ||
                              !tensor->layout.has_strides(recorded.layout.strides)))
      lack("it depends on the memory around an input. Export with contiguous copies");
  }

  void put_examples(Operand::List& operands) const {
    for (Operand& operand : operands) {
      if (auto* list = std::get_if<Operand::List>(&operand.value)) put_examples(*list);
      const Ref* ref = std::get_if<Ref>(&operand.value);
      if (ref == nullptr) continue;
      if (const auto known = recording_.describe(*ref); std::holds_alternative<Scalar>(known))
        operand.value = std::get<Scalar>(known);
    }
  }

  void bind(const std::vector<std::string>& names, const Operand::List& results,
            std::string_view target) {
    if (std::ranges::all_of(names, &std::string::empty)) return;
    if (names.size() != results.size()) {
      fail(ErrorKind::Value, "{} gives {} results, but the file names {}", target, results.size(),
           names.size());
    }
    for (size_t i = 1; i < names.size(); ++i) scope_[names[i]] = results[i];
    scope_[names[0]] = as_recorded(names[0], results[0], target);
  }

  /// Checks an op's first result against the file. The others may be scratch, which differs by
  /// device. So may its strides, and a later view can count on those that it had.
  Operand as_recorded(const std::string& name, const Operand& result, std::string_view target) {
    const Json& metas = graph_.at("tensor_values");
    const Ref* ref = std::get_if<Ref>(&result.value);
    if (ref == nullptr || !metas.contains(name)) return result;
    const TensorType recorded = tensor_of(metas.at(name));
    const auto described = recording_.describe(*ref);
    const auto* ours = std::get_if<TensorType>(&described);
    if (ours == nullptr) fail(ErrorKind::Value, "{} gives a number, and not a tensor", target);
    if (ours->dtype == recorded.dtype && ours->layout.sizes == recorded.layout.sizes) {
      const auto& [sizes, strides, offset] = recorded.layout;
      if (ours->layout.has_strides(strides) || !ops::is_dense(recorded.layout)) return result;
      return {recording_.add(ops::kRestrideOp, {result, list_of(strides)})};
    }
    const auto has_singles = [](const Model& model) { return model.default_dtype == DType::F32; };
    if (ours->dtype == DType::F32 && recorded.dtype == DType::F64 && lacks_.empty() &&
        recording_.with_model(has_singles))
      throw NeedsDoubles();
    fail(ErrorKind::Value, "{} gives {}{}, but the file says {}{}", target, name_of(ours->dtype),
         to_string(ours->layout.sizes), name_of(recorded.dtype), to_string(recorded.layout.sizes));
  }

  Operand stand_in(const std::string& name) {
    const Json& metas = graph_.at("tensor_values");
    if (!metas.contains(name)) return {Scalar(1)};
    TensorType type{DType::F32, {}};
    try {
      type = tensor_of(metas.at(name));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Unsupported) throw;
    }
    return {recording_.add("ones", {list_of(type.layout.sizes), {type.dtype}, {}, {}, {}})};
  }

  const Json& graph_;
  Scope& scope_;
  Recording& recording_;
  Lacks& lacks_;
  int refused_ = 0;
};

}  // namespace

void Lacks::add(const std::string& what, const std::string& location) {
  if (!places_.contains(what)) order_.push_back(what);
  std::vector<std::string>& places = places_[what];
  if (!location.empty() && places.size() <= kMostPlaces &&
      std::ranges::count(places, location) == 0)
    places.push_back(location);
}

void Lacks::raise() const {
  if (empty()) return;
  std::string lines;
  for (const std::string& what : order_) {
    lines += "\n  " + what;
    const std::vector<std::string>& places = places_.at(what);
    for (size_t i = 0; i < places.size(); ++i)
      lines += i == kMostPlaces ? " and elsewhere" : (i == 0 ? ", at " : ", ") + places[i];
  }
  fail(ErrorKind::Unsupported, "Spotweld cannot run these parts of the model:{}", lines);
}

Operand operand_of(const Json& argument, const Scope& scope) {
  const auto [kind, value] = choice_of(argument);
  return convert(kind, value, scope);
}

void record_nodes(const Json& graph, Scope& scope, Recording& recording, Lacks& lacks) {
  NodeReader(graph, scope, recording, lacks).run();
}

}  // namespace spotweld::pt2
