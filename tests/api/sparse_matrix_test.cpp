// Sparse matrices in a graph, against the same ops on dense ones.
#include "arrays.h"

namespace api_test {
namespace {

constexpr int64_t kRows = 40;
constexpr int64_t kColumns = 50;
constexpr int64_t kWidth = 16;

/// Row r has entries in `each` columns from r on.
struct Band {
  explicit Band(int64_t each) : values(noise({kRows * each})), dense({kRows, kColumns}, 0) {
    for (int64_t at = 0; at < kRows * each; ++at) {
      columns.push_back(at / each + at % each);
      dense.values[at / each * kColumns + columns.back()] = values.values[at];
    }
    for (int64_t row = 0; row <= kRows; ++row) pointers.push_back(row * each);
  }

  std::vector<int64_t> pointers;
  std::vector<int64_t> columns;
  Array values;
  Array dense;
};

/// The result, and two orders of gradients by `u`.
Values with_gradients(const Value& y, const Value& u) {
  const Value slope = grad(sum(sin(y)), {u})[0];
  return {y, slope, grad(sum(slope * slope), {u})[0]};
}

Executable compile_attention() {
  Graph graph;
  const Value pointers = graph.input(DType::I64, {kRows + 1});
  const Value columns = graph.input(DType::I64, {varying(kRows)});
  const Value values = graph.input(kF64, {varying(kRows)});
  const Value u = graph.input(kF64, {kRows, kWidth});
  const Value v = graph.input(kF64, {kColumns, kWidth});
  const sparse::Matrix a = sparse::csr(kColumns, pointers, columns, values);
  const sparse::Matrix scores = sparse::mul(a, tanh(matmul(u, transpose(v, 0, 1))));
  const Value y = sparse::matmul(sparse::softmax(scores), v) + sparse::matmul(scores, v, "mean");
  for (const Value& output : with_gradients(y, u)) graph.output(output);
  graph.output(grad(sum(sparse::matmul(sparse::transpose(a), u)), {values})[0]);
  return compile(graph);
}

Arrays run_on(const Executable& program, Band band, Array u, Array v) {
  const int64_t entries = std::ssize(band.columns);
  Arrays outputs(3, Array({kRows, kWidth}));
  outputs.emplace_back(Dims{entries});
  std::vector<Tensor> places;
  for (Array& output : outputs) places.push_back(output.tensor());
  program.run({{band.pointers, {kRows + 1}},
               {band.columns, {entries}},
               band.values.tensor(),
               u.tensor(),
               v.tensor()},
              places);
  return outputs;
}

TEST(SparseMatrix, AgreesWithADenseOneForAnyNumberOfEntries) {
  const Executable program = compile_attention();
  EXPECT_EQ(product_kernels(program), 0);
  for (const int64_t each : {1, 7}) {
    const Band band(each);
    const Arrays inputs{band.dense, noise({kRows, kWidth}), noise({kColumns, kWidth})};
    const Graph dense = graph_of(inputs, [&](const Values& x) {
      const Value scores = x[0] * tanh(matmul(x[1], transpose(x[2], 0, 1)));
      const Value weights = softmax(where(ne(x[0], 0), scores, -INFINITY), 1);
      return with_gradients(matmul(weights + scores / each, x[2]), x[1]);
    });
    const Arrays expected = run(compile(dense), inputs);
    const Arrays actual = run_on(program, band, inputs[1], inputs[2]);
    for (size_t i = 0; i < expected.size(); ++i) expect_near(actual[i], expected[i], 1e-9);
    double first_row = 0;
    for (int64_t k = 0; k < kWidth; ++k) first_row += inputs[1].values[k];
    EXPECT_NEAR(actual[3].values[0], first_row, 1e-12);
  }
}

TEST(SparseMatrix, NamesABadIndexOrPointer) {
  const Executable program = compile_attention();
  const Array u = noise({kRows, kWidth});
  const Array v = noise({kColumns, kWidth});
  Band band(3);
  band.columns[5] = -1;
  EXPECT_TRUE(refuses(
      "index -1 is out of range", [&] { run_on(program, band, u, v); }, Error::Kind::Index));
  band = Band(3);
  band.pointers[9] = 0;
  EXPECT_REFUSES("row pointer 9 is wrong", run_on(program, band, u, v));
}

}  // namespace
}  // namespace api_test
