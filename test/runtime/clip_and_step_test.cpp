// mezzo::clip_and_step must do what LibTorch's clip and step do, whichever way it takes.
#include "configured.h"

namespace mezzo::test {
namespace {

constexpr double kLimitOfNorm = 0.1;

struct DerivedSgd : optim::SGD {
  using SGD::SGD;
};

class ClipAndStep : public Configured {
 protected:
  using Choose = std::function<Parameters(Parameters)>;

  static Parameters all_of(Parameters all) { return all; }
  static Parameters first_layer(Parameters all) { return {all[0], all[1]}; }
  static Parameters with_a_tie(Parameters all) {
    all.push_back(all[0]);
    return all;
  }

  static MakeOptimizer sgd() {
    return maker<optim::SGD>(optim::SGDOptions(0.5).momentum(0.8).weight_decay(0.01));
  }
  /// A tiny epsilon would hide a wrong scale.
  static MakeOptimizer adam() { return maker<optim::AdamW>(optim::AdamWOptions(0.05).eps(0.05)); }

  static Tensor gradients_of(const nn::Module& of) {
    Parameters gradients;
    for (const Tensor& each : of.parameters()) gradients.push_back(each.grad());
    return flat(gradients);
  }

  /// The gradients are never cleared, so each pass adds to what the last clip has left.
  void expect_original(const MakeOptimizer& make_optimizer, const Choose& clipped = all_of,
                       const Choose& stepped = all_of, double max_norm = kLimitOfNorm,
                       double norm_type = 2) {
    original = make();
    model = make();
    const auto theirs = make_optimizer(stepped(original->parameters()));
    const auto ours = make_optimizer(stepped(model->parameters()));
    // The passes are in fp32, so only the clip and the update can differ.
    const double allowed = precision_name() == "fp32" ? 0 : 1e-4;
    for (int number = 0; number < 3; ++number) {
      original_loss().backward();
      const double expected =
          nn::utils::clip_grad_norm_(clipped(original->parameters()), max_norm, norm_type);
      theirs->step();
      backward(torch::mse_loss(model->forward(x), y));
      const double norm = clip_and_step(*ours, clipped(model->parameters()), max_norm, norm_type);
      EXPECT_GT(expected, kLimitOfNorm);
      EXPECT_NEAR(norm, expected, allowed * expected);
      EXPECT_TRUE(near(gradients_of(*model), gradients_of(*original), allowed));
      EXPECT_TRUE(moved_alike(allowed));
    }
  }
};
MEZZO_TEST_AT_EVERY_PRECISION(ClipAndStep);

TEST_P(ClipAndStep, FollowsTheOriginalWithEachOptimizer) {
  for (const MakeOptimizer& each :
       {sgd(), adam(), maker<optim::RMSprop>(optim::RMSpropOptions(0.01).eps(0.05)),
        maker<optim::Adagrad>(optim::AdagradOptions(0.05).eps(0.05)),
        maker<DerivedSgd>(optim::SGDOptions(0.5))}) {
    expect_original(each);
  }
}

TEST_P(ClipAndStep, TakesAnyLimitAndAnyNorm) {
  expect_original(sgd(), all_of, all_of, /*max_norm=*/1e6);
  expect_original(sgd(), all_of, all_of, kLimitOfNorm, /*norm_type=*/1);
}

TEST_P(ClipAndStep, MayClipOtherParametersThanItSteps) {
  for (const MakeOptimizer& each : {sgd(), adam()}) {
    expect_original(each, first_layer, all_of);
    expect_original(each, all_of, first_layer);
  }
}

TEST_P(ClipAndStep, TreatsATiedParameterOnceForEachUse) {
  for (const MakeOptimizer& each : {sgd(), adam()}) {
    expect_original(each, with_a_tie, with_a_tie);
    expect_original(each, with_a_tie, all_of);
  }
}

TEST_P(ClipAndStep, ClipsEachGradientOnceIfTheKernelsTakeOnlySome) {
  for (const Tensor& odd : {randn({3, 5}).t(), randn({5, 3}).to(torch::kDouble)}) {
    const auto make_parameters = [&] {
      const Parameters all{full({70001}, 0).requires_grad_(),
                           torch::zeros({5, 3}, odd.options()).requires_grad_(),
                           full({2}, 0).requires_grad_()};
      all[0].mutable_grad() = full({70001}, 0.01);
      all[1].mutable_grad() = odd.clone();
      return all;
    };
    const Parameters ours = make_parameters(), theirs = make_parameters();
    optim::SGD optimizer(ours, 1.0), reference(theirs, 1.0);
    clip_and_step(optimizer, ours, 1);
    nn::utils::clip_grad_norm_(theirs, 1);
    reference.step();
    for (size_t i = 0; i < 2; ++i) {
      EXPECT_TRUE(near(ours[i], theirs[i], 1e-3)) << i;
      EXPECT_TRUE(near(ours[i].grad(), theirs[i].grad(), 1e-3)) << i;
    }
  }
}

TEST_P(ClipAndStep, HasANormOfZeroWithNoGradients) {
  optim::SGD optimizer(model->parameters(), 1.0);
  EXPECT_EQ(clip_and_step(optimizer, model->parameters(), 1).value(), 0);
}

TEST_P(ClipAndStep, ASkippedStepChangesNothingAndStopsOtherOptimizers) {
  if (precision_name() == "fp32") GTEST_SKIP() << "the original skips nothing";
  const Tensor fine = full({1}, 1).requires_grad_(), broken = full({1}, 1).requires_grad_();
  optim::AdamW both({fine, broken}), other({fine});
  backward(fine + broken * kInfinity);
  EXPECT_FALSE(std::isfinite(clip_and_step(both, {fine, broken}, 1)));
  EXPECT_EQ(skipped_steps(), 1);
  EXPECT_TRUE(both.state().empty());
  EXPECT_TRUE(step(other).skipped());
  EXPECT_EQ(fine.item<double>(), 1);
}

TEST_P(ClipAndStep, AClampCannotHideAnOverflowFromIt) {
  if (precision_name() == "fp32") GTEST_SKIP() << "the original skips nothing";
  for (const torch::Dtype type : {torch::kFloat, torch::kDouble}) {
    const Tensor weight = full({1}, 1).to(type).requires_grad_();
    optim::SGD first({weight}, 1.0), second({weight}, 1.0);
    backward(weight * kInfinity);
    weight.grad().clamp_(-4, 4);
    EXPECT_EQ(clip_and_step(first, weight, 1).value(), 4);
    EXPECT_NEAR(weight.grad().item<double>(), 1, 1e-5);
    EXPECT_TRUE(step(second).skipped());
    EXPECT_EQ(weight.item<double>(), 1);
  }
}

TEST_P(ClipAndStep, ClipsTheWholeBatchUnderAccumulation) {
  convert_with(R"("gradient_accumulation_steps": 2)");
  const auto ours = sgd()(model->parameters()), theirs = sgd()(original->parameters());
  for (int part = 0; part < 6; ++part) {
    ours->zero_grad();
    backward(part_loss([&](const Tensor& rows) { return model->forward(rows); }, part % 2, 2));
    clip_and_step(*ours, model->parameters(), kLimitOfNorm);
    if (part % 2 == 1) step_original(*theirs, kLimitOfNorm);
  }
  EXPECT_TRUE(moved_alike(1e-4));
}

TEST_P(ClipAndStep, TheLowerOfItsLimitAndTheConfigsHolds) {
  for (const auto& [keys, moved] : {std::pair(R"("gradient_clipping": 2)", 2),
                                    {R"("gradient_clipping": 6)", 4},
                                    {R"("steps_per_print": 100)", 4}}) {
    convert_with(keys);
    const Tensor weight = full({1}, 0).requires_grad_();
    optim::SGD optimizer({weight}, 1.0);
    backward(8 * weight);
    EXPECT_EQ(clip_and_step(optimizer, weight, 4).value(), 8);
    EXPECT_NEAR(weight.item<double>(), -moved, 1e-5) << keys;
  }
}

TEST_P(ClipAndStep, UpdatesTheMastersOf16BitWeights) {
  if (precision_name() == "fp32") GTEST_SKIP() << "there are no masters";
  lower_weights(model);
  const auto ours = sgd()(model->parameters()), theirs = sgd()(original->parameters());
  backward(loss_in_region());
  clip_and_step(*ours, model->parameters(), kLimitOfNorm);
  step_original(*theirs, kLimitOfNorm);
  EXPECT_TRUE(moved_alike(limit()));
  EXPECT_TRUE(near(gradients_of(*model), gradients_of(*original), limit()));
}

}  // namespace
}  // namespace mezzo::test
