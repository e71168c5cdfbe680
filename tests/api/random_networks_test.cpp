// Random networks and their gradients, with ops kept whole and without. SPOTWELD_SEEDS=first:last
// picks other networks.
#include <cstdlib>

#include "arrays.h"

namespace api_test {
namespace {

/// Every tensor is [2, 6, 6]. With `by_sums`, nothing in it is a product that tiles could take.
Values random_network(int seed, const Values& inputs, bool by_sums) {
  std::mt19937 random(seed);
  const auto multiply = [&](const Value& a, const Value& b) {
    if (!by_sums) return matmul(a, b);
    return sum(call("unsqueeze", {a, -1}) * call("unsqueeze", {b, -3}), {-2});
  };
  Values made = inputs;
  const auto any = [&] { return made[random() % made.size()]; };
  for (int i = 0; i < 7; ++i) {
    const Value a = random() % 2 == 0 ? made.back() : any();
    const Value b = any();
    const Value matrix = call("select.int", {b, 0, random() % 2});
    switch (random() % 9) {
      case 0: made.push_back(tanh(a) + b); break;
      case 1: made.push_back(softmax(a, random() % 3)); break;
      case 2: made.push_back(layer_norm(a, {6}, none, none, 0.1)); break;
      case 3: made.push_back(transpose(a, 1, 2)); break;
      case 4: made.push_back(reshape(permute(a, {2, 0, 1}), {2, 6, 6})); break;
      case 5: made.push_back(multiply(slice(a, 2, 1, 4), slice(b, 1, 0, 6, 2))); break;
      case 6: made.push_back(multiply(matrix, a)); break;
      case 7:
        made.push_back(by_sums ? multiply(a, transpose(matrix, 0, 1)) : linear(a, matrix));
        break;
      default: made.push_back(multiply(a, b));
    }
  }
  Values outputs{any(), made.back()};
  const Value loss = sum(sin(made.back()));
  Values gradients = grad(loss + sum(any()), inputs);
  if (random() % 3 == 0) gradients = grad(gradients[0], inputs, gradients[1]);
  assign(inputs[0], inputs[0] - gradients[0]);
  outputs.insert(outputs.end(), {inputs[0], gradients[1], loss});
  return outputs;
}

Kernel nested_softmax(const Call& offered) {
  Graph graph;
  graph.output(softmax(graph.input(offered.type(0)), offered.integers(1)[0]));
  return [program = compile(graph)](const Call& call) {
    program.run({call.tensor(0)}, {call.result()});
  };
}

TEST(RandomNetworks, GiveTheSameWithAndWithoutWholeOps) {
  int first = 0;
  int last = 5;
  if (const char* seeds = std::getenv("SPOTWELD_SEEDS")) std::sscanf(seeds, "%d:%d", &first, &last);
  int64_t products = 0;
  for (int seed = first; seed <= last; ++seed) {
    SCOPED_TRACE(seed);
    const Arrays inputs{noise({2, 6, 6}), noise({2, 6, 6})};
    const auto compiled = [&](bool by_sums, const Target& target) {
      return compile(
          graph_of(inputs, [&](const Values& x) { return random_network(seed, x, by_sums); }),
          target);
    };
    const Executable staged = compiled(false, Target::cpu().keeping("softmax", nested_softmax));
    const Arrays y = run(staged, inputs);
    const Arrays expected = run(compiled(true, Target::cpu()), inputs);
    for (size_t i = 0; i < y.size(); ++i) {
      double scale = 1;
      for (const double value : expected[i].values) scale = std::max(scale, std::abs(value));
      expect_near(y[i], expected[i], 1e-9 * scale);
    }
    products += product_kernels(staged);
  }
  EXPECT_GT(products, 0);
}

}  // namespace
}  // namespace api_test
