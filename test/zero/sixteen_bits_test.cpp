// Masters, fp32 sums, and agreement on overflow.
#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

class SixteenBits : public OnRanks {
 protected:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  /// Only the last rank sees it, and only in an element whose owner is the first.
  Tensor loss_that_overflows(int number) {
    return job->loss(number) + weight(job->model->offsets)[0][0] * (is_last_rank() ? kInfinity : 0);
  }

  double scale() { return job->engine ? job->engine->loss_scale() : loss_scale(); }
  int64_t skipped() { return job->engine ? job->engine->skipped_steps() : skipped_steps(); }
};

TEST_P(SixteenBits, ParametersAreFp32ToTheProgram) {
  start();
  job->train(0, 1);
  const Tensor matrix = job->model->branch->weight;
  EXPECT_EQ(matrix.scalar_type(), torch::kFloat);
  const Tensor before = matrix.detach().clone(), change = torch::full_like(before, 1e-5);
  EXPECT_FALSE(before.equal(before.to(torch::kBFloat16).to(torch::kFloat)));
  autocast([&] {
    const torch::NoGradGuard no_grad;
    EXPECT_TRUE(near(matrix * 0.999, before * 0.999, 0));
    matrix.add_(change);
  });
  EXPECT_TRUE(near(matrix.detach(), before + change, 0));
}

/// Large enough to be fused. Its head is its table, of which it looks up some rows several times.
struct TiedTable : nn::Module {
  static constexpr int64_t kRows = 1 << 15;

  Tensor forward(const Tensor& x) {
    const auto rows = [&](c10::IntArrayRef picked) {
      return torch::embedding(table, torch::tensor(picked, x.device())).sum(0);
    };
    const Tensor hidden = x.slice(1, 0, 2) + rows({3, 9, 3, 3}) * rows({9, 4});
    return torch::linear(hidden, table).slice(1, 0, kWidth) + x;
  }

  Tensor table = register_parameter("table", 0.3 * torch::randn({kRows, 2}));
};

TEST_P(SixteenBits, AHeadAndItsTableSendOneSum) {
  make_middle = [] { return nn::Sequential(TiedTable()); };
  start();
  const auto gradient_of = [](Job& each) { return each.model->middle->parameters()[0].grad(); };
  for (int pass = 0; pass < 3; ++pass) {
    on_both([&](Job& each) { each.backward(each.loss(pass)); });
    EXPECT_TRUE(near(gradient_of(*job).clone(), gradient_of(*reference), limit())) << pass;
    on_both([](Job& each) { each.step_and_clear(); });
  }
}

TEST_P(SixteenBits, UpdatesBelowOneRoundingAddUp) {
  make_optimizer = maker<optim::SGD>(optim::SGDOptions(2e-4));
  start();
  train_both(0, 4);
  EXPECT_TRUE(followed());
}

TEST_P(SixteenBits, MicroBatchesAreSummedInFp32) {
  constexpr double kSmall = 1.0 / 4096;
  make_optimizer = maker<optim::SGD>(optim::SGDOptions(4));
  accumulation_steps = 4;
  start();
  const auto before = weight(job->model->gain).item<double>();
  // In 16 bits their sum is 0.
  for (const double slope : {1.0, kSmall, kSmall, -1.0}) {
    job->backward(slope * weight(job->model->gain));
    job->step_and_clear();
  }
  EXPECT_NEAR(before - weight(job->model->gain).item<double>(), 2 * kSmall, 0.05 * kSmall);
}

TEST_P(SixteenBits, AnOverflowOnOneRankMakesAllSkip) {
  make_optimizer = adam;
  start();
  train_both(0, 1);
  const Tensor before = values_of(job->model);
  for (const bool clips : {false, true}) {
    job->backward(loss_that_overflows(50));
    if (clips) EXPECT_FALSE(std::isfinite(job->clip(1)));
    EXPECT_FALSE(job->step_and_clear());
  }
  EXPECT_TRUE(near(values_of(job->model), before, 0));
  EXPECT_EQ(skipped(), 2);
  EXPECT_EQ(scale(), is("fp16") ? kScale / 2 : 1);
  train_both(1, 3);
  EXPECT_TRUE(followed());
}

TEST_P(SixteenBits, AScaleThatIsTooHighCostsNoStep) {
  make_optimizer = maker<optim::SGD>(optim::SGDOptions(1e-6));
  start();
  on_both([&](Job& each) {
    each.backward(each.loss(0) * 4e3);
    EXPECT_TRUE(each.step_and_clear());
  });
  EXPECT_TRUE(followed());
  EXPECT_EQ(skipped(), 0);
  if (is("fp16")) EXPECT_LT(scale(), kScale);
}

