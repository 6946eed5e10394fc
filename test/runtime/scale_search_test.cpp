#include "choosing.h"

namespace mezzo::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using Fp16 = Choosing;
MEZZO_TEST_UNDER_FP16(Fp16);

TEST_P(Fp16, AnOverflowCostsAPassAndNoStep) {
  nn::Sequential model = two_layers(0);
  nn::Sequential original = std::dynamic_pointer_cast<nn::SequentialImpl>(model->clone());
  optim::SGD optimizer(model->parameters(), 1e-6), of_original(original->parameters(), 1e-6);
  for (const double factor : {1.0, 30.0}) {
    optimizer.zero_grad();
    of_original.zero_grad();
    // The first batch's gradients must outlast the second's attempts.
    for (const double share : {1e-3, 1.0}) {
      const Tensor x = randn({kRows, kWidth});
      const Tensor y = autocast([&] { return model->forward(x); }), exact = original->forward(x);
      y.retain_grad();
      backward((y - x).square().sum() * factor * share);
      ((exact - x).square().sum() * factor * share).backward();
      EXPECT_TRUE(near(y.grad(), 2 * (exact - x).detach() * factor * share, tolerance()));
    }
    EXPECT_TRUE(
        near(model->parameters().back().grad(), original->parameters().back().grad(), tolerance()));
    EXPECT_TRUE(step(optimizer));
    of_original.step();
  }
  EXPECT_LT(loss_scale(), kScale / 16);
  EXPECT_EQ(skipped_steps(), 0);
}

TEST_P(Fp16, AForwardPassThatOverflowsIsMendedAtAnyCall) {
  nn::Sequential model = two_layers(0);
  const torch::NoGradGuard no_grad;
  Tensor x = randn({kRows, kWidth});
  for (int call = 0; call < 4; ++call) {
    if (call == 3) x[7][3] = 7e4;
    EXPECT_TRUE(near(autocast([&] { return model->forward(x); }), model->forward(x), tolerance()));
  }
  EXPECT_THAT(moved(), ElementsAre("layer 'body'"));
}

TEST_P(Fp16, SoIsAProductOfTwoActivations) {
  const Tensor x = 30 * randn({kRows, kWidth}), a = randn({kWidth, kWidth}),
               b = randn({kWidth, kWidth});
  const torch::NoGradGuard no_grad;
  const auto gated = [&] { return x.mm(a) * x.mm(b) + x.mm(b).mul_(x.mm(a)); };
  EXPECT_TRUE(near(autocast(gated), gated(), tolerance()));
}

TEST_P(Fp16, InputsThatAreNotFiniteMoveNothing) {
  nn::Sequential model = two_layers(0);
  Tensor x = randn({kRows, kWidth});
  x[0][0] = NAN;
  autocast([&] { return model->forward(x); });
  EXPECT_THAT(moved(), testing::IsEmpty());
}

TEST_P(Fp16, AGradientThatNoScaleHoldsMovesItsLayer) {
  auto layer = on_device(nn::Linear(nn::LinearOptions(kWidth, kWidth).bias(false)));
  optim::SGD optimizer(layer->parameters(), 0.01);
  for (int i = 0; i < 4; ++i) {
    Tensor x = randn({kRows, kWidth});
    x[0] = 0;
    optimizer.zero_grad();
    backward(autocast([&] {
      const Tensor h = layer(x);
      return (h / (h.abs().mean(1, true) + 1e-12) - 1).square().mean();
    }));
    EXPECT_EQ(step(optimizer).skipped(), i == 0);
  }
  ASSERT_EQ(decisions.size(), 1);
  EXPECT_THAT(decisions[0].reason, HasSubstr("lowest loss scale"));
}

TEST_P(Fp16, AGradientThatVanishesMovesItsLayer) {
  auto strong = on_device(nn::Linear(kWidth, kWidth)),
       faint = on_device(nn::Linear(kWidth, kWidth));
  const Tensor x = randn({kRows, kWidth});
  for (int i = 0; i < 2; ++i) {
    faint->zero_grad();
    backward(
        autocast([&] { return strong(x).square().mean() + 1e-10 * faint(x).square().mean(); }));
  }
  const Tensor exact =
      torch::autograd::grad({1e-10 * faint(x).square().mean()}, {faint->weight})[0];
  EXPECT_TRUE(near(faint->weight.grad(), exact, 1e-4));
  EXPECT_EQ(decisions.size(), 1);
}

struct ClippedGradient : torch::autograd::Function<ClippedGradient> {
  static Tensor forward(torch::autograd::AutogradContext* /*context*/, const Tensor& x) {
    return x.to(torch::kFloat) * 1;
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    return {gradients[0].clamp(-1e-8, 1e-8)};
  }
};

TEST_P(Fp16, TheProgramsOwnBackwardGetsTrueGradients) {
  restart("fp16", {65536});
  const Tensor weight = parameter({4, 4}), x = randn({8, 4});
  const auto loss = [&] { return ClippedGradient::apply(x.mm(weight)).sum() * 1e-7; };
  const Tensor exact = torch::autograd::grad({loss()}, {weight})[0];
  backward(autocast(loss));
  EXPECT_TRUE(near(weight.grad(), exact, tolerance()));
  backward(autocast([&] { return checkpoint([&](const Tensor& /*x*/) { return loss(); }, x); }));
  EXPECT_TRUE(near(weight.grad(), 2 * exact, tolerance()));
}

using Skips = OnDevice;
MEZZO_TEST_EVERYWHERE(Skips);

TEST_P(Skips, ARunThatSkipsMostStepsStops) {
  const auto run = [&](int period, int good_steps) {
    restart(precision_name(), kernels::LossScalePolicy::fixed(kScale));
    const Tensor weight = parameter({2});
    optim::SGD optimizer({weight}, 0.1);
    for (int i = 0; i < 90; ++i) {
      optimizer.zero_grad();
      backward(weight.sum() * (i % period < good_steps ? 1 : NAN));
      step(optimizer);
    }
    skipped_steps();
  };
  EXPECT_THAT(thrown_by([&] { run(3, 1); }), HasSubstr("21 of the last 32 steps were skipped"));
  EXPECT_EQ(thrown_by([&] { run(3, 2); }), "(did not throw)");
}

}  // namespace
}  // namespace mezzo::test
