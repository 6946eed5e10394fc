#include <cmath>
#include <cstdint>
#include <stdexcept>

#include "support/matrix_test.h"

namespace mezzo::kernels::test {
namespace {

constexpr double kTolerance = 1e-5;

struct Options {
  bool centers = true;
  bool has_weight = true;
  bool has_bias = true;
};

constexpr Options kOptions[] = {
    {true, true, true}, {true, false, false}, {false, true, false}, {false, false, true}};

/// The output has the type of its gradient.
struct Problem {
  Layout layout;
  TestMatrix input;
  TestMatrix gradient;
  Array weight;
  Array bias;
  Norm norm;
};

template <typename Storage>
struct Results {
  Storage output;
  Storage input_gradient;
  Storage weight_gradient;
  Storage bias_gradient;
};

Results<Values> reference(const Problem& problem) {
  const int64_t columns = problem.layout.columns;
  const auto mean_of = [&](const auto& term) {
    double sum = 0;
    for (int64_t c = 0; c < columns; ++c) sum += term(c);
    return sum / static_cast<double>(columns);
  };
  const Values weight = problem.weight.values();
  const Values bias = problem.bias.values();
  Results<Values> expected = {{}, {}, Values(columns), Values(columns)};
  for (int64_t row = 0; row < problem.layout.rows; ++row) {
    const auto x = [&](int64_t c) { return problem.input.at(row, c); };
    const double mean = problem.norm.centers ? mean_of(x) : 0;
    const double variance = mean_of([&](int64_t c) { return (x(c) - mean) * (x(c) - mean); });
    const double deviation = std::sqrt(variance + problem.norm.epsilon);
    const auto normalized = [&](int64_t c) { return (x(c) - mean) / deviation; };
    const auto seed = [&](int64_t c) { return problem.gradient.at(row, c) * weight[c]; };
    const double mean_seed = problem.norm.centers ? mean_of(seed) : 0;
    const double projection = mean_of([&](int64_t c) { return seed(c) * normalized(c); });
    for (int64_t c = 0; c < columns; ++c) {
      expected.output.push_back(normalized(c) * weight[c] + bias[c]);
      expected.input_gradient.push_back((seed(c) - mean_seed - normalized(c) * projection) /
                                        deviation);
      expected.weight_gradient[c] += problem.gradient.at(row, c) * normalized(c);
      expected.bias_gradient[c] += problem.gradient.at(row, c);
    }
  }
  return expected;
}

class NormTest : public MatrixTest {
 protected:
  Problem make_problem(std::pair<Dtype, Dtype> types, const Layout& layout, Options options,
                       const Values& input, const Values& gradient) {
    const int64_t columns = layout.columns;
    Layout wider = layout;
    wider.gap *= 2;
    Problem problem = {
        layout,
        matrix(types.first, layout, input),
        matrix(types.second, wider, gradient, 1),
        array(Dtype::fp32, options.has_weight ? random_values(columns) : Values(columns, 1),
              layout.offset(2)),
        array(Dtype::fp32, options.has_bias ? random_values(columns) : Values(columns),
              layout.offset(3)),
        {}};
    // An epsilon this large shows in the results, and keeps the shortest rows well conditioned.
    problem.norm = {options.has_weight ? problem.weight.floats() : nullptr,
                    options.has_bias ? problem.bias.floats() : nullptr, 0.01F, options.centers};
    return problem;
  }

  Problem random_problem(std::pair<Dtype, Dtype> types, const Layout& layout,
                         Options options = {}) {
    const Values input = random_values(layout.count(), -1, 3);
    return make_problem(types, layout, options, input, random_values(layout.count()));
  }

  Results<Array> run(const Problem& problem, int threads = 3) {
    const Layout& layout = problem.layout;
    const Results<Array> out = {
        output(problem.gradient.rows.type, layout.count(), layout.offset(4)),
        output(problem.input.rows.type, layout.count(), layout.offset(4)),
        output(Dtype::fp32, layout.columns, layout.offset(2)),
        output(Dtype::fp32, layout.columns, layout.offset(3))};
    backend(threads)->norm(problem.input.rows, problem.norm, {out.output.data, out.output.dtype});
    backend(threads)->norm_gradient(
        problem.input.rows, problem.norm, problem.gradient.rows,
        {out.input_gradient.data, out.weight_gradient.floats(), out.bias_gradient.floats()});
    return out;
  }

