#include "api/products/blas.h"

#include <algorithm>
#include <limits>
#include <optional>

#ifdef SPOTWELD_HAS_CBLAS
#include <cblas.h>
#endif

namespace spotweld::api::blas {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int>::max();

/// BLAS shares out a product with more multiplications than this among its own threads. Smaller
/// ones go to ours, a few each.
constexpr int64_t kSerialWork = int64_t{1} << 18;

struct Matrix {
  int rows;
  int columns;
  bool is_transposed;
  int leading_stride;
};

std::optional<Matrix> matrix_of(const Layout& layout) {
  const int64_t rows = layout.sizes.end()[-2];
  const int64_t columns = layout.sizes.back();
  const int64_t down = layout.strides.end()[-2];
  const int64_t across = layout.strides.back();
  const auto as = [&](bool is_transposed, int64_t lines, int64_t between, int64_t length,
                      int64_t along) -> std::optional<Matrix> {
    const int64_t leading = lines == 1 ? length : between;
    if ((length > 1 && along != 1) || leading < length || leading > kLargest) return std::nullopt;
    return Matrix{static_cast<int>(rows), static_cast<int>(columns), is_transposed,
                  static_cast<int>(leading)};
  };
  const std::optional<Matrix> by_rows = as(false, rows, down, columns, across);
  return by_rows ? by_rows : as(true, columns, across, rows, down);
}

#ifdef SPOTWELD_HAS_CBLAS
constexpr bool kIsBuilt = true;

template <typename T>
void gemm(const T* a, const Matrix& left, const T* b, const Matrix& right, T* result) {
  const auto call = [&](auto function) {
    function(CblasRowMajor, left.is_transposed ? CblasTrans : CblasNoTrans,
             right.is_transposed ? CblasTrans : CblasNoTrans, left.rows, right.columns,
             left.columns, 1, a, left.leading_stride, b, right.leading_stride, 0, result,
             right.columns);
  };
  if constexpr (sizeof(T) == sizeof(float)) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}
#else
constexpr bool kIsBuilt = false;

template <typename... Unused>
void gemm(const Unused&... /*unused*/) {}
#endif

/// From the first matrix of a stack to the one at a row-major position.
int64_t offset_of(const Layout& layout, int64_t position) {
  int64_t offset = 0;
  for (size_t d = layout.sizes.size() - 2; d-- > 0; position /= layout.sizes[d])
    offset += position % layout.sizes[d] * layout.strides[d];
  return offset;
}

template <typename T>
void multiply(const T* a, const Layout& a_layout, const T* b, const Layout& b_layout, T* result,
              Threads& threads) {
  const Matrix left = *matrix_of(a_layout);
  const Matrix right = *matrix_of(b_layout);
  const int64_t count = element_count({a_layout.sizes.begin(), a_layout.sizes.end() - 2});
  const int64_t area = int64_t{left.rows} * right.columns;
  const int64_t work = area * left.columns;
  const int64_t most_tasks = work > kSerialWork ? 1 : count * work / kSerialWork;
  const auto tasks = static_cast<int>(std::clamp<int64_t>(most_tasks, 1, threads.count()));
  auto share = [&](int task) {
    for (int64_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i)
      gemm(a + offset_of(a_layout, i), left, b + offset_of(b_layout, i), right, result + i * area);
  };
  if (tasks == 1) return share(0);
  threads.run(
      tasks, [](void* context, int task) { (*static_cast<decltype(share)*>(context))(task); },
      &share);
}

}  // namespace

bool takes(DType dtype, const Dims& left, const Dims& right) {
  return kIsBuilt && (dtype == DType::F32 || dtype == DType::F64) &&
         std::max({left.end()[-2], left.back(), right.back()}) <= kLargest;
}

bool takes(const Layout& matrices) { return matrix_of(matrices).has_value(); }

void multiply(DType dtype, const void* left, const Layout& left_layout, const void* right,
              const Layout& right_layout, void* result, Threads& threads) {
  const auto run = [&]<typename T>(T* typed) {
    multiply(static_cast<const T*>(left), left_layout, static_cast<const T*>(right), right_layout,
             typed, threads);
  };
  if (dtype == DType::F32) return run(static_cast<float*>(result));
  run(static_cast<double*>(result));
}

}  // namespace spotweld::api::blas
