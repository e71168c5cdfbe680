// Multiplies two sparse matrices elementwise. The first has an index twice, and is not sorted.
#include <spotweld/spotweld.h>

#include <cstdio>
#include <vector>

namespace sw = spotweld;

int main() {
  const std::vector<int64_t> x_indices{2, 0, 2, 1,   // Rows,
                                       1, 0, 1, 2};  // then columns.
  const std::vector<float> x_values{1, 2, 3, 4};
  const std::vector<int64_t> y_indices{0, 1, 2, 0, 1, 1};
  const std::vector<float> y_values{10, 20, 30};
  const sw::sparse::Coo x({3, 3}, {x_indices, {2, 4}}, {x_values, {4}});
  const sw::sparse::Coo y({3, 3}, {y_indices, {2, 3}}, {y_values, {3}});

  const sw::sparse::Coo z = sw::sparse::mul(x, y);
  const int64_t count = z.values().count();
  const int64_t* indices = z.indices().data<const int64_t>();
  const float* values = z.values().data<const float>();

  for (int64_t i = 0; i < count; ++i) {
    std::printf("z[%d, %d] = %g\n", static_cast<int>(indices[i]),
                static_cast<int>(indices[count + i]), values[i]);
  }
  const bool is_right =
      std::vector(indices, indices + 2 * count) == std::vector<int64_t>{0, 2, 0, 1} &&
      std::vector(values, values + count) == std::vector<float>{2 * 10, (1 + 3) * 30};
  return is_right ? 0 : 1;
}