TEST_P(SixteenBits, AProductInFp32ReadsTheMasters) {
  start();
  const Tensor table = job->model->offsets, identity = torch::eye(table.size(0), device());
  const Tensor read = fp32([&] { return table.t().mm(identity); });
  EXPECT_TRUE(near(read, weight(table).t().clone(), 0));
}

TEST_P(SixteenBits, OneRanksDecisionBecomesEveryRanks) {
  restart(precision_name(), {kScale}, "auto");
  test_context().settings().gpu_multiprocessors = 1;
  nn::Sequential model(nn::Linear(128, 128), nn::BatchNorm1d(128));
  model->to(device());
  attach(model);
  const auto forward = [&](double offset) {
    return autocast([&] { return model->forward(torch::randn({256, 128}).to(device()) + offset); });
  };
  backward(forward(is_last_rank() ? 3000 : 0).abs().mean());
  const Tensor x = torch::randn({256, 128}).to(device());
  autocast(
      [&] { EXPECT_EQ(model->at<nn::LinearImpl>(0).forward(x).scalar_type(), torch::kFloat); });
}

TEST_P(SixteenBits, TheFirstCheckMendsAShardedModel) {
  restart_with_config(
      c10::str("{\"", precision_name(), R"(": {"enabled": true},)", zero_key(GetParam()), "}"),
      "auto");
  test_context().settings().gpu_multiprocessors = 1;
  torch::manual_seed(0);
  nn::Sequential model(nn::Linear(128, 128), nn::Linear(128, 128),
                       nn::LayerNorm(nn::LayerNormOptions({128})));
  model->to(device());
  const torch::NoGradGuard no_grad;
  model->at<nn::LinearImpl>(1).bias.fill_(3000);
  const Tensor x = torch::randn({256, 128}).to(device()), expected = model->forward(x);
  attach(model);
  EXPECT_TRUE(near(autocast([&] { return model->forward(x); }), expected, 0.02));
  barrier();
}

TEST_P(SixteenBits, AnOverflowInOneMicroBatchOnOneRankDropsTheUpdate) {
  accumulation_steps = 2;
  start();
  job->backward(loss_that_overflows(50));
  job->step_and_clear();
  job->train(51, 52);
  EXPECT_EQ(skipped(), 1);
  EXPECT_TRUE(near(values_of(job->model), initial, 0));
  train_both(0, 4);
  EXPECT_TRUE(followed());
}

TEST_P(SixteenBits, AnOverflowOutlastsAGradientThatReplacesIt) {
  start();
  job->backward(loss_that_overflows(50));
  const Tensor& offsets = job->model->offsets;
  mutable_gradient(offsets) = mezzo::gradient(offsets).clamp(-1, 1);
  EXPECT_FALSE(job->step_and_clear());
  EXPECT_TRUE(near(values_of(job->model), initial, 0));
  train_both(0, 2);
  EXPECT_TRUE(followed());
}

TEST_P(SixteenBits, ASkippedStepPutsBackEveryRanksStatistics) {
  make_middle = batch_norm_layer;
  start();
  job->train(0, 1);
  const Tensor& mean = norm_of(job->model).running_mean;
  const Tensor before = mean.clone();
  job->backward(loss_that_overflows(50));
  EXPECT_FALSE(mean.equal(before));
  EXPECT_FALSE(job->step_and_clear());
  EXPECT_TRUE(near(mean, before, 0));
}

// Each rank's scaled gradient is 40,960, which fp16 holds, as it does their mean but not their sum.
TEST_P(SixteenBits, TheReductionItselfDoesNotOverflow) {
  make_optimizer = maker<optim::SGD>(optim::SGDOptions(0.01));
  start();
  const auto before = weight(job->model->gain).item<double>();
  job->backward(40 * weight(job->model->gain));
  EXPECT_TRUE(job->step_and_clear());
  EXPECT_NEAR(before - weight(job->model->gain).item<double>(), 0.4, 0.4 * limit());
}

MEZZO_TEST_VARIANTS(SixteenBits,
                    variants({"fp16"}, kStages, {"converted"}) +
                        variants({"bf16"}, {"stage2", "stage3_offload"}, {"engine"}),
                    variants({"fp16", "bf16"}, kStages + kOffloads, kCallers));

}  // namespace
}  // namespace mezzo::test::zero