  void check(const Problem& problem) {
    SCOPED_TRACE(testing::Message() << name_of(problem.input.rows.type) << " and "
                                    << name_of(problem.gradient.rows.type) << " " << problem.layout
                                    << ", centers " << problem.norm.centers);
    const Results<Values> expected = reference(problem);
    const Results<Array> out = run(problem);
    EXPECT_TRUE(holds_rounded(out.output, expected.output, kTolerance));
    EXPECT_TRUE(holds_rounded(out.input_gradient, expected.input_gradient, kTolerance));
    EXPECT_TRUE(holds_rounded(out.weight_gradient, expected.weight_gradient, kTolerance));
    EXPECT_TRUE(holds_rounded(out.bias_gradient, expected.bias_gradient, kTolerance));
  }
};

TEST_P(NormTest, MatchesTheReference) {
  for (const auto& types : kTypePairs) {
    for (const Layout& layout : awkward_layouts()) {
      for (const Options options : kOptions) check(random_problem(types, layout, options));
    }
  }
}

TEST_P(NormTest, LosesNoDigitsToALargeMean) {
  for (const Layout& layout : {Layout{5, 13}, Layout{5, 768}, Layout{2, 20001}}) {
    const Values input = random_values(layout.count(), 998, 1002);
    check(make_problem(kTypePairs[0], layout, {}, input, random_values(layout.count())));
  }
}

TEST_P(NormTest, TurnsAConstantRowIntoTheBias) {
  const Layout layout = {1, 777};
  Problem problem = make_problem(kTypePairs[0], layout, {}, Values(777, 1000.1), Values(777));
  problem.norm.epsilon = 1e-5F;
  EXPECT_TRUE(holds_rounded(run(problem).output, problem.bias.values(), kTolerance));
}

TEST_P(NormTest, PassesOnNonFiniteValues) {
  const Layout layout = {3, 83};
  for (const Dtype dtype : kDtypes) {
    for (const double special : kNonFinite) {
      for (const int64_t column : {0, 40, 82}) {
        for (const bool centers : {true, false}) {
          const Values finite = random_values(layout.count());
          Values spoiled = random_values(layout.count());
          spoiled[layout.columns + column] = special;
          check(make_problem({dtype, dtype}, layout, {centers}, spoiled, finite));
          check(make_problem({dtype, dtype}, layout, {centers}, finite, spoiled));
        }
      }
    }
  }
}

TEST_P(NormTest, ComputesAnyOfTheGradientsAlone) {
  const Problem problem = random_problem({Dtype::fp32, Dtype::bf16}, {300, 24});
  const Results<Values> expected = reference(problem);
  for (int wanted = 0; wanted < 8; ++wanted) {
    const Array input = output(Dtype::fp32, (wanted & 1) != 0 ? problem.layout.count() : 0);
    const Array weight = output(Dtype::fp32, (wanted & 2) != 0 ? problem.layout.columns : 0);
    const Array bias = output(Dtype::fp32, (wanted & 4) != 0 ? problem.layout.columns : 0);
    backend()->norm_gradient(problem.input.rows, problem.norm, problem.gradient.rows,
                             {input.data, weight.floats(), bias.floats()});
    EXPECT_TRUE(input.count == 0 || holds_rounded(input, expected.input_gradient, kTolerance));
    EXPECT_TRUE(weight.count == 0 || holds_rounded(weight, expected.weight_gradient, kTolerance));
    EXPECT_TRUE(bias.count == 0 || holds_rounded(bias, expected.bias_gradient, kTolerance));
  }
}

TEST_P(NormTest, SumsParameterGradientsOverManyRows) {
  // Like terms, whose rounding errors in one running sum would not cancel.
  const Layout layout = {200000, 2};
  Values input(layout.count(), 1);
  for (int64_t i = 0; i < layout.count(); i += 2) input[i] = -2;
  check(make_problem(kTypePairs[0], layout, {}, input, Values(layout.count(), 0.1)));
}

TEST_P(NormTest, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Problem problem = random_problem(kTypePairs[0], {700, 77});
  const Results<Array> alone = run(problem, 1);
  for (const int threads : {2, 5}) {
    const Results<Array> shared = run(problem, threads);
    EXPECT_TRUE(holds(shared.output, alone.output.values()));
    EXPECT_TRUE(holds(shared.input_gradient, alone.input_gradient.values()));
    EXPECT_TRUE(holds(shared.weight_gradient, alone.weight_gradient.values()));
    EXPECT_TRUE(holds(shared.bias_gradient, alone.bias_gradient.values()));
  }
}

TEST_P(NormTest, RejectsMixedHalfTypesAndShapes) {
  const Rows fp16 = {nullptr, Dtype::fp16};
  const Rows bf16 = {nullptr, Dtype::bf16};
  EXPECT_THROW(backend()->norm(fp16, {}, {nullptr, Dtype::bf16}), std::invalid_argument);
  EXPECT_THROW(backend()->norm_gradient(bf16, {}, fp16, {}), std::invalid_argument);
  const Rows wider = {nullptr, Dtype::bf16, 0, 1};
  EXPECT_THROW(backend()->norm_gradient(bf16, {}, wider, {}), std::invalid_argument);
}

INSTANTIATE_TEST_SUITE_P(, NormTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
