#pragma once

#include <cstdint>
#include <ostream>
#include <utility>
#include <vector>

#include "support/kernel_test.h"

namespace mezzo::kernels::test {

/// The types that a kernel's two matrices may have.
inline constexpr std::pair<Dtype, Dtype> kTypePairs[] = {
    {Dtype::fp32, Dtype::fp32}, {Dtype::fp32, Dtype::fp16}, {Dtype::fp32, Dtype::bf16},
    {Dtype::fp16, Dtype::fp32}, {Dtype::fp16, Dtype::fp16}, {Dtype::bf16, Dtype::fp32},
    {Dtype::bf16, Dtype::bf16}};

struct Layout {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t gap = 0;   ///< Elements between one row and the next.
  Shape start = {};  ///< Says which of a kernel's arrays are unaligned.

  int64_t count() const { return rows * columns; }
  int offset(int stream) const { return start.offset(stream); }
};

std::ostream& operator<<(std::ostream& out, const Layout& layout);

/// Empty matrices, widths round each vector, piece and team, odd strides, and each stream unaligned
/// alone and all together.
std::vector<Layout> awkward_layouts();

struct TestMatrix {
  Rows rows;
  Values values;  ///< As they were rounded, without the gaps.

  double at(int64_t row, int64_t column) const { return values[row * rows.columns + column]; }
};

/// Whether each element is within `tolerance * (1 + |expected|)` and one rounding to the array's
/// dtype. Where the expected value is not finite, any such value matches.
testing::AssertionResult holds_rounded(const Array& array, const Values& expected,
                                       double tolerance);

class MatrixTest : public KernelTest {
 protected:
  /// Its gaps hold NaN, so a result that depends on one cannot pass.
  TestMatrix matrix(Dtype dtype, const Layout& layout, Values values, int stream = 0);

  /// Holds a value that no test expects.
  Array output(Dtype dtype, int64_t count, int offset = 0) {
    return array(dtype, Values(count, -777), offset);
  }
};

}  // namespace mezzo::kernels::test
