// einsum, and the other products that are written as one. A host decomposes them itself.
#include <algorithm>
#include <map>
#include <numeric>

#include "spotweld/ops/composer.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

/// A letter is its own code. The dimensions of an ellipsis count down from -1, from its right.
using Labels = std::vector<int>;

struct Labelled {
  Tensor tensor;
  Labels labels;

  bool has(int label) const { return std::ranges::count(labels, label) > 0; }
  int64_t dim(int label) const { return std::ranges::find(labels, label) - labels.begin(); }
  int64_t size(int label) const { return has(label) ? tensor.size(dim(label)) : 1; }
};

class Einsum {
 public:
  explicit Einsum(const OpCall& op) : call_(op) {}

  /// `path` has pairs of positions. Each pair is taken out, and its product goes last.
  Tensor run(std::vector<Labelled> factors, const Labels& result, const Dims& path = {}) {
    for (Labelled& factor : factors) take_diagonals(factor);
    for (size_t step = 0; factors.size() > 1; step += 2) {
      const bool is_told = step + 1 < path.size();
      const auto first = static_cast<size_t>(is_told ? std::min(path[step], path[step + 1]) : 0);
      const auto second = static_cast<size_t>(is_told ? std::max(path[step], path[step + 1]) : 1);
      if (first >= second || second >= factors.size()) reject("the path is not one of pairs");
      const Labelled a = factors[first];
      const Labelled b = factors[second];
      factors.erase(factors.begin() + static_cast<ptrdiff_t>(second));
      factors.erase(factors.begin() + static_cast<ptrdiff_t>(first));
      Labels kept = result;
      for (const Labelled& other : factors) std::ranges::copy(other.labels, back_inserter(kept));
      factors.insert(is_told ? factors.end() : factors.begin(), multiply(a, b, kept));
    }
    const Labelled last = summed(factors[0], result);
    Dims order;
    for (const int label : result) {
      if (!last.has(label) || std::ranges::count(result, label) > 1)
        reject("each subscript of the result must appear once there, and in an operand");
      order.push_back(last.dim(label));
    }
    return permuted(last.tensor, order);
  }

 private:
  void take_diagonals(Labelled& x) {
    for (int64_t d = std::ssize(x.labels) - 1; d > 0; --d) {
      const int label = x.labels[d];
      const int64_t first = x.dim(label);
      if (first == d) continue;
      if (x.tensor.size(first) != x.tensor.size(d)) reject("a repeated subscript has two sizes");
      x.tensor = call_("diagonal", {x.tensor, 0, first, d});
      x.labels.erase(x.labels.begin() + d);
      x.labels.erase(x.labels.begin() + first);
      x.labels.push_back(label);
      return take_diagonals(x);
    }
  }

  /// Over the labels that are not kept.
  Labelled summed(const Labelled& x, const Labels& kept) {
    Labelled rest{x.tensor, {}};
    Dims dims;
    for (const int label : x.labels) {
      const bool is_kept = std::ranges::count(kept, label) > 0;
      is_kept ? rest.labels.push_back(label) : dims.push_back(x.dim(label));
    }
    if (!dims.empty()) rest.tensor = call_("sum.dim_IntList", {x.tensor, dims});
    return rest;
  }

  Labelled multiply(Labelled a, Labelled b, const Labels& kept) {
    const auto with = [&](const Labelled& other) {
      Labels needed = other.labels;
      std::ranges::copy(kept, back_inserter(needed));
      return needed;
    };
    a = summed(a, with(b));
    b = summed(b, with(a));
    Labels batch, rows, columns, terms;
    for (const int label : a.labels)
      (!b.has(label) ? rows : std::ranges::count(kept, label) > 0 ? batch : terms).push_back(label);
    std::ranges::copy_if(b.labels, back_inserter(columns), [&](int x) { return !a.has(x); });
    const auto size = [&](int label) { return a.size(label) == 1 ? b.size(label) : a.size(label); };
    const auto matrices = [&](const Labelled& x, std::initializer_list<Labels> groups) {
      Dims order, sizes, merged;
      for (const Labels& group : groups) {
        merged.push_back(1);
        for (const int label : group) {
          order.push_back(x.dim(label));
          sizes.push_back(size(label));
          merged.back() *= size(label);
        }
      }
      return reshaped(call_("expand", {permuted(x.tensor, order), sizes}), merged);
    };
    const Tensor product =
        call_(terms.empty() ? "mul.Tensor" : "bmm",
              {matrices(a, {batch, rows, terms}), matrices(b, {batch, terms, columns})});
    Labels labels = batch;
    for (const Labels* group : {&rows, &columns}) std::ranges::copy(*group, back_inserter(labels));
    Dims sizes;
    for (const int label : labels) sizes.push_back(size(label));
    return {reshaped(product, sizes), labels};
  }

  Composer call_;
};

