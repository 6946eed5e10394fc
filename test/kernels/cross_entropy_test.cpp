#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "support/matrix_test.h"

namespace mezzo::kernels::test {
namespace {

constexpr double kTolerance = 2e-6;
constexpr int64_t kIgnored = -100;

struct Options {
  bool weighted = false;
  float smoothing = 0;
};

constexpr Options kOptions[] = {{false, 0}, {true, 0}, {false, 0.1F}, {true, 0.3F}};

struct Problem {
  Layout layout;
  TestMatrix logits;
  Array class_weights;
  Array factors;
  int64_t* targets = nullptr;
  Labels labels;
};

struct Expected {
  Values losses;
  Values weights;
  Values gradient;
};

Expected reference(const Problem& problem) {
  const int64_t rows = problem.layout.rows;
  const int64_t classes = problem.layout.columns;
  const Values weights = problem.class_weights.values();
  const Values factors = problem.factors.values();
  const double smoothing = problem.labels.smoothing;
  Expected expected = {Values(rows), Values(rows), Values(rows * classes)};
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t target = problem.targets[row];
    double* gradient = expected.gradient.data() + row * classes;
    if (target == problem.labels.ignore_index) continue;
    if (target < 0 || target >= classes) {
      expected.losses[row] = kNan;
      std::fill_n(gradient, classes, kNan);
      continue;
    }
    const double* logits = problem.logits.values.data() + row * classes;
    const double top = *std::max_element(logits, logits + classes);
    double sum = 0;
    for (int64_t c = 0; c < classes; ++c) sum += std::exp(logits[c] - top);
    // The loss is the cross-entropy against these shares, which need not add up to 1.
    Values shares(classes);
    for (int64_t c = 0; c < classes; ++c) {
      shares[c] = weights[c] *
                  ((c == target ? 1 - smoothing : 0) + smoothing / static_cast<double>(classes));
    }
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (int64_t c = 0; c < classes; ++c) {
      const double log_p = logits[c] - top - std::log(sum);
      if (shares[c] != 0) expected.losses[row] -= shares[c] * log_p;
      gradient[c] = factors[row] * (total * std::exp(log_p) - shares[c]);
    }
    expected.weights[row] = weights[target];
  }
  return expected;
}

struct Forward {
  Array losses;
  Array weights;
  SoftmaxScale* scales;
};

class CrossEntropyTest : public MatrixTest {
 protected:
  /// Row 0 has the last class and row 1 the first. Every fourth row is ignored.
  Problem make_problem(Dtype dtype, const Layout& layout, Options options, const Values& logits) {
    Problem problem;
    problem.layout = layout;
    problem.logits = matrix(dtype, layout, logits);
    const Values weights =
        options.weighted ? random_values(layout.columns, 0.25, 2) : Values(layout.columns, 1);
    problem.class_weights = array(Dtype::fp32, weights, layout.offset(2));
    problem.factors = array(Dtype::fp32, random_values(layout.rows));
    problem.targets = static_cast<int64_t*>(allocate(layout.rows * sizeof(int64_t)));
    const Values picks = random_values(layout.rows, 0, static_cast<double>(layout.columns));
    for (int64_t row = 0; row < layout.rows; ++row) {
      problem.targets[row] = row % 4 == 3 ? kIgnored : static_cast<int64_t>(picks[row]);
      if (row < 2) problem.targets[row] = row == 0 ? layout.columns - 1 : 0;
    }
    problem.labels = {problem.targets, nullptr,  nullptr,
                      layout.columns,  kIgnored, options.smoothing};
    if (options.weighted) {
      problem.labels.class_weights = problem.class_weights.floats();
      problem.labels.weight_sum =
          place(static_cast<float>(std::accumulate(weights.begin(), weights.end(), 0.0)));
    }
    return problem;
  }

  Problem random_problem(Dtype dtype, const Layout& layout, Options options = {}) {
    return make_problem(dtype, layout, options, random_values(layout.count(), -6, 6));
  }

