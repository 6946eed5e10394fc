#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include "support/kernel_test.h"
#include "support/update_rules.h"

namespace mezzo::kernels::test {
namespace {

constexpr double kTolerance = 2e-6;

struct Parameter {
  Array weight;
  Array gradient;
  Array momentum;
  Array variance;
  Array max_variance;
  Array rounded;
  int64_t step;

  UpdateItem item() const {
    return {weight.floats(),       gradient.data, momentum.floats(), variance.floats(),
            max_variance.floats(), rounded.data,  weight.count,      step};
  }
};

struct Snapshot {
  explicit Snapshot(const Parameter& parameter)
      : weight(parameter.weight.values()),
        gradient(parameter.gradient.values()),
        momentum(parameter.momentum.values()),
        variance(parameter.variance.values()),
        max_variance(parameter.max_variance.values()),
        rounded(parameter.rounded.values()),
        rounded_type(parameter.rounded.dtype) {}

  template <typename Rule>
  void advance(const Rule& rule, double clip_factor, int64_t step) {
    std::vector<State> states;
    Values clipped;
    for (size_t i = 0; i < weight.size(); ++i) {
      if (!rounded.empty() && rounded[i] != round_to(rounded_type, weight[i])) {
        weight[i] = rounded[i];
      }
      states.push_back({weight[i], momentum[i], variance[i], max_variance[i]});
      clipped.push_back(gradient[i] * clip_factor);
    }
    apply_reference(rule, states, clipped, static_cast<double>(step));
    for (size_t i = 0; i < weight.size(); ++i) {
      weight[i] = states[i].weight;
      momentum[i] = states[i].momentum;
      variance[i] = states[i].variance;
      max_variance[i] = states[i].max_variance;
    }
  }

  Values weight;
  Values gradient;
  Values momentum;
  Values variance;
  Values max_variance;
  Values rounded;
  Dtype rounded_type;
};

class UpdateTest : public KernelTest {
 protected:
  /// Every fifth rounded weight has been written to.
  Parameter random_parameter(UpdateTypes types, const Shape& shape, int64_t step,
                             bool has_rounded) {
    const int64_t count = shape.count;
    const Array weight = array(Dtype::fp32, random_values(count), shape.offset(0));
    Values rounded = has_rounded ? weight.values() : Values();
    for (size_t i = 0; i < rounded.size(); i += 5) rounded[i] = 3;
    return {weight,
            array(types.gradient, random_values(count), shape.offset(1)),
            array(Dtype::fp32, random_values(count), shape.offset(2)),
            array(Dtype::fp32, random_values(count, lowest_variance, lowest_variance + 1.9),
                  shape.offset(3)),
            array(Dtype::fp32, random_values(count, 0.1, 2), shape.offset(4)),
            array(types.rounded, rounded, shape.offset(5)),
            step};
  }

  /// About to take its first step, with the same values in every element.
  Parameter uniform_parameter(double weight, double gradient, int64_t count = 35) {
    const auto filled = [&](double value) { return array(Dtype::fp32, Values(count, value)); };
    return {filled(weight), filled(gradient), filled(0), filled(0), filled(0), {}, 1};
  }

  template <typename Rule>
  void expect_update(const Rule& rule, const std::vector<Parameter>& parameters,
                     UpdateGate gate = {}) {
    std::vector<UpdateItem> items(parameters.size());
    std::transform(parameters.begin(), parameters.end(), items.begin(),
                   [](const Parameter& parameter) { return parameter.item(); });
    std::vector<Snapshot> snapshots(parameters.begin(), parameters.end());
    rule.run(*backend(), items, {parameters[0].gradient.dtype, parameters[0].rounded.dtype}, gate);

    const bool skipped = gate.summary != nullptr && gate.summary->culprit >= 0;
    const double clip_factor =
        gate.summary != nullptr && gate.clips ? gate.summary->clip_factor : 1;
    const double tolerance = skipped ? 0 : kTolerance;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Parameter& actual = parameters[i];
      Snapshot& expected = snapshots[i];
      SCOPED_TRACE(testing::Message() << name_of(actual.gradient.dtype) << " item " << i);
      if (!skipped) expected.advance(rule, clip_factor, actual.step);
      if (!skipped && actual.rounded.count > 0) expected.rounded = actual.weight.values();
      ASSERT_TRUE(holds_nearly(actual.weight, expected.weight, tolerance));
      ASSERT_TRUE(holds_nearly(actual.momentum, expected.momentum, tolerance));
      ASSERT_TRUE(holds_nearly(actual.variance, expected.variance, tolerance));
      ASSERT_TRUE(holds_nearly(actual.max_variance, expected.max_variance, tolerance));
      if (gate.stores_clipped && !skipped) {
        for (double& value : expected.gradient)
          value = round_to(actual.gradient.dtype, static_cast<float>(value * clip_factor));
      }
      ASSERT_TRUE(holds(actual.gradient, expected.gradient));
      ASSERT_TRUE(holds(actual.rounded, expected.rounded));
    }
  }

