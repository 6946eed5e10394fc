#include "fixture.h"

namespace mezzo::test {
namespace {

class Clip : public OnDevice {
 protected:
  /// Dense, transposed, strided, double, empty, missing and tied gradients.
  static std::vector<Tensor> awkward_parameters() {
    torch::manual_seed(1);
    std::vector<Tensor> parameters;
    for (const Tensor& gradient :
         {randn({70001}), randn({3, 5}).t(), randn({4, 6}).slice(1, 0, 6, 2),
          randn({3}).to(torch::kDouble), randn({0})}) {
      parameters.push_back(torch::zeros_like(gradient).requires_grad_());
      parameters.back().mutable_grad() = gradient;
    }
    parameters.push_back(parameter({2}));
    parameters.push_back(parameters[1]);
    return parameters;
  }
};
MEZZO_TEST_EVERYWHERE(Clip);

TEST_P(Clip, MatchesLibTorch) {
  for (const auto& [max_norm, norm_type] : {std::pair(1.0, 2.0), {1e6, 2.0}, {1.0, 1.0}}) {
    const auto ours = awkward_parameters(), theirs = awkward_parameters();
    const double norm = mezzo::clip_grad_norm_(ours, max_norm, norm_type);
    EXPECT_NEAR(norm, nn::utils::clip_grad_norm_(theirs, max_norm, norm_type), 1e-5 * norm);
    for (size_t i = 0; i < 5; ++i) EXPECT_TRUE(near(ours[i].grad(), theirs[i].grad(), 1e-5)) << i;
    EXPECT_FALSE(ours[5].grad().defined());
  }
}

TEST_P(Clip, TakesOneTensorAListOrNothing) {
  const Tensor a = parameter({1}), b = parameter({1});
  backward(3 * a + 4 * b);
  EXPECT_EQ(mezzo::clip_grad_norm_(a, 10).value(), 3);
  EXPECT_EQ(mezzo::clip_grad_norm_({a, b}, 10).value(), 5);
  EXPECT_EQ(mezzo::clip_grad_norm_(std::vector<Tensor>(), 10).value(), 0);
}

TEST_P(Clip, SeesWritesThatBumpNoVersion) {
  const Tensor a = parameter({1});
  backward(3 * a);
  a.grad().data().mul_(2);
  EXPECT_EQ(mezzo::clip_grad_norm_(a, 10).value(), 6);
}

TEST_P(Clip, ANonFiniteNormStopsEveryOptimizerThatItCovers) {
  for (const double norm_type : {2.0, 1.0}) {
    const Tensor fine = parameter({1}), broken = parameter({1});
    optim::AdamW optimizer({fine});
    backward(fine + broken * INFINITY);
    EXPECT_FALSE(std::isfinite(mezzo::clip_grad_norm_({fine, broken}, 1, norm_type)));
    EXPECT_TRUE(step(optimizer).skipped());
  }
}

TEST_P(Clip, OverflowIsAnErrorOnRequestOnlyWhereItIsNotRoutine) {
  const Tensor a = parameter({1});
  backward(a * INFINITY);
  const std::string message = thrown_by([&] { mezzo::clip_grad_norm_(a, 1, 2, true); });
  EXPECT_THAT(message, testing::HasSubstr(is_fp16() ? "did not throw" : "non-finite"));
}

TEST_P(Clip, TheFusedFormMovesWeightsAsTheTwoCallsDo) {
  const Tensor start = randn({300}), gradient = randn({300});
  const auto expected = start - 0.5 * gradient / gradient.norm();
  const Tensor fused = start.clone().requires_grad_(), unfused = start.clone().requires_grad_();
  struct Subclass : optim::SGD {
    using SGD::SGD;
  };
  optim::SGD sgd({fused}, 1.0);
  Subclass subclass({unfused}, 1.0);
  backward(((fused + unfused) * gradient).sum());
  step(sgd, MaxNorm{0.5});
  step(subclass, MaxNorm{0.5});
  EXPECT_TRUE(near(fused, expected, 1e-6));
  EXPECT_TRUE(near(unfused, expected, 1e-6));
}

}  // namespace
}  // namespace mezzo::test