  Forward forward(const Problem& problem, int threads = 3) {
    const int64_t rows = problem.layout.rows;
    const Forward out = {output(Dtype::fp32, rows), output(Dtype::fp32, rows),
                         static_cast<SoftmaxScale*>(allocate(rows * sizeof(SoftmaxScale)))};
    backend(threads)->cross_entropy(problem.logits.rows, problem.labels,
                                    {out.losses.floats(), out.weights.floats(), out.scales});
    return out;
  }

  Array backward(const Problem& problem, const Forward& results, Dtype dtype, int threads = 3) {
    const Array out = output(dtype, problem.layout.count(), problem.layout.offset(1));
    backend(threads)->cross_entropy_gradient(problem.logits.rows, problem.labels,
                                             {results.scales, problem.factors.floats()},
                                             {out.data, dtype});
    return out;
  }

  /// Returns the gradient.
  Values check(const Problem& problem, Dtype gradient_type = Dtype::fp32) {
    SCOPED_TRACE(testing::Message()
                 << name_of(problem.logits.rows.type) << " " << problem.layout << ", smoothing "
                 << problem.labels.smoothing << ", weights " << problem.labels.class_weights);
    const Expected expected = reference(problem);
    const Forward results = forward(problem);
    EXPECT_TRUE(holds_rounded(results.losses, expected.losses, kTolerance));
    EXPECT_TRUE(holds(results.weights, expected.weights));
    const Array gradient = backward(problem, results, gradient_type);
    EXPECT_TRUE(holds_rounded(gradient, expected.gradient, kTolerance));
    return gradient.values();
  }
};

TEST_P(CrossEntropyTest, MatchesTheReference) {
  for (const auto& [logit_type, gradient_type] : kTypePairs) {
    for (const Layout& layout : awkward_layouts()) {
      for (const Options options : kOptions) {
        check(random_problem(logit_type, layout, options), gradient_type);
      }
    }
  }
}

TEST_P(CrossEntropyTest, LosesNoDigitsToLargeLogits) {
  for (const Layout& layout : {Layout{3, 10}, Layout{3, 50257}}) {
    for (const double center : {1e4, -1e4}) {
      const Values logits = random_values(layout.count(), center - 4, center + 4);
      check(make_problem(Dtype::fp32, layout, {true, 0.3F}, logits));
    }
    check(make_problem(Dtype::fp32, layout, {}, random_values(layout.count(), -1e4, 1e4)));
  }
  check(make_problem(Dtype::fp32, {1, 3}, {false, 0.1F}, {1e38, 1e38, 1e38}));
}

TEST_P(CrossEntropyTest, KeepsTheDigitsOfSmallProbabilities) {
  const Layout layout = {1, 1000};
  const Problem problem = make_problem(Dtype::fp32, layout, {}, random_values(1000, -70, 0));
  const Values expected = reference(problem).gradient;
  const Values gradient = check(problem);
  for (int64_t c = 0; c < layout.columns; ++c) ASSERT_NEAR(gradient[c] / expected[c], 1, 2e-5) << c;
}

TEST_P(CrossEntropyTest, GivesMaskedClassesNoGradient) {
  for (const Dtype dtype : kDtypes) {
    for (const Layout& layout : {Layout{1, 11}, Layout{1, 7001}}) {
      // Whole pieces are masked, at the start and in the middle.
      Values logits(layout.columns, -kInf);
      logits[layout.columns / 3] = 1;
      logits.back() = -2;
      for (const bool weighted : {false, true}) {
        const Values gradient = check(make_problem(dtype, layout, {weighted, 0}, logits), dtype);
        EXPECT_EQ(std::count(gradient.begin(), gradient.end(), 0), layout.columns - 2);
      }
      const Problem smoothed = make_problem(dtype, layout, {false, 0.1F}, logits);
      EXPECT_TRUE(holds(forward(smoothed).losses, {kInf}));
      check(smoothed);
    }
  }
}

TEST_P(CrossEntropyTest, SpreadsANonFiniteLogitOverItsRowAlone) {
  for (const Dtype dtype : kDtypes) {
    for (const Layout& layout : {Layout{4, 5}, Layout{4, 2101}}) {
      for (const double special : kNonFinite) {
        for (const int64_t column : {int64_t{0}, layout.columns / 2, layout.columns - 1}) {
          Values logits = random_values(layout.count());
          logits[layout.columns + column] = special;
          check(make_problem(dtype, layout, {}, logits), dtype);
        }
        check(make_problem(dtype, layout, {}, Values(layout.count(), special)), dtype);
      }
    }
  }
}

TEST_P(CrossEntropyTest, PassesOnANonFiniteFactorUnlessTheRowIsIgnored) {
  const Layout layout = {4, 37};
  for (const Options options : kOptions) {
    for (const double special : kNonFinite) {
      Values logits = random_values(layout.count());
      logits.back() = special;
      const Problem problem = make_problem(Dtype::fp16, layout, options, logits);
      problem.factors.set(1, special);
      problem.factors.set(3, special);
      const Values gradient = check(problem, Dtype::fp16);
      EXPECT_EQ(std::count(gradient.end() - layout.columns, gradient.end(), 0), layout.columns);
      EXPECT_EQ(forward(problem).losses.values()[3], 0);
    }
  }
}

TEST_P(CrossEntropyTest, IgnoresOneIndexAndGivesNanForOtherStrayTargets) {
  Problem problem = random_problem(Dtype::bf16, {6, 20}, {true, 0.1F});
  problem.labels.ignore_index = 7;
  const int64_t targets[] = {7, -1, 20, kIgnored, (int64_t{1} << 40) + 3, 3};
  std::copy(std::begin(targets), std::end(targets), problem.targets);
  check(problem);
}

TEST_P(CrossEntropyTest, GivesTheGradientOfAnyRangeOfColumns) {
  const Layout layout = {9, 2400};
  const std::pair<int64_t, int64_t> ranges[] = {{0, 1},     {1, 64},     {64, 0},
                                                {64, 2200}, {2264, 136}, {2399, 1}};
  for (const Options options : kOptions) {
    const Problem problem = random_problem(Dtype::bf16, layout, options);
    problem.targets[2] = 64;
    problem.targets[4] = 2264;
    const Values whole = reference(problem).gradient;
    const Forward results = forward(problem);
    for (const auto& [first, columns] : ranges) {
      Rows range = problem.logits.rows;
      range.data = static_cast<const uint16_t*>(range.data) + first;
      range.columns = columns;
      const Array out = output(Dtype::fp32, layout.rows * columns);
      backend()->cross_entropy_gradient(range, problem.labels,
                                        {results.scales, problem.factors.floats(), first},
                                        {out.data, out.dtype});
      Values expected;
      for (int64_t i = 0; i < out.count; ++i) {
        expected.push_back(whole[i / columns * layout.columns + first + i % columns]);
      }
      EXPECT_TRUE(holds_rounded(out, expected, kTolerance)) << columns << " from " << first;
    }
  }
}

TEST_P(CrossEntropyTest, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Problem problem = random_problem(Dtype::bf16, {23, 2501}, {true, 0.1F});
  const Forward alone = forward(problem, 1);
  const Values gradient = backward(problem, alone, Dtype::fp32, 1).values();
  for (const int threads : {2, 5}) {
    const Forward shared = forward(problem, threads);
    EXPECT_TRUE(holds(shared.losses, alone.losses.values()));
    EXPECT_TRUE(holds(backward(problem, shared, Dtype::fp32, threads), gradient));
  }
}

TEST_P(CrossEntropyTest, RejectsMixedHalfTypesAndColumnsThatAreNotClasses) {
  Problem problem = random_problem(Dtype::fp16, {2, 8});
  const Forward results = forward(problem);
  EXPECT_THROW(backward(problem, results, Dtype::bf16), std::invalid_argument);
  problem.labels.classes = 7;
  EXPECT_THROW(forward(problem), std::invalid_argument);
  EXPECT_THROW(backward(problem, results, Dtype::fp16), std::invalid_argument);
}

INSTANTIATE_TEST_SUITE_P(, CrossEntropyTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
