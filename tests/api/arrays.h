// Contiguous doubles, and shorthands for running graphs on them.
#pragma once
#include <gmock/gmock.h>
#include <spotweld/spotweld.h>

#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

namespace api_test {

using namespace spotweld;
using testing::ElementsAre;
using Names = std::vector<std::string>;
using Values = std::vector<Value>;

constexpr DType kF32 = DType::F32;
constexpr DType kF64 = DType::F64;

struct Array {
  explicit Array(Dims sizes, double fill = NAN) : sizes(std::move(sizes)) {
    int64_t count = 1;
    for (const int64_t size : this->sizes) count *= size;
    values.assign(count, fill);
  }

  Tensor tensor() { return {values, sizes}; }

  Dims sizes;
  std::vector<double> values;
};

using Arrays = std::vector<Array>;

inline Array noise(Dims sizes) {
  static thread_local std::mt19937 random(1);
  Array array(std::move(sizes));
  for (double& value : array.values) value = std::uniform_real_distribution(-1.0, 1.0)(random);
  return array;
}

/// Of a function of inputs like these.
inline Graph graph_of(const Arrays& inputs, const std::function<Values(const Values&)>& function) {
  Graph graph;
  Values declared;
  for (const Array& input : inputs) declared.push_back(graph.input({kF64, input.sizes}));
  for (const Value& output : function(declared)) graph.output(output);
  return graph;
}

inline Arrays run(const Executable& program, Arrays inputs, std::optional<uint64_t> seed = {}) {
  std::vector<Tensor> given;
  std::vector<Type> types;
  for (Array& input : inputs) types.push_back(given.emplace_back(input.tensor()).type());
  Arrays outputs;
  for (const Type& type : program.output_types(types)) outputs.emplace_back(type.sizes);
  std::vector<Tensor> places;
  for (Array& output : outputs) places.push_back(output.tensor());
  program.run(given, places, seed);
  return outputs;
}

inline Names schedules_of(const Executable& program) {
  Names names;
  for (const KernelInfo& kernel : program.kernels()) names.push_back(kernel.schedule);
  return names;
}

/// The kernels that were scheduled for a product. A tiny product is an ordinary reduction instead.
inline int64_t product_kernels(const Executable& program) {
  return std::ranges::count_if(schedules_of(program), [](const std::string& name) {
    return name.ends_with("tiles") || name == "dot products";
  });
}

inline void expect_near(const Array& actual, const Array& expected, double tolerance = 1e-12) {
  EXPECT_EQ(actual.sizes, expected.sizes);
  EXPECT_THAT(actual.values, testing::Pointwise(testing::DoubleNear(tolerance), expected.values));
}

/// Whether `work` throws an Error that says `words`.
inline testing::AssertionResult refuses(const std::string& words, const std::function<void()>& work,
                                        Error::Kind kind = Error::Kind::Invalid) {
  try {
    work();
  } catch (const Error& error) {
    const bool suits = std::string(error.what()).find(words) != std::string::npos;
    return testing::AssertionResult(suits && error.kind() == kind)
           << "it threw kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "it threw nothing";
}

#define EXPECT_REFUSES(words, ...) EXPECT_TRUE(refuses(words, [&] { __VA_ARGS__; }))

}  // namespace api_test