  /// Checks a rule for every dtype, on every shape, on non-finite input and behind every gate.
  template <typename Rule>
  void expect_rule(const Rule& rule) {
    constexpr int64_t kSteps[] = {1, 2, 2, 30, int64_t{1} << 33};
    for (const UpdateTypes types :
         {UpdateTypes{Dtype::fp32, Dtype::fp32}, UpdateTypes{Dtype::fp32, Dtype::fp16},
          UpdateTypes{Dtype::fp32, Dtype::bf16}, UpdateTypes{Dtype::fp16, Dtype::fp16},
          UpdateTypes{Dtype::bf16, Dtype::bf16}}) {
      std::vector<Parameter> parameters;
      for (const Shape& shape : awkward_shapes()) {
        const size_t index = parameters.size();
        parameters.push_back(random_parameter(types, shape, kSteps[index % 5], index % 7 != 0));
      }
      expect_update(rule, parameters);

      for (const int64_t step : {1, 3}) {
        for (Array Parameter::* stream : {&Parameter::weight, &Parameter::gradient,
                                          &Parameter::momentum, &Parameter::max_variance}) {
          const Parameter parameter = random_parameter(types, {35}, step, true);
          for (const int64_t first : {1, 32}) {
            for (int i = 0; i < 3; ++i) {
              (parameter.*stream).set(first + i, kNonFinite[i]);
              if (stream == &Parameter::weight) parameter.rounded.set(first + i, kNonFinite[i]);
            }
          }
          expect_update(rule, {parameter});
        }
      }

      for (const UpdateGate gate :
           {UpdateGate{summary_with(0.3F, -1), true}, UpdateGate{summary_with(0.3F, -1), false},
            UpdateGate{summary_with(NAN, 0), true}, UpdateGate{summary_with(1, 5), false},
            UpdateGate{nullptr, true}, UpdateGate{summary_with(0.3F, -1), true, true},
            UpdateGate{summary_with(0.3F, 0), true, true}}) {
        expect_update(rule, {random_parameter(types, {35}, 2, true)}, gate);
      }
    }
  }

  double lowest_variance = 0.1;
};

// The rates, decays and epsilons are large, so that each term matters far beyond the tolerance.
TEST_P(UpdateTest, Adam) { expect_rule(AdamRule{{0.1, 0.9, 0.999, 1e-8}}); }
TEST_P(UpdateTest, AdamWithDecay) { expect_rule(AdamRule{{0.1, 0.8, 0.9, 0.05, 0.2}}); }
TEST_P(UpdateTest, AdamW) { expect_rule(AdamRule{{0.1, 0.8, 0.9, 0.05, 0.2, true}}); }
TEST_P(UpdateTest, AmsGrad) { expect_rule(AdamRule{{0.1, 0.8, 0.9, 0.05, 0.2, true}, true}); }
TEST_P(UpdateTest, Sgd) { expect_rule(SgdRule{{0.1}}); }
TEST_P(UpdateTest, SgdWithDampening) { expect_rule(SgdRule{{0.1, 0.9, 0.3, 0.2}}); }
TEST_P(UpdateTest, SgdWithNesterov) { expect_rule(SgdRule{{0.1, 0.9, 0, 0.2, true}}); }
TEST_P(UpdateTest, Adagrad) { expect_rule(AdagradRule{{0.1}}); }
TEST_P(UpdateTest, AdagradWithDecays) { expect_rule(AdagradRule{{0.1, 0.3, 0.05, 0.2}}); }
TEST_P(UpdateTest, RmsProp) { expect_rule(RmsPropRule{{0.1}}); }
TEST_P(UpdateTest, RmsPropWithMomentum) { expect_rule(RmsPropRule{{0.1, 0.8, 0.05, 0.2, 0.7}}); }
TEST_P(UpdateTest, Lion) { expect_rule(LionRule{{0.1}}); }
TEST_P(UpdateTest, LionWithDecay) { expect_rule(LionRule{{0.1, 0.6, 0.8, 0.2}}); }
TEST_P(UpdateTest, Lamb) { expect_rule(LambRule{{0.1}}); }
TEST_P(UpdateTest, LambWithDecay) { expect_rule(LambRule{{0.1, 0.8, 0.9, 0.05, 0.2}}); }

TEST_P(UpdateTest, LambWithNarrowBoundsAndEpsilonInsideAndNoCorrection) {
  expect_rule(LambRule{{0.1, 0.8, 0.9, 0.05, 0.2, 1.1, 1.3, false, true}});
}

TEST_P(UpdateTest, CenteredRmsProp) {
  lowest_variance = 5;  // Above the square of any mean, as in a real run.
  expect_rule(RmsPropRule{{0.1, 0.8, 0.05, 0.2, 0.7}, /*centered=*/true});
}

TEST_P(UpdateTest, AdamWithoutCorrection) {
  expect_rule(AdamRule{{0.1, 0.8, 0.9, 0.05, 0.2, false, false}});
}

TEST_P(UpdateTest, LionTakesTheSignOfZeroAsZeroAndOfTinyValuesAsOne) {
  for (const double gradient : {0.0, -0.0, 1e-30, -1e-30}) {
    const Parameter parameter = uniform_parameter(1, gradient);
    backend()->lion({parameter.item()}, {}, {0.25}, {});
    const double expected = gradient == 0 ? 1 : 1 - std::copysign(0.25, gradient);
    EXPECT_TRUE(holds(parameter.weight, Values(35, expected))) << gradient;
  }
}

TEST_P(UpdateTest, LambGivesEachTensorItsOwnRatio) {
  struct Case {
    double weight;
    double gradient;
    double expected;
  };
  // With no averaging each direction is 1 or 0, so the ratio is the weight: within the bounds,
  // above, below, with a zero norm on each side, and with squares that overflow fp32.
  const std::vector<Case> cases = {{3, 7, 1.5},  {100, 7, 98}, {0.5, 7, -0.5},
                                   {0, 7, -0.5}, {3, 0, 3},    {0x1p100, 7, 0x1p100}};
  std::vector<Parameter> parameters;
  std::vector<UpdateItem> items;
  for (const Case& one : cases) {
    parameters.push_back(uniform_parameter(one.weight, one.gradient));
    items.push_back(parameters.back().item());
  }
  backend()->lamb(items, {}, {0.5, 0, 0, 1e-20, 0, /*min_trust_ratio=*/2, 4}, {});
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_TRUE(holds_nearly(parameters[i].weight, Values(35, cases[i].expected), kTolerance)) << i;
  }
}

