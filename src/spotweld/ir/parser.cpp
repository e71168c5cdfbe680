#include "spotweld/ir/parser.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "spotweld/ir/contraction.h"
#include "spotweld/ir/literal.h"
#include "spotweld/ir/printer.h"

namespace spotweld {
namespace {

using text::fail_at;
using text::Position;
using text::Token;
using text::TokenKind;

/// Of nodes, results, origins, arguments, and the operands of one node.
constexpr int kMostItems = 1 << 20;
constexpr int kMostDimensions = 64;
/// Of elements and offsets. It is small enough that no pass overflows, and exact as a double.
constexpr double kMostElements = 0x1p48;

void expect_within_limit(Position at, std::string_view what, double elements) {
  if (elements > kMostElements) fail_at(at, fmt::format("{} exceeds the limit of 2^48", what));
}

/// Checks the positions `start` + the sum of steps[k] * i[k], and gives the lowest.
double check_reach(Position at, const Dims& sizes, int64_t start, const Dims& steps) {
  auto lowest = static_cast<double>(start);
  double reach = std::abs(lowest);
  for (size_t k = 0; k < std::min(sizes.size(), steps.size()); ++k) {
    const double distance = static_cast<double>(steps[k]) * static_cast<double>(sizes[k] - 1);
    reach += std::abs(distance);
    lowest += std::min(distance, 0.0);
  }
  expect_within_limit(at, "an offset", reach);
  return lowest;
}

class GraphParser {
 public:
  explicit GraphParser(std::string_view text, bool is_body = false)
      : in_(text), is_body_(is_body) {}

  Graph run() {
    header();
    while (in_.at(TokenKind::Name)) definition();
    while (!in_.accept("end")) result();
    in_.expect(TokenKind::End);
    return std::move(graph_);
  }

 private:
  void header() {
    if (!in_.accept("spotweld") || !in_.accept("graph"))
      in_.unexpected("\"spotweld graph\" and a version");
    const Position at = here();
    version_ = in_.integer();
    if (version_ < 1 || version_ > kTextVersion) {
      fail_at(at, fmt::format("this is version {} of the format, but this Spotweld reads up to {}",
                              version_, kTextVersion));
    }
    in_.expect("arguments");
    graph_.declare_arguments(number_below(kMostItems + 1, "the count of arguments"));
    while (in_.accept("@")) {
      expect_room(graph_.origins().size(), kMostItems, "origins");
      in_.expect(std::to_string(graph_.origins().size()));
      in_.expect("=");
      graph_.begin_origin(in_.string());
    }
    graph_.resume_origin(-1);
  }

  void definition() {
    expect_room(names_.size(), kMostItems, "nodes");
    const Token name = in_.next();
    if (names_.contains(name.text))
      fail_at(name.position, fmt::format("{:.40} is defined twice", name.text));
    in_.expect("=");
    Node node{prim::Iota{}, dtype(), sizes()};
    const Position at = here();
    node.primitive = primitive(node);
    in_.list("(", ")", [&] {
      expect_room(node.operands.size(), kMostItems, "operands");
      node.operands.push_back(reference());
    });
    if (in_.accept("from")) {
      in_.expect("@");
      node.origin = number_below(static_cast<int>(graph_.origins().size()), "an origin");
    }
    locating(at, [&] { names_.emplace(name.text, add(std::move(node)).id()); });
  }

  /// Version 1 has no contraction, and spells a matrix product as a sum.
  Value add(Node node) {
    const Value value = graph_.add(node);
    if (version_ > 1 || node.origin < 0) return value;
    std::string_view op = graph_.origins()[node.origin];
    while (op.ends_with("_backward")) op.remove_suffix(std::string_view("_backward").size());
    if (op != "matmul" && op != "linear" && op != "conv2d") return value;
    graph_.resume_origin(node.origin);
    const Value migrated = as_contraction(graph_, node).value_or(value);
    graph_.resume_origin(-1);
    return migrated;
  }

