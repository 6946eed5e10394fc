#include <cstdint>

#include "support/matrix_test.h"

namespace mezzo::kernels::test {
namespace {

Values reference(const TestMatrix& input) {
  Values sums(input.rows.columns);
  for (int64_t row = 0; row < input.rows.count; ++row) {
    for (int64_t c = 0; c < input.rows.columns; ++c) sums[c] += input.at(row, c);
  }
  return sums;
}

class ColumnSumsTest : public MatrixTest {
 protected:
  Array sums_of(const Rows& rows, int threads = 3, int offset = 0) {
    const Array sums = output(Dtype::fp32, rows.columns, offset);
    backend(threads)->column_sums(rows, sums.floats());
    return sums;
  }
};

TEST_P(ColumnSumsTest, MatchesTheReference) {
  for (const Dtype dtype : kDtypes) {
    for (const Layout& layout : awkward_layouts()) {
      const TestMatrix input = matrix(dtype, layout, random_values(layout.count()));
      EXPECT_TRUE(holds_nearly(sums_of(input.rows, 3, layout.offset(1)), reference(input), 1e-5))
          << name_of(dtype) << " " << layout;
    }
  }
}

TEST_P(ColumnSumsTest, CountsEachRowOnce) {
  const Array ones = array(Dtype::bf16, Values(2056, 1));
  for (const int64_t rows : {7, 8, 63, 64, 65, 127, 128, 129, 256, 257, 1000}) {
    const Array sums = sums_of({ones.data, ones.dtype, rows, ones.count, /*stride=*/0});
    EXPECT_TRUE(holds(sums, Values(ones.count, static_cast<double>(rows)))) << rows;
  }
}

TEST_P(ColumnSumsTest, StaysAccurateOverManyRows) {
  // Like terms, whose rounding errors in one running sum would not cancel.
  const Layout layout = {500001, 2};
  const TestMatrix input = matrix(Dtype::fp32, layout, Values(layout.count(), 0.1));
  EXPECT_TRUE(holds_nearly(sums_of(input.rows), reference(input), 1e-6));
}

TEST_P(ColumnSumsTest, KeepsANonFiniteValueInItsColumn) {
  const Layout layout = {300, 19};
  Values values = random_values(layout.count());
  values.front() = kInf;
  values[150 * layout.columns + 5] = kNan;
  values.back() = -kInf;
  for (const Dtype dtype : kDtypes) {
    const TestMatrix input = matrix(dtype, layout, values);
    EXPECT_TRUE(holds_nearly(sums_of(input.rows), reference(input), 1e-5)) << name_of(dtype);
  }
}

TEST_P(ColumnSumsTest, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Layout layout = {1500, 50};
  const TestMatrix input = matrix(Dtype::fp32, layout, random_values(layout.count()));
  const Values alone = sums_of(input.rows, 1).values();
  for (const int threads : {2, 5}) EXPECT_TRUE(holds(sums_of(input.rows, threads), alone));
}

INSTANTIATE_TEST_SUITE_P(, ColumnSumsTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
