// Each op that can be deferred gives LibTorch's own values, types, strides and gradients.
#include "fused.h"

namespace mezzo::test {
namespace {

using Operation = std::function<Tensor(const Tensor&, const Tensor&)>;

#define OPERATION(...)                                                                \
  {#__VA_ARGS__,                                                                      \
   []([[maybe_unused]] const Tensor& x, [[maybe_unused]] const Tensor& y) -> Tensor { \
     return __VA_ARGS__;                                                              \
   }}

const std::vector<std::pair<const char*, Operation>>& pointwise_operations() {
  // clang-format off
  static const std::vector<std::pair<const char*, Operation>> all{
      OPERATION(x.abs()), OPERATION(x.cos()), OPERATION(x.erf()), OPERATION(x.exp()),
      OPERATION(x.expm1()), OPERATION(x.log()), OPERATION(x.log1p()), OPERATION(-x),
      OPERATION(x.sigmoid()), OPERATION(x.sin()), OPERATION(x.sqrt()), OPERATION(x.tanh()),
      OPERATION(x.rsqrt()), OPERATION(x.reciprocal()), OPERATION(x.sign()),
      OPERATION(x.pow(2)), OPERATION(x.pow(3)), OPERATION(x.pow(0.5)), OPERATION(x.pow(-0.5)),
      OPERATION(x.pow(-1)), OPERATION(x.pow(-2)), OPERATION(x + y), OPERATION(x.add(y, 3)),
      OPERATION(x - 2), OPERATION(2 - x), OPERATION(2 / x), OPERATION(torch::zeros_like(x) + y), OPERATION(torch::rsub(x, y, 2)), OPERATION(x * y),
      OPERATION(x / y), OPERATION(x / 3), OPERATION(x.maximum(y)), OPERATION(x.minimum(y)),
      OPERATION(x.addcmul(y, x, 2)), OPERATION(x.addcdiv(x, y, 2)), OPERATION(x < y),
      OPERATION(x > 0.5), OPERATION(x <= y), OPERATION(x >= 3), OPERATION(x == y), OPERATION(x != 0),
      OPERATION((x > 0) & (y > 0)), OPERATION((x > 0).logical_or(y > 0)), OPERATION(~(x > 0)),
      OPERATION(x * (y > 0)), OPERATION(torch::where(x > y, x, y)), OPERATION(x.masked_fill(y > 0, -1e4)),
      OPERATION(x.clamp(-1, 2)), OPERATION(x.clamp_min(1)), OPERATION(x.clamp_max(1)),
      OPERATION(torch::hardtanh(x)), OPERATION(x.relu()), OPERATION(torch::leaky_relu(x, 0.2)),
      OPERATION(torch::silu(x)), OPERATION(torch::mish(x)), OPERATION(torch::hardsigmoid(x)),
      OPERATION(torch::hardswish(x)), OPERATION(torch::gelu(x)), OPERATION(torch::gelu(x, "tanh")),
      OPERATION(torch::elu(x, 2)), OPERATION(torch::selu(x)), OPERATION(torch::softplus(x, 2, 5)),
      OPERATION(x.clone().relu_()), OPERATION([&] { Tensor z = x * 1; return torch::elu_(z); }()),
      OPERATION((x * 1).copy_(y)), OPERATION(x.to(torch::kBool)), OPERATION(x.contiguous() * 1)};
  // clang-format on
  return all;
}

const std::vector<std::pair<const char*, Operation>>& other_operations() {
  // clang-format off
  static const std::vector<std::pair<const char*, Operation>> all{
      OPERATION(x.sum()), OPERATION(x.sum(std::vector<int64_t>{0, 2})), OPERATION(x.mean()), OPERATION(x.mean(-1, true)),
      OPERATION(x.amax(1)), OPERATION(x.var(0)), OPERATION(x.std({1, 2}, false, true)),
      OPERATION(x.norm(2, -1)), OPERATION(x.contiguous().softmax(-1)),
      OPERATION(x.contiguous().log_softmax(2)), OPERATION(torch::cat({x, x * y, -x}, 1)),
      OPERATION(torch::stack({x, -x}, -1)), OPERATION(x.slice(2, 1, -1) * 2), OPERATION(x[-1] * 2),
      OPERATION(torch::layer_norm(x, {5}, y * 2, y))};
  // clang-format on
  return all;
}

#undef OPERATION

class Formulas : public Fused {
 protected:
  void SetUp() override {
    Fused::SetUp();
    if (!IsSkipped()) lower_a_product();
  }

