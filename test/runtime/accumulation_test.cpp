// A converted program whose config accumulates gradients.
#include "configured.h"

namespace mezzo::test {
namespace {

using testing::HasSubstr;

class Accumulation : public Configured {
 protected:
  void SetUp() override {
    Configured::SetUp();
    if (!IsSkipped()) convert_with(R"("gradient_accumulation_steps": 4)");
  }

  Tensor micro_loss(int64_t step) {
    return part_loss(
        [&](const Tensor& part) { return autocast([&] { return model->forward(part); }); },
        step % 4, 4);
  }
};
MEZZO_TEST_AT_EVERY_PRECISION(Accumulation);

TEST_P(Accumulation, MatchesOneLargeBatchWhereverTheLoopClearsItsGradients) {
  optim::SGD reference(original->parameters(), optim::SGDOptions(0.1).momentum(0.9));
  optim::SGD optimizer(model->parameters(), optim::SGDOptions(0.1).momentum(0.9));
  for (int step = 0; step < 16; ++step) {
    if (step < 8) optimizer.zero_grad(/*set_to_none=*/step < 4);
    backward(micro_loss(step));
    const StepResult result = mezzo::step(optimizer);
    EXPECT_EQ(static_cast<bool>(result), step % 4 == 3);
    EXPECT_FALSE(result.skipped());
    if (step >= 7) model->zero_grad(/*set_to_none=*/step < 12);
    if (step % 4 == 3) step_original(reference);
  }
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(Accumulation, TheProgramsClipActsOnceOnTheWholeGradient) {
  original_loss().backward();
  const double whole_norm = nn::utils::clip_grad_norm_(original->parameters(), 0.05);
  optim::SGD(original->parameters(), 1).step();
  optim::SGD optimizer(model->parameters(), 1);
  double norm = 0;
  for (int step = 0; step < 4; ++step) {
    optimizer.zero_grad();
    backward(micro_loss(step));
    norm = clip_grad_norm_(model->parameters(), 0.05);
    EXPECT_GT(norm, 0.05);
    mezzo::step(optimizer);
  }
  EXPECT_NEAR(norm, whole_norm, limit() * whole_norm);
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(Accumulation, SoDoAClipByValueAndAClipInTheStep) {
  original_loss().backward();
  nn::utils::clip_grad_value_(original->parameters(), 0.1);
  nn::utils::clip_grad_norm_(original->parameters(), 0.05);
  optim::SGD(original->parameters(), 1).step();
  optim::SGD optimizer(model->parameters(), 1);
  for (int step = 0; step < 4; ++step) {
    optimizer.zero_grad();
    backward(micro_loss(step));
    clip_grad_value_(model->parameters(), 0.1);
    mezzo::step(optimizer, MaxNorm(0.05));
  }
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(Accumulation, OneClipServesTwoOptimizers) {
  optim::SGD reference(original->parameters(), 1);
  step_original(reference, 0.05);
  optim::SGD first(model[0]->parameters(), 1), second(model[2]->parameters(), 1);
  for (int step = 0; step < 4; ++step) {
    model->zero_grad();
    backward(micro_loss(step));
    clip_grad_norm_(model->parameters(), 0.05);
    mezzo::step(first);
    mezzo::step(second);
  }
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(Accumulation, ABackwardAfterTheClipCountsLikeAnyOther) {
  const Tensor weight = full({1}, 0).requires_grad_();
  optim::SGD optimizer({weight}, 1);
  for (int step = 0; step < 4; ++step) {
    optimizer.zero_grad();
    backward(weight.sum());
    clip_grad_norm_(weight, 100);
    backward(2 * weight.sum());
    mezzo::step(optimizer);
  }
  EXPECT_EQ(weight.item<float>(), -3);
}

TEST_P(Accumulation, AnEditAfterTheClipCountsOnce) {
  const Tensor weight = full({1}, 0).requires_grad_();
  optim::SGD optimizer({weight}, 1);
  for (int step = 0; step < 4; ++step) {
    optimizer.zero_grad();
    backward(weight.sum());
    clip_grad_norm_(weight, 100);
    weight.grad().mul_(0.5).add_(2);
    mezzo::step(optimizer);
  }
  EXPECT_EQ(weight.item<float>(), -2.5);
}

TEST_P(Accumulation, AClipThatOnlyAnEarlyMicroBatchAsksForIsStillMade) {
  const Tensor weight = full({1}, 0).requires_grad_();
  optim::SGD optimizer({weight}, 1);
  for (int step = 0; step < 8; ++step) {
    optimizer.zero_grad();
    backward(weight.sum() * (step == 0 ? 40 : 2));
    if (step == 0) clip_grad_norm_(weight, 1);
    mezzo::step(optimizer);
  }
  EXPECT_NEAR(weight.item<float>(), -1 - 2, 1e-5);
}

TEST_P(Accumulation, AGradientThatNoStepTakesIsClippedAtOnce) {
  const Tensor input = full({1}, 0).requires_grad_();
  backward(input.sum() * 8);
  clip_grad_value_(input, 2);
  EXPECT_EQ(input.grad().item<float>(), 2);
}

TEST_P(Accumulation, OptimizersThatAlternateUnderOneClipBothUpdate) {
  for (const bool set_to_none : {true, false}) {
    const Parameters weights{full({1}, 0).requires_grad_(), full({1}, 0).requires_grad_()};
    optim::SGD even({weights[0]}, 1), odd({weights[1]}, 1);
    for (int step = 0; step < 16; ++step) {
      even.zero_grad(set_to_none);
      odd.zero_grad(set_to_none);
      backward(weights[step % 2].sum() * step);
      clip_grad_norm_(weights, 100);
      mezzo::step(step % 2 == 0 ? even : odd);
    }
    EXPECT_EQ(weights[0].item<float>(), -3 - 11);
    EXPECT_EQ(weights[1].item<float>(), -4 - 12);
  }
}

TEST_P(Accumulation, AMicroBatchThatTheProgramPassesOverIsAllThatIsLost) {
  const Tensor weight = full({1}, 0).requires_grad_();
  optim::SGD optimizer({weight}, 1);
  for (const double gradient : {1.0, 50.0, 2.0, 3.0, kInfinity, 6.0}) {
    optimizer.zero_grad();
    backward(weight.sum() * gradient);
    if (clip_grad_norm_(weight, 100) < 10) mezzo::step(optimizer);
  }
  EXPECT_EQ(weight.item<float>(), -3);
}

TEST_P(Accumulation, AProgramThatGivesUpAnOverflowedUpdateStartsAWholeNewOne) {
  const Tensor weight = full({1}, 0).requires_grad_();
  optim::SGD optimizer({weight}, 1);
  for (int step = 0; step < 8; ++step) {
    optimizer.zero_grad(/*set_to_none=*/false);
    backward(weight.sum() * (step == 1 ? kInfinity : 1));
    if (step == 1 || std::isfinite(clip_grad_norm_(weight, 100).value())) mezzo::step(optimizer);
    EXPECT_EQ(weight.item<float>(), step < 7 ? 0 : -1) << step;
  }
}

TEST_P(Accumulation, UnusedTiedAndSparseGradientsAreAveragedToo) {
  const Tensor early = full({1}, 0).requires_grad_(), tied = full({1}, 0).requires_grad_();
  const Tensor table = full({4, 1}, 0).requires_grad_();
  optim::SGD optimizer({tied, early, table, tied}, 1);
  for (int step = 0; step < 4; ++step) {
    optimizer.zero_grad();
    const Tensor row = torch::embedding(table, full({1}, step).to(torch::kLong), -1, false, true);
    backward(tied.sum() + 4 * row.sum() + (step == 0 ? 8 * early.sum() : 0 * tied.sum()));
    mezzo::step(optimizer);
  }
  EXPECT_EQ(early.item<float>(), -2);
  EXPECT_EQ(tied.item<float>(), -2) << "LibTorch steps it once for each listing";
  EXPECT_TRUE(table.equal(full({4, 1}, -1)));
}

TEST_P(Accumulation, AnOverflowDropsItsWholeGroupEvenIfTheProgramClampsIt) {
  const Tensor weight = full({1}, 0).requires_grad_();
  optim::SGD optimizer({weight}, 1);
  for (int step = 0; step < 8; ++step) {
    optimizer.zero_grad();
    backward(weight.sum() * (step == 1 ? kInfinity : 1));
    weight.grad().clamp_(-5, 5);
    EXPECT_EQ(mezzo::step(optimizer).skipped(), step == 3) << step;
  }
  EXPECT_EQ(weight.item<float>(), -1);
  EXPECT_EQ(skipped_steps(), 1);
  EXPECT_EQ(loss_scale(), is_fp16() ? 1024 : 1) << "one overflow is within the hysteresis";
}

TEST_P(Accumulation, EachOptimizerOfAGanCountsItsOwnSteps) {
  const Tensor critic = full({1}, 0).requires_grad_(), maker = full({1}, 0).requires_grad_();
  optim::SGD critics({critic}, 1), makers({maker}, 1);
  for (int step = 0; step < 8; ++step) {
    critics.zero_grad();
    backward(critic.sum());
    mezzo::step(critics);
    if (step % 2 == 0) continue;
    makers.zero_grad();
    backward(3 * maker.sum() + 100 * critic.sum());
    mezzo::step(makers);
  }
  EXPECT_EQ(critic.item<float>(), -2);
  EXPECT_EQ(maker.item<float>(), -3);
}

TEST_P(Accumulation, SurvivesARebuiltOptimizerAndWorksThroughAClosure) {
  const Tensor weight = full({1}, 0).requires_grad_();
  optim::SGD first({weight}, 1), second({weight}, 1);
  for (int step = 0; step < 4; ++step) {
    optim::SGD& optimizer = step < 2 ? first : second;
    mezzo::step(optimizer, [&] {
      optimizer.zero_grad();
      Tensor loss = weight.sum() * step;
      backward(loss);
      return loss;
    });
  }
  EXPECT_EQ(weight.item<float>(), -1.5);
}

TEST_P(Accumulation, WhatCannotAccumulateIsRefused) {
  const Tensor shared = parameter({1}), other = parameter({1});
  optim::SGD one({shared}, 1), two({other, shared}, 1);
  EXPECT_THAT(thrown_by([&] {
                for (optim::SGD* optimizer : {&one, &two, &one}) {
                  backward(shared.sum());
                  mezzo::step(*optimizer);
                }
              }),
              HasSubstr("is in two optimizers"));
  optim::LBFGS search({parameter({1})});
  EXPECT_THAT(thrown_by([&] { mezzo::step(search, [&] { return other.sum(); }); }),
              HasSubstr("ds.json sets gradient_accumulation_steps"));
}

}  // namespace
}  // namespace mezzo::test