Labels parse_subscripts(std::string text, int64_t rank, int64_t ellipsis = -1) {
  std::erase(text, ' ');
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  if (!std::ranges::all_of(text, [](char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }))
    reject("the subscripts must be letters, with at most one ellipsis");
  Labels labels(text.begin(), text.end());
  const int64_t hidden = ellipsis >= 0 ? ellipsis : rank - std::ssize(text);
  for (int i = 1; dots != std::string::npos && i <= hidden; ++i)
    labels.insert(labels.begin() + static_cast<ptrdiff_t>(dots), -i);
  if (ellipsis < 0 && std::ssize(labels) != rank)
    reject("an operand has {} dimensions, but {} subscripts", rank, labels.size());
  return labels;
}

Tensor einsum(const OpCall& op) {
  const std::string& equation = op.text(0);
  const size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",";
  std::vector<Labelled> factors;
  std::map<int, int> uses;
  for (const Tensor& x : op.tensors(1)) {
    if (rest.empty()) reject("there are more operands than subscripts for them");
    factors.push_back({x, parse_subscripts(rest.substr(0, rest.find(',')), std::ssize(x.sizes()))});
    rest.erase(0, rest.find(',') + 1);
    for (const int label : factors.back().labels) ++uses[label];
  }
  if (!rest.empty()) reject("there are fewer operands than subscripts for them");
  Labels result;
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) result.push_back(label);
  }
  if (arrow != std::string::npos)
    result = parse_subscripts(equation.substr(arrow + 2), 0,
                              result.empty() ? 0 : std::max(-result[0], 0));
  return Einsum(op).run(std::move(factors), result, op.integers(2));
}

Tensor tensordot(const OpCall& op, const Dims& left, const Dims& right) {
  Labelled a{op.tensor(0), Labels(op.tensor(0).rank())};
  Labelled b{op.tensor(1), Labels(op.tensor(1).rank())};
  std::iota(a.labels.begin(), a.labels.end(), 0);
  std::iota(b.labels.begin(), b.labels.end(), std::ssize(a.labels));
  if (left.size() != right.size()) reject("the two lists of dimensions differ in length");
  if (!left.empty() && (a.labels.empty() || b.labels.empty()))
    fail(ErrorKind::Index, "a tensor with no dimensions has none to sum over");
  for (size_t i = 0; i < left.size(); ++i)
    b.labels.at(wrap_dim(right[i], b.labels.size())) =
        a.labels.at(wrap_dim(left[i], a.labels.size()));
  Labels result;
  std::ranges::copy_if(a.labels, back_inserter(result), [&](int x) { return !b.has(x); });
  std::ranges::copy_if(b.labels, back_inserter(result), [&](int x) { return !a.has(x); });
  return Einsum(op).run({a, b}, result);
}

Tensor inner(const OpCall& op) {
  const Dims last = op.tensor(0).rank() > 0 && op.tensor(1).rank() > 0 ? Dims{-1} : Dims();
  return tensordot(op, last, last);
}

constexpr Library kBilinear{"bilinear products"};

/// (input1, input2, weight, bias)
Tensor bilinear(const OpCall& op) {
  constexpr int64_t kMostStored = 1 << 22;
  const Tensor a = op.tensor(0);
  const Tensor b = op.tensor(1);
  const Tensor weight = op.tensor(2);
  if (a.rank() == 0 || a.rank() != b.rank() || weight.rank() != 3 ||
      !std::equal(a.sizes().begin(), a.sizes().end() - 1, b.sizes().begin()) ||
      a.sizes().back() != weight.size(1) || b.sizes().back() != weight.size(2))
    reject("the weight {} does not suit {} and {}", to_string(weight), to_string(a), to_string(b));
  if (op.has(3) && op.tensor(3).sizes() != Dims{weight.size(0)})
    fail(ErrorKind::Unsupported, "the bias is {}", to_string(op.tensor(3)));
  for (size_t i = 1; i <= 3 && op.has(i); ++i) require_same_dtype(a, op.tensor(i));
  if (b.count() * weight.size(0) > kMostStored)
    op.decline("PyTorch needs less memory, since it makes one output feature at a time");
  const auto labelled = [&](size_t i, const char* subscripts) {
    return Labelled{op.tensor(i), parse_subscripts(subscripts, std::ssize(op.tensor(i).sizes()))};
  };
  const Tensor y = Einsum(op).run({labelled(0, "...i"), labelled(2, "oij"), labelled(1, "...j")},
                                  parse_subscripts("...o", std::ssize(op.tensor(0).sizes())));
  return op.has(3) ? Composer(op)("add.Tensor", {y, op.tensor(3)}) : y;
}

}  // namespace

void add_einsum(Table& table) {
  const auto add = [&](Table::Names names, const Decomposition& decompose) {
    table.add(names, decompose, Scope::Standalone);
  };
  add({"einsum"}, einsum);
  add({"tensordot"},
      [](const OpCall& op) { return tensordot(op, op.integers(2), op.integers(3)); });
  add({"outer", "ger"}, [](const OpCall& op) { return tensordot(op, {}, {}); });
  add({"inner"}, inner);
  table.add({"bilinear"}, bilinear, kBilinear);
}

}  // namespace spotweld::ops