  static bool are_close(const Tensor& actual, const Tensor& expected) {
    return actual.scalar_type() == expected.scalar_type() && actual.sizes() == expected.sizes() &&
           actual.to(torch::kFloat)
               .allclose(expected.to(torch::kFloat), 2e-5, 2e-6, /*equal_nan=*/true);
  }

  /// The result, and then the gradients if it has any.
  static std::vector<Tensor> outcome_of(const Operation& operation, const Tensor& x,
                                        const Tensor& y, bool defers) {
    const std::vector<Tensor> leaves{x.detach().requires_grad_(), y.detach().requires_grad_()};
    const auto run = [&] {
      Tensor result = operation(leaves[0] * 1, leaves[1] * 1);
      EXPECT_EQ(is_deferred(result), defers);
      return result;
    };
    std::vector<Tensor> outcome{defers ? autocast(run) : run()};
    if (!outcome[0].requires_grad()) return outcome;
    const Tensor seed =
        torch::linspace(0.5, 1, outcome[0].numel(), device()).view(outcome[0].sizes());
    defers ? backward((outcome[0] * seed).sum()) : (outcome[0] * seed).sum().backward();
    for (const Tensor& leaf : leaves) {
      if (leaf.grad().defined()) outcome.push_back(leaf.grad());
    }
    return outcome;
  }

  static void expect_like_libtorch(const Operation& operation, const Tensor& x, const Tensor& y) {
    const std::vector<Tensor> actual = outcome_of(operation, x, y, /*defers=*/true);
    const std::vector<Tensor> expected = outcome_of(operation, x, y, /*defers=*/false);
    ASSERT_EQ(actual.size(), expected.size());
    EXPECT_TRUE(detail::compat::has_same_layout(actual[0], expected[0]));
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(are_close(actual[i], expected[i])) << i << "\n"
                                                     << actual[i] << "\n"
                                                     << expected[i];
  }

