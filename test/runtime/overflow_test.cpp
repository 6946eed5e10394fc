#include "fixture.h"

namespace mezzo::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

void overflow(const Tensor& weight) { backward((weight * INFINITY).sum()); }

class Overflow : public OnDevice {};
MEZZO_TEST_EVERYWHERE(Overflow);

TEST_P(Overflow, ASkippedStepChangesNothing) {
  const Tensor broken = parameter({3}), fine = parameter({3});
  optim::AdamW optimizer({fine, broken}, 0.1);
  const auto everything = [&] {
    std::vector<Tensor> parts{broken.detach(), fine.detach()};
    for (const auto& [key, slot] : optimizer.state()) {
      const auto& state = static_cast<const optim::AdamWParamState&>(*slot);
      parts.insert(parts.end(), {state.exp_avg(), state.exp_avg_sq(),
                                 full({1}, static_cast<double>(state.step()))});
    }
    return torch::cat(parts);
  };
  for (int round = 1; round <= 2; ++round) {
    const Tensor before = everything();
    backward(fine.sum());
    overflow(broken);
    EXPECT_TRUE(step(optimizer).skipped());
    EXPECT_TRUE(everything().equal(before));
    EXPECT_EQ(skipped_steps(), round);

    optimizer.zero_grad();
    backward((fine + broken).sum());
    EXPECT_FALSE(step(optimizer).skipped());
    EXPECT_FALSE(everything().equal(before));
  }
}

TEST_P(Overflow, AProgramThatGuardsItsOwnStepStillFindsAScale) {
  for (const bool set_to_none : {true, false}) {
    restart(precision_name());
    const Tensor weight = full({1, 1}, 1).requires_grad_();
    optim::SGD optimizer({weight}, 1e-3);
    int steps = 0;
    for (int i = 0; i < 12; ++i) {
      optimizer.zero_grad(set_to_none);
      const double factor = i < 4 ? INFINITY : 100;
      backward(factor * autocast([&] { return weight.mm(full({1, 1}, 1)); }).sum());
      if (i == 3 && is_fp16()) EXPECT_EQ(loss_scale(), 16384);
      if (std::isfinite(clip_grad_norm_(weight, 1e9).value())) steps += step(optimizer);
    }
    EXPECT_EQ(steps, 8);
    EXPECT_NEAR(weight.item<double>(), 1 - 0.1 * steps, 1e-5);
  }
}

TEST_P(Overflow, AnUnfusedOptimizerIsNotCalled) {
  const Tensor weight = parameter({2});
  struct OwnAdam : optim::Adam {
    using Adam::Adam;
  };
  OwnAdam optimizer({weight});
  overflow(weight);
  EXPECT_FALSE(step(optimizer));
  EXPECT_TRUE(optimizer.state().empty());
}

TEST_P(Overflow, ClippingByValueCannotHideIt) {
  const Tensor weight = parameter({2});
  optim::SGD first({weight}, 0.1), second({weight}, 0.1);
  overflow(weight);
  nn::utils::clip_grad_value_(weight, 1);
  backward(weight.sum());
  EXPECT_FALSE(step(first));
  EXPECT_FALSE(step(second));
  weight.mutable_grad() = full({2}, 1);
  EXPECT_TRUE(step(first));
}

TEST_P(Overflow, IsFoundWhenItComesAfterBackward) {
  const Tensor weight = parameter({2});
  optim::SGD optimizer({weight}, 0.1);
  backward(weight.sum());
  mezzo::clip_grad_norm_(weight, 1);
  weight.grad().data().fill_(NAN);
  EXPECT_FALSE(step(optimizer));
}