  Primitive primitive(const Node& node) {
    if (in_.accept("input")) return bracketed([&] { return input(node.sizes); });
    if (in_.accept("constant"))
      return bracketed([&] { return prim::Constant{read_literal(in_, node.dtype)}; });
    if (in_.accept("arbitrary")) return prim::Constant{Scalar(0).to(node.dtype), true};
    if (in_.accept("iota")) return prim::Iota{};
    if (in_.accept("reduce")) return bracketed([&] { return reduce(); });
    if (in_.accept("view")) return bracketed([&] { return view(node.sizes); });
    if (in_.accept("contract")) return bracketed([&] { return contraction(node.sizes); });
    if (in_.accept("reshape")) return prim::Reshape{};
    if (in_.accept("concat")) return bracketed([&] { return concat(); });
    if (in_.accept("gather")) return prim::Gather{};
    if (in_.accept("scatter")) return prim::Scatter{};
    if (in_.accept("update")) {
      if (!in_.at("<")) return prim::Update{};
      return bracketed([&] { return prim::Update{function("a function")}; });
    }
    if (in_.accept("scan")) return bracketed([&] { return scan(); });
    if (in_.accept("sort")) return bracketed([&] { return prim::Sort{flag("stable")}; });
    if (in_.accept("segment_ids")) return prim::SegmentIds{};
    if (in_.accept("loop")) return bracketed([&] { return loop(); });
    if (in_.accept("check")) return bracketed([&] { return check(); });
    return prim::Map{function("a primitive or a function")};
  }

  /// A place in an argument's memory, which is how a write is spelled too.
  prim::Input input(const Dims& sizes) {
    const Position at = here();
    prim::Input input{number_below(graph_.argument_count(), "an argument's number"), {}, 0};
    next_field("strides");
    input.strides = dims();
    next_field("offset");
    input.offset = in_.integer();
    check_addresses(at, sizes, input.offset, input.strides);
    return input;
  }

  static void check_addresses(Position at, const Dims& sizes, int64_t offset, const Dims& strides) {
    if (check_reach(at, sizes, offset, strides) < 0 && element_count(sizes) > 0)
      fail_at(at, "an element lies before the start of its memory");
  }

  prim::Reduce reduce() {
    prim::Reduce reduce{function("a function"), 0};
    next_field("dims");
    in_.list("[", "]", [&] { reduce.dims |= dim_set(static_cast<size_t>(dimension())); });
    return reduce;
  }

  prim::View view(const Dims& sizes) {
    field("starts");
    prim::View view{dims(), {}};
    next_field("steps");
    in_.list("[", "]", [&] {
      const Position at = here();
      const size_t d = view.steps.size();
      if (d == view.starts.size()) fail_at(at, "there are more lists of steps than starts");
      check_reach(at, sizes, view.starts[d], view.steps.emplace_back(dims()));
    });
    return view;
  }

  prim::Contract contraction(Dims loops) {
    field("summed");
    prim::Contract contract{sizes(), {}};
    for (const int64_t size : contract.summed) loops.push_back(size);
    next_field("left");
    contract.maps[0] = bracketed([&] { return view(loops); });
    next_field("right");
    contract.maps[1] = bracketed([&] { return view(loops); });
    return contract;
  }

  prim::Concat concat() {
    field("dim");
    return {dimension()};
  }

  prim::Scan scan() {
    prim::Scan scan{function("a function"), 0};
    next_field("dim");
    scan.dim = dimension();
    in_.expect(",");
    scan.is_reversed = flag("reversed");
    return scan;
  }

  prim::Loop loop() {
    if (is_body_) fail_at(here(), "a loop's body cannot have a loop");
    field("stepped");
    prim::Loop loop{nullptr, number_below(kMostItems, "the count of stepped operands"), false};
    in_.expect(",");
    loop.is_reversed = flag("reversed");
    next_field("parts");
    loop.parts = number_below(kMostItems, "the count of parts");
    next_field("body");
    const Position at = here();
    const std::string body = in_.string();
    locating(at, [&] { loop.body = std::make_shared<const Graph>(GraphParser(body, true).run()); });
    return loop;
  }

  bool flag(std::string_view name) {
    field(name);
    return read_literal(in_, DType::Bool).as_bool();
  }

