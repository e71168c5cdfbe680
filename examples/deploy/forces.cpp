// Prints the forces on three atoms, from an exported energy: forces_cpp energy.pt2
#include <spotweld/spotweld.h>

#include <cstdio>
#include <vector>

namespace sw = spotweld;

int main(int count, char** words) try {
  sw::Graph graph = sw::load(count > 1 ? words[1] : "energy.pt2");
  const sw::Value energy = graph.output_named("output");
  graph.output(-sw::grad(energy, {graph.input_named("positions")})[0]);
  const sw::Executable model = sw::compile(graph);

  const std::vector<float> positions{0, 0, 0, 2, 0, 0, 0, 1, 0};
  std::vector<float> total(1);
  std::vector<float> forces(9);
  model.run({{positions, {3, 3}}}, {{total, {}}, {forces, {3, 3}}});
  std::printf("energy %.3f, force on the first atom %.3f %.3f\n", total[0], forces[0], forces[1]);
} catch (const sw::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
