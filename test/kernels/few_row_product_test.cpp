#include <cstdint>
#include <cstring>

#include "support/matrix_test.h"

namespace mezzo::kernels::test {
namespace {

/// The low halves are the bits of another bf16 matrix.
double joined(double high, double low) {
  const auto bits_of = [](double value) {
    const auto narrow = static_cast<float>(value);
    uint32_t bits = 0;
    std::memcpy(&bits, &narrow, sizeof(bits));
    return bits;
  };
  const uint32_t bits = bits_of(high) + static_cast<int16_t>(bits_of(low) >> 16);
  float value = 0;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

class FewRowProductTest : public MatrixTest {};

TEST_P(FewRowProductTest, MatchesTheReference) {
  int turn = 0;
  for (const Layout& layout : awkward_layouts()) {
    const TestMatrix high = matrix(Dtype::bf16, layout, random_values(layout.count()));
    const TestMatrix low = matrix(Dtype::bf16, layout, random_values(layout.count()), 1);
    for (const bool has_low : {false, true}) {
      const int64_t rows = ++turn % 5;
      const Array input =
          array(Dtype::fp32, random_values(rows * layout.columns), layout.offset(2));
      const Array bias = array(Dtype::fp32, random_values(layout.rows));
      const bool has_bias = turn % 3 != 0;
      const Array out = output(Dtype::fp32, rows * layout.rows);
      const SplitRows weights = {high.rows,
                                 has_low ? static_cast<const int16_t*>(low.rows.data) : nullptr};
      backend()->few_row_product(input.floats(), rows, weights, has_bias ? bias.floats() : nullptr,
                                 out.floats());

      const Values factors = input.values(), added = bias.values();
      Values expected;
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t output = 0; output < layout.rows; ++output) {
          double& sum = expected.emplace_back(has_bias ? added[output] : 0);
          for (int64_t c = 0; c < layout.columns; ++c) {
            sum += joined(high.at(output, c), has_low ? low.at(output, c) : 0) *
                   factors[row * layout.columns + c];
          }
        }
      }
      EXPECT_TRUE(holds_nearly(out, expected, 1e-4)) << layout << " " << rows << " " << has_low;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, FewRowProductTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
