#include <array>
#include <cmath>
#include <type_traits>

#include "spotweld/cpu/routines/routines.h"

namespace spotweld::cpu {
namespace {

/// So many neighbouring columns are scanned together.
constexpr int64_t kBand = 256;

/// `Total` is wide for floats, and unsigned where integers must wrap.
template <typename T, typename Total, typename Combine>
class Scanner final : public Callee {
 public:
  Scanner(const Node& node, Combine combine)
      : scan_(*node.as<prim::Scan>()),
        combine_(combine),
        length_(node.sizes[scan_.dim]),
        columns_(contiguous_strides(node.sizes)[scan_.dim]),
        count_(node.count()) {
    identity_of(scan_.combine, node.dtype).store(&identity_);
  }

  std::string_view name() const override { return "scan"; }

  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& threads) const override {
    const int64_t bands = ceil_div(columns_, kBand);
    const int64_t sheet = length_ * columns_;
    share_lines(count_ / sheet * bands, count_, threads, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t column = line % bands * kBand;
        const int64_t first =
            line / bands * sheet + column + (scan_.is_reversed ? sheet - columns_ : 0);
        const T* terms = static_cast<const T*>(inputs.front()) + first;
        const T* factors = static_cast<const T*>(inputs.back()) + first;
        T* totals = static_cast<T*>(outputs[0]) + first;
        if (columns_ == 1) {
          scan_band<1>(terms, factors, totals, 1);
        } else {
          scan_band<kBand>(terms, factors, totals, std::min(kBand, columns_ - column));
        }
      }
    });
  }

 private:
  template <int64_t MostColumns>
  void scan_band(const T* terms, const T* factors, T* totals, int64_t width) const {
    if (MostColumns == 1) width = 1;  // The total then stays in a register.
    std::array<Total, MostColumns> running;
    std::fill_n(running.begin(), width, static_cast<Total>(identity_));
    const int64_t step = scan_.is_reversed ? -columns_ : columns_;
    for (int64_t left = length_, at = 0; left > 0; --left, at += step) {
      for (int64_t i = 0; i < width; ++i) {
        running[i] = combine_(running[i], terms[at + i], factors[at + i]);
        totals[at + i] = static_cast<T>(running[i]);
      }
    }
  }

  prim::Scan scan_;
  Combine combine_;
  int64_t length_;
  int64_t columns_;
  int64_t count_;
  T identity_{};
};

template <typename T, typename Total, typename Combine>
std::unique_ptr<Callee> scanner(const Node& node, Combine combine) {
  return std::make_unique<Scanner<T, Total, Combine>>(node, combine);
}

template <typename T>
std::unique_ptr<Callee> scanner_of(const Node& node) {
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  // A NaN fails every comparison, so it is taken, and then kept.
  switch (node.as<prim::Scan>()->combine) {
    case Fn::Max:
      return scanner<T, T>(node, [](T y, T x, T) { return x < y || std::isnan(y) ? y : x; });
    case Fn::Min:
      return scanner<T, T>(node, [](T y, T x, T) { return x > y || std::isnan(y) ? y : x; });
    case Fn::Mul: return scanner<T, Total>(node, [](Total y, Total x, Total) { return y * x; });
    default: break;
  }
  if (node.operands.size() == 1)
    return scanner<T, Total>(node, [](Total y, Total x, Total) { return y + x; });
  return scanner<T, Total>(node, [](Total y, Total x, Total a) { return y * a + x; });
}

}  // namespace

std::unique_ptr<Callee> make_scan(const Node& node) {
  if (node.dtype == DType::I64) return scanner_of<int64_t>(node);
  return node.dtype == DType::F32 ? scanner_of<float>(node) : scanner_of<double>(node);
}

}  // namespace spotweld::cpu
