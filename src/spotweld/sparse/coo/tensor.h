// The operands and results of sparse operations.
#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "spotweld/support/dtype.h"
#include "spotweld/support/layout.h"

namespace spotweld::sparse {

/// A dtype, or a complex number made of two of it.
struct Element {
  DType dtype = DType::F32;
  bool is_complex = false;

  int parts() const { return is_complex ? 2 : 1; }
  int bytes() const { return parts() * byte_size(dtype); }
  bool operator==(const Element&) const = default;
};

/// A borrowed array. Strides count elements.
struct Dense {
  Element element;
  const void* data = nullptr;
  Dims sizes = {};
  Dims strides = {};
  /// On a GPU: it has no dimensions, and lies in the CPU's memory. A Number always does.
  bool is_on_host = false;
};

/// A number as an operand, which has less say in promotion than any tensor.
struct Number {
  Dense value;                       ///< With no dimensions.
  DType default_float = DType::F32;  ///< What a float or complex number makes of integers.
};

/// Where a tensor's entries lie: one borrowed index for each sparse dimension and entry.
struct Pattern {
  Dims sizes;  ///< Of the sparse dimensions.
  int64_t count = 0;
  const int64_t* indices = nullptr;
  int64_t dim_stride = 0;
  int64_t entry_stride = 1;
  /// A claim that the entries are sorted and distinct. It is checked on every use.
  bool is_coalesced = false;

  int64_t index(size_t dim, int64_t entry) const {
    return indices[static_cast<int64_t>(dim) * dim_stride + entry * entry_stride];
  }
};

/// A borrowed tensor in coordinate form. Each entry has a block of values, so `values` has the
/// sizes [count, dense dimensions...].
struct Coo {
  Pattern pattern;
  Dense values;

  Dims block() const { return {values.sizes.begin() + 1, values.sizes.end()}; }
  Dims sizes() const;
};

/// What a result needs memory for.
struct ResultSpec {
  Dims sparse_sizes;
  Dims block;
  int64_t count = 0;
  Element element = {};

  /// The result, once it is in these contiguous arrays.
  Coo view(const int64_t* indices, const void* values) const;
};

/// Where a result goes. It is asked once, after the operands have passed every check.
class Output {
 public:
  /// Both contiguous.
  struct Buffers {
    int64_t* indices;  ///< [sparse dimensions, count]
    void* values;      ///< [count, block...]
  };

  virtual ~Output() = default;
  virtual Buffers allocate(const ResultSpec& spec) = 0;
};

/// A coalesced tensor that owns its memory.
class CpuTensor final : public Output {
 public:
  Buffers allocate(const ResultSpec& spec) override;
  Coo view() const;

 private:
  ResultSpec spec_;
  std::unique_ptr<int64_t[]> indices_;
  std::unique_ptr<std::byte[]> values_;
};

/// How much an operand has to say in promotion, least first.
enum class Weight : uint8_t { Number, ZeroDim, Dimensioned };

/// Eager's rule: the lighter operand counts only if it is of a higher kind (bool, integer, float,
/// complex). `a` and `b` of one weight meet as in `torch.promote_types`.
Element promote(Element a, Weight a_weight, Element b, Weight b_weight);

/// The product of the sizes, or an error that names the dimension at which it leaves int64.
int64_t checked_count(const Dims& sizes);

}  // namespace spotweld::sparse