  prim::Check check() {
    const auto kind = std::ranges::find(kErrorKindNames, in_.peek().text);
    if (kind == kErrorKindNames.end()) in_.unexpected("a kind of error, such as index");
    in_.next();
    prim::Check check{static_cast<ErrorKind>(kind - kErrorKindNames.begin()), {}, {}};
    next_field("before");
    check.before = in_.string();
    next_field("after");
    check.after = in_.string();
    return check;
  }

  void result() {
    expect_room(graph_.results().size(), kMostItems, "results");
    const Position at = here();
    Result result{};
    if (in_.accept("write")) {
      prim::Input place = bracketed([&] { return input({}); });
      result = {0, std::move(place.strides), place.offset, place.argument};
    } else if (in_.accept("output")) {
      result.strides = bracketed([&] {
        field("strides");
        return dims();
      });
    } else {
      in_.unexpected(graph_.results().empty()
                         ? "a name such as %1, \"output\", \"write\" or \"end\""
                         : "\"output\", \"write\" or \"end\"");
    }
    in_.expect("(");
    result.node = reference();
    in_.expect(")");
    check_addresses(at, graph_[result.node].sizes, result.offset, result.strides);
    locating(at, [&] { graph_.add_result(std::move(result)); });
  }

  DType dtype() {
    for (int code = 0; code <= static_cast<int>(DType::F64); ++code) {
      if (in_.accept(name_of(static_cast<DType>(code)))) return static_cast<DType>(code);
    }
    in_.unexpected("a dtype such as f32");
  }

  Dims sizes() {
    const Position at = here();
    Dims sizes = dims();
    double count = 1;
    for (const int64_t size : sizes) {
      if (size < 0) fail_at(at, "a size is negative");
      count *= static_cast<double>(std::max<int64_t>(size, 1));
    }
    expect_within_limit(at, "the product of these sizes", count);
    return sizes;
  }

  Dims dims() {
    Dims dims;
    in_.list("[", "]", [&] {
      expect_room(dims.size(), kMostDimensions, "dimensions");
      dims.push_back(in_.integer());
    });
    return dims;
  }

  int dimension() { return number_below(kMostDimensions, "a dimension"); }

  Fn function(std::string_view wanted) {
    const std::optional<Fn> fn = function_named(in_.peek().text);
    if (!fn) in_.unexpected(wanted);
    in_.next();
    return *fn;
  }

  NodeId reference() {
    const Token name = in_.expect(TokenKind::Name);
    const auto found = names_.find(name.text);
    if (found == names_.end())
      fail_at(name.position, fmt::format("{:.40} is not defined before this", name.text));
    return found->second;
  }

  int number_below(int bound, std::string_view what) {
    const Position at = here();
    const int64_t number = in_.integer();
    if (number < 0 || number >= bound)
      fail_at(at, fmt::format("{} must be at least 0 and below {}, not {}", what, bound, number));
    return static_cast<int>(number);
  }

  void expect_room(size_t count, int limit, std::string_view what) const {
    if (count >= static_cast<size_t>(limit))
      fail_at(here(), fmt::format("there are more {} than the limit of {}", what, limit));
  }

  void field(std::string_view name) {
    in_.expect(name);
    in_.expect("=");
  }

  void next_field(std::string_view name) {
    in_.expect(",");
    field(name);
  }

  template <typename Read>
  std::invoke_result_t<Read> bracketed(Read read) {
    in_.expect("<");
    auto attributes = read();
    in_.expect(">");
    return attributes;
  }

  /// The verifier knows what is wrong, but not where.
  template <typename Add>
  static void locating(Position at, Add add) {
    try {
      add();
    } catch (const Error& error) {
      fail_at(at, error.what());
    }
  }

  Position here() const { return in_.peek().position; }

  text::Lexer in_;
  bool is_body_;  // Of a loop.
  int64_t version_ = 0;
  Graph graph_;
  std::unordered_map<std::string_view, NodeId> names_;
};

}  // namespace

Graph parse_graph(std::string_view text) { return GraphParser(text).run(); }

bool is_graph_text(std::string_view text) {
  try {
    return text::Lexer(text).at("spotweld");
  } catch (const Error&) {
    return false;
  }
}

}  // namespace spotweld