TEST_P(Overflow, EachOptimizerLooksAtItsOwnAndClearingForgets) {
  for (const bool set_to_none : {true, false}) {
    const Tensor generator = parameter({2}), critic = parameter({2});
    optim::SGD generator_optimizer({generator}, 0.1), critic_optimizer({critic}, 0.1);
    backward((generator + critic * INFINITY).sum());
    EXPECT_TRUE(step(generator_optimizer));
    critic_optimizer.zero_grad(set_to_none);
    backward(critic.sum());
    EXPECT_TRUE(step(critic_optimizer));
  }
}

TEST_P(Overflow, IsForgottenWhenAnUnusedGradientIsZeroedThroughData) {
  const Tensor expert = parameter({2}), shared = parameter({2});
  optim::SGD optimizer({expert, shared}, 0.1);
  overflow(expert);
  EXPECT_FALSE(step(optimizer));
  expert.grad().data().zero_();
  backward(shared.sum());
  EXPECT_TRUE(step(optimizer));
}

TEST_P(Overflow, ThatPersistsStopsTheRunAndNamesTheParameter) {
  auto model = on_device(nn::Sequential(nn::Linear(2, 2), nn::Linear(2, 2)));
  attach(model);
  optim::Adam optimizer(model->parameters());
  int steps = 0;
  const std::string message = thrown_by([&] {
    for (; steps < 100; ++steps) {
      optimizer.zero_grad();
      backward(model->parameters()[0].sum());
      overflow(model->parameters()[3]);
      mezzo::clip_grad_norm_(model->parameters(), 1);
      step(optimizer);
      skipped_steps();
    }
  });
  EXPECT_THAT(message, AllOf(HasSubstr("'1.bias'"),
                             HasSubstr(is_fp16() ? "MEZZO_PRECISION=bf16" : "check the data")));
  // fp16: one overflow is forgiven, and ten halve 1024 to 1.
  EXPECT_EQ(steps + 1, is_fp16() ? 12 : 20);
}

class Scale : public OnDevice {};
MEZZO_TEST_UNDER_FP16(Scale);

TEST_P(Scale, MovesOncePerUpdateHoweverManyOptimizersStep) {
  restart("fp16", {/*initial_scale=*/64, 1, 1e6, /*growth_interval=*/2, /*hysteresis=*/1});
  const Tensor a = parameter({1}), b = parameter({1}), c = parameter({1});
  std::vector<double> scales;
  for (const bool overflows : {true, false, false, false}) {
    for (const Tensor& weight : {a, b, c}) weight.mutable_grad().reset();
    backward(c + (a + b) * (overflows ? INFINITY : 1));
    for (const Tensor& weight : {a, b, c}) {
      optim::SGD optimizer({weight}, 0.1);
      step(optimizer);
    }
    scales.push_back(loss_scale());
  }
  EXPECT_THAT(scales, testing::ElementsAre(32, 32, 32, 64));
}

TEST_P(Scale, FallsUntilARealRegionFits) {
  restart("fp16");
  const Tensor weight = full({1, 1}, 1).requires_grad_(), input = full({1, 1}, 100);
  optim::SGD optimizer({weight}, 0.01);
  do {
    optimizer.zero_grad();
    const Tensor output = autocast([&] { return input.mm(weight); });
    output.register_hook([](const Tensor& gradient) { return gradient.clamp(-1, 1); });
    backward(output);
  } while (step(optimizer).skipped());
  EXPECT_EQ(loss_scale(), 512);
  EXPECT_EQ(skipped_steps(), 0);
  EXPECT_NEAR(weight.item<float>(), 0, 1e-6);
}

TEST_P(Scale, AClampingHookCannotHideAnOverflow) {
  restart("fp16", kernels::LossScalePolicy::fixed(kScale));
  const Tensor weight = full({1, 1}, 1).requires_grad_();
  weight.register_hook([](const Tensor& gradient) { return gradient.clamp(-1, 1); });
  optim::SGD optimizer({weight}, 0.01);
  backward(autocast([&] { return full({1, 1}, 100).mm(weight); }));
  EXPECT_TRUE(step(optimizer).skipped());
}

}  // namespace
}  // namespace mezzo::test