TEST_P(UpdateTest, LambDoesNotDependOnTheNumberOfThreads) {
  const Values weight = random_values(100003);
  const Values gradient = random_values(100003);
  const auto weight_after = [&](int threads) {
    Parameter parameter = uniform_parameter(0, 0, 100003);
    parameter.weight = array(Dtype::fp32, weight);
    parameter.gradient = array(Dtype::fp32, gradient);
    backend(threads)->lamb({parameter.item()}, {}, {1}, {});
    return parameter.weight;
  };
  const Values expected = weight_after(1).values();
  for (const int threads : {2, 5}) EXPECT_TRUE(holds(weight_after(threads), expected));
}

TEST_P(UpdateTest, LambMomentsGivesEachItemItsSumsOrZerosBehindAShutGate) {
  std::vector<UpdateItem> items;
  for (const Shape& shape : awkward_shapes()) {
    items.push_back(uniform_parameter(/*weight=*/3, /*gradient=*/8, shape.count).item());
  }
  // With no averaging each direction is 1, and the decay adds 3.
  const LambOptions options = {0.5, 0, 0, 0, /*weight_decay=*/1};
  for (const int32_t culprit : {0, -1}) {
    double* sums = doubles(2 * items.size());
    backend()->lamb_moments(items, {}, options, {summary_with(1, culprit)}, sums);
    for (size_t i = 0; i < items.size(); ++i) {
      const double count = culprit < 0 ? static_cast<double>(items[i].count) : 0;
      ASSERT_EQ(sums[2 * i], 9 * count) << i;
      ASSERT_EQ(sums[2 * i + 1], 16 * count) << i;
    }
  }
}

TEST_P(UpdateTest, LambInShardsThatShareTheirSumsIsLambOnTheWhole) {
  const LambRule rule{{0.1, 0.8, 0.9, 0.05, 0.2}};
  const Parameter whole = random_parameter({}, {1001}, 2, false);
  Snapshot expected(whole);
  expected.advance(rule, 1, whole.step);
  std::vector<UpdateItem> shards;
  for (const auto& [begin, end] : {std::pair(0, 3), std::pair(3, 3), std::pair(3, 1001)}) {
    shards.push_back({whole.weight.floats() + begin, whole.gradient.floats() + begin,
                      whole.momentum.floats() + begin, whole.variance.floats() + begin, nullptr,
                      nullptr, end - begin, whole.step});
  }
  double* sums = doubles(6);
  backend()->lamb_moments(shards, {}, rule.options, {}, sums);
  for (int i = 0; i < 2; ++i) {
    sums[i] = sums[i + 2] = sums[i + 4] = sums[i] + sums[i + 2] + sums[i + 4];
  }
  backend()->lamb_step(shards, {}, rule.options, {}, sums);
  EXPECT_TRUE(holds_nearly(whole.weight, expected.weight, kTolerance));
}

TEST_P(UpdateTest, RefusesGradientsAndWeightsOfDifferent16BitTypes) {
  EXPECT_THROW(backend()->sgd({}, {Dtype::fp16, Dtype::bf16}, {}, {}), std::invalid_argument);
}

TEST_P(UpdateTest, AdamStartsFromZeroStateWithGradientsOfAnySize) {
  Parameter parameter = random_parameter({}, {35}, 1, false);
  for (int64_t i = 0; i < 35; ++i) {
    parameter.gradient.set(i, i % 7 == 0 ? 0 : std::pow(-2.5, -i));
    parameter.momentum.set(i, 0);
    parameter.variance.set(i, 0);
  }
  for (; parameter.step <= 5; ++parameter.step) expect_update(AdamRule{{1}}, {parameter});
}

INSTANTIATE_TEST_SUITE_P(, UpdateTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
