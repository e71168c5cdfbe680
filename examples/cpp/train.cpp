// Trains a small convolutional network to tell which way the stripes of a noisy image run.
// One graph holds the forward pass, the gradients and the update of the weights.
#include <spotweld/spotweld.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

namespace sw = spotweld;

constexpr int64_t kSide = 12;
constexpr int64_t kClasses = 4;
constexpr int64_t kBatch = 32;
const std::vector<sw::Dims> kWeightSizes{{8, 1, 3, 3}, {8}, {kClasses, 8}, {kClasses}};

struct Batch {
  std::vector<float> images;
  std::vector<int64_t> labels;
};

Batch draw_batch(int64_t count, std::mt19937& random) {
  constexpr int kDirections[kClasses][2] = {{1, 0}, {0, 1}, {1, 1}, {1, -1}};
  std::normal_distribution<float> normal;
  Batch batch;
  for (int64_t i = 0; i < count; ++i) {
    const auto [down, across] = kDirections[batch.labels.emplace_back(random() % kClasses)];
    const float phase = 3 * normal(random);
    for (int at = 0; at < kSide * kSide; ++at) {
      const int64_t distance = at / kSide * down + at % kSide * across;
      batch.images.push_back(std::sin(phase + 1.5 * distance) + 0.5 * normal(random));
    }
  }
  return batch;
}

sw::Value network(const sw::Value& images, const std::vector<sw::Value>& weights) {
  const sw::Value features = sw::relu(sw::conv2d(images, weights[0], weights[1]));
  return sw::linear(sw::mean(features, {2, 3}), weights[2], weights[3]);
}

std::vector<sw::Value> declare_weights(sw::Graph& graph) {
  std::vector<sw::Value> weights;
  for (const sw::Dims& sizes : kWeightSizes)
    weights.push_back(graph.input({sw::DType::F32, sizes}));
  return weights;
}

sw::Executable compile_step() {
  sw::Graph graph;
  const std::vector<sw::Value> weights = declare_weights(graph);
  const sw::Value images = graph.input(sw::DType::F32, {kBatch, 1, kSide, kSide});
  const sw::Value labels = graph.input(sw::DType::I64, {kBatch});
  const sw::Value rate = graph.input(sw::DType::F32, {});

  const sw::Value loss = sw::cross_entropy(network(images, weights), labels);
  const std::vector<sw::Value> gradients = sw::grad(loss, weights);
  for (size_t i = 0; i < weights.size(); ++i)
    sw::assign(weights[i], weights[i] - rate * gradients[i]);
  graph.output(loss);
  return sw::compile(graph);
}

double accuracy(std::vector<sw::Tensor> inputs, const Batch& batch) {
  const auto count = static_cast<int64_t>(batch.labels.size());
  sw::Graph graph;
  const std::vector<sw::Value> weights = declare_weights(graph);
  const sw::Value logits = network(graph.input(sw::DType::F32, {count, 1, kSide, kSide}), weights);
  graph.output(sw::call("argmax", {logits, 1, false}));

  std::vector<int64_t> guesses(count);
  inputs.push_back({batch.images, {count, 1, kSide, kSide}});
  sw::compile(graph).run(inputs, {{guesses, {count}}});
  int right = 0;
  for (int64_t i = 0; i < count; ++i) right += guesses[i] == batch.labels[i];
  return static_cast<double>(right) / count;
}

int main() {
  std::mt19937 random(1);
  std::vector<std::vector<float>> memory(kWeightSizes.size());
  std::vector<sw::Tensor> weights;
  for (size_t i = 0; i < memory.size(); ++i) {
    int64_t count = 1;
    for (const int64_t size : kWeightSizes[i]) count *= size;
    std::normal_distribution<float> normal(0, 0.3F);
    std::generate_n(std::back_inserter(memory[i]), count, [&] { return normal(random); });
    weights.push_back({memory[i], kWeightSizes[i]});
  }
  const Batch unseen = draw_batch(500, random);
  const double before = accuracy(weights, unseen);

  const sw::Executable step = compile_step();
  std::printf("%s", step.explain().c_str());
  for (int i = 0; i <= 200; ++i) {
    const Batch batch = draw_batch(kBatch, random);
    const float rate = 0.5F * (1 - i / 250.0F);
    float loss = 0;
    std::vector<sw::Tensor> inputs = weights;
    inputs.push_back({batch.images, {kBatch, 1, kSide, kSide}});
    inputs.push_back({batch.labels, {kBatch}});
    inputs.push_back({&rate, {}});
    step.run(inputs, {{&loss, {}}});
    if (i % 50 == 0) std::printf("step %3d: loss %.3f\n", i, loss);
  }

  const double after = accuracy(weights, unseen);
  std::printf("On unseen images, %.0f%% were right before and %.0f%% are now\n", 100 * before,
              100 * after);
  return after > 0.97 ? 0 : 1;
}
