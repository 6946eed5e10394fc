#include "support/matrix_test.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "cpu/tiles.h"
#include "cuda/row_kernels.h"

namespace mezzo::kernels::test {

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << layout.rows << " x " << layout.columns << ", gap " << layout.gap
             << ", unaligned streams " << layout.start.unaligned_streams;
}

std::vector<Layout> awkward_layouts() {
  constexpr int64_t kWide = std::max(cpu::kPieceColumns, cuda::kWarpRowColumns);
  constexpr uint32_t kAllStreams = 0x1f;
  std::vector<Layout> layouts = {{0, 5},      {3, 0},     {1, 40},        {300, 10},
                                 {270, 8, 8}, {2, kWide}, {3, kWide + 1}, {2, 2 * kWide + 24, 8},
                                 {9, 264, 3}};
  for (const int64_t columns : {1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127}) {
    layouts.push_back({9, columns});
    layouts.push_back({3, columns, 5, {0, kAllStreams}});
  }
  for (uint32_t stream = 1; stream < kAllStreams; stream *= 2) {
    layouts.push_back({3, 72, 0, {0, stream}});
  }
  return layouts;
}

testing::AssertionResult holds_rounded(const Array& array, const Values& expected,
                                       double tolerance) {
  const Values actual = array.values();
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    const double slack = tolerance * (1 + std::abs(expected[i]));
    const bool matches = std::isfinite(expected[i])
                             ? actual[i] >= round_to(array.dtype, expected[i] - slack) &&
                                   actual[i] <= round_to(array.dtype, expected[i] + slack)
                             : !std::isfinite(actual[i]);
    if (matches) continue;
    return testing::AssertionFailure()
           << name_of(array.dtype) << " element " << i << " of " << array.count << " is "
           << actual[i] << ", expected " << expected[i];
  }
  return testing::AssertionSuccess();
}

TestMatrix MatrixTest::matrix(Dtype dtype, const Layout& layout, Values values, int stream) {
  const int64_t stride = layout.columns + layout.gap;
  Values stored(std::max<int64_t>(layout.rows * stride - layout.gap, 0), kNan);
  for (int64_t i = 0; i < layout.count(); ++i) {
    values[i] = round_to(dtype, values[i]);
    stored[i / layout.columns * stride + i % layout.columns] = values[i];
  }
  const void* data = array(dtype, stored, layout.offset(stream)).data;
  return {{data, dtype, layout.rows, layout.columns, stride}, std::move(values)};
}

}  // namespace mezzo::kernels::test