  static std::vector<Tensor> leaves_for_norm(torch::IntArrayRef sizes, torch::MemoryFormat format) {
    return {(randn(sizes) + 3).contiguous(format).requires_grad_(), parameter({sizes[1]}),
            parameter({sizes[1]})};
  }
};
MEZZO_TEST_ON(Formulas, "cpu_bf16", "cuda_bf16");

TEST_P(Formulas, GiveLibTorchsResultsOnAnyLayout) {
  const Tensor x = randn({5, 3, 4}).permute({2, 1, 0}) * 2, y = randn({5});
  for (const auto* operations : {&pointwise_operations(), &other_operations()}) {
    for (const auto& [text, operation] : *operations) {
      SCOPED_TRACE(text);
      expect_like_libtorch(operation, x, y);
    }
  }
  EXPECT_EQ(failed_comparisons(), 0);
}

TEST_P(Formulas, GiveLibTorchsResultsAtKinksAndExtremes) {
  const Tensor x = torch::tensor(
      {0.0, 1.0, -1.0, 2.0, 3.0, -3.0, 0.5, 1e-10, 30.0, -30.0, 200.0, -200.0}, device());
  for (const auto& [text, operation] : pointwise_operations()) {
    SCOPED_TRACE(text);
    expect_like_libtorch(operation, x, x.roll(1).index_fill(0, torch::tensor({4}, device()), 3));
  }
}

TEST_P(Formulas, PassNaNOnAsLibTorchDoes) {
  const Tensor x = full({4}, std::nan("")), y = torch::tensor({0.0, 1.0, -1.0, 2.0}, device());
  for (const auto& [text, operation] : pointwise_operations()) {
    SCOPED_TRACE(text);
    EXPECT_TRUE(
        are_close(outcome_of(operation, x, y, true)[0], outcome_of(operation, x, y, false)[0]));
  }
}

TEST_P(Formulas, RoundWhereSixteenBitOpsWould) {
  const Tensor x = (randn({6, 7}) * 50).to(low()).requires_grad_(), y = randn({7}).to(low());
  const auto formula = [&] {
    return (x.neg() * y).relu().to(torch::kFloat).to(torch::kHalf) * (x.neg() < 0.1);
  };
  const Tensor expected = formula().to(torch::kFloat);
  EXPECT_TRUE(autocast(formula).to(torch::kFloat).equal(expected));
}

TEST_P(Formulas, BatchNormFollowsFp64AndKeepsItsStatistics) {
  for (const auto format : {torch::MemoryFormat::Contiguous, torch::MemoryFormat::ChannelsLast}) {
    for (const bool trains : {true, false}) {
      const Tensor mean = randn({6}), variance = randn({6}).abs() + 0.5;
      const Tensor exact_mean = mean.to(torch::kDouble),
                   exact_variance = variance.to(torch::kDouble);
      const auto norm = [&](const std::vector<Tensor>& all, const Tensor& a, const Tensor& b) {
        return torch::batch_norm(all[0] * 1, all[1], all[2], a, b, trains, 0.3, 1e-3, true).relu();
      };
      expect_like_fp64(
          [&](auto& all) { return autocast([&] { return norm(all, mean, variance); }); },
          [&](auto& all) { return norm(all, exact_mean, exact_variance); },
          leaves_for_norm({3, 6, 4, 5}, format), 1e-5);
      EXPECT_TRUE(near(mean, exact_mean.to(torch::kFloat), 1e-6));
      EXPECT_TRUE(near(variance, exact_variance.to(torch::kFloat), 1e-6));
    }
  }
}

TEST_P(Formulas, GroupAndInstanceNormsFollowFp64) {
  const Formula forms[] = {
      [](auto& all) { return torch::silu(torch::group_norm(all[0] * 1, 2, all[1], all[2])); },
      [](auto& all) {
        return torch::group_norm(all[0] * all[1][0], 6).sin() + all[1].sum() * all[2][0];
      },
      [](auto& all) { return torch::group_norm(all[0].flatten(2) * 1, 1, all[1], all[2]); },
      [](auto& all) {
        return torch::instance_norm(all[0] * 1, all[1], all[2], {}, {}, true, 0.1, 1e-5, true);
      }};
  for (const auto format : {torch::MemoryFormat::Contiguous, torch::MemoryFormat::ChannelsLast}) {
    for (const Formula& form : forms) {
      SCOPED_TRACE(&form - forms);
      expect_like_fp64([&](auto& all) { return autocast([&] { return form(all); }); }, form,
                       leaves_for_norm({3, 6, 4, 5}, format), 5e-5);
    }
  }
}

TEST_P(Formulas, ANormsVarianceSurvivesALargeMean) {
  const Tensor x = (randn({8, 4, 16, 16}) + 3000).requires_grad_();
  const Tensor mean = full({4}, 0), variance = full({4}, 0);
  autocast([&] { return torch::batch_norm(x * 1, {}, {}, mean, variance, true, 1, 1e-5, true); });
  EXPECT_TRUE(near(variance, x.to(torch::kDouble).var({0, 2, 3}).to(torch::kFloat), 1e-5));
}

TEST_P(Formulas, BadCallsGetLibTorchsErrorsAtOnce) {
  const AutocastGuard region;
  const Tensor x = parameter({2, 3}) * 1;
  EXPECT_THROW(x + x.t(), c10::Error);
  EXPECT_THROW(x.sum(2), c10::Error);
  EXPECT_THROW(x.sum(std::vector<int64_t>{0, -2}), c10::Error);
  EXPECT_THROW(torch::cat({x, x.t()}), c10::Error);
  EXPECT_THROW(x - (x > 0), c10::Error);
  EXPECT_THROW(torch::where(x, x, x), c10::Error);
  EXPECT_THROW((x.sum(0) * 1).add_(x), c10::Error);
  EXPECT_THROW((x > 0).mul_(x.detach()), c10::Error);
  EXPECT_THROW(torch::gelu(x, "fast"), c10::Error);
}

}  // namespace
}  // namespace mezzo::test
