// Ranks with different data end where one process with the whole batch does.
#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

class Parity : public OnRanks {
 protected:
  enum class Clip { none, by_program, by_config };

  static constexpr double kMaxNorm = 0.5;
  static constexpr int kUpdates = 3;

  void expect_parity(const MakeOptimizer& optimizer, int micro_batches, Clip clip) {
    make_optimizer = optimizer;
    accumulation_steps = micro_batches;
    if (clip == Clip::by_config) keys = R"("gradient_clipping": 0.5,)";
    start();
    for (int number = 0; number < kUpdates * micro_batches; ++number) {
      SCOPED_TRACE("micro-batch " + std::to_string(number));
      expect_same_step(number, clip);
    }
    EXPECT_TRUE(followed());
    expect_same_files();
  }

  /// Only a converted program has this call.
  void expect_parity_in_one_call(const MakeOptimizer& optimizer, int micro_batches) {
    make_optimizer = optimizer;
    accumulation_steps = micro_batches;
    start();
    if (job->engine) return;
    for (int number = 0; number < kUpdates * micro_batches; ++number) {
      on_both([&](Job& each) { each.backward(each.loss(number)); });
      const double norm = clip_and_step(*job->optimizer, job->model->parameters(), kMaxNorm);
      const bool updates = (number + 1) % micro_batches == 0;
      if (updates) {
        EXPECT_NEAR(norm, reference->clip(kMaxNorm), limit() * norm);
        EXPECT_TRUE(near(values_of(job->model->input->weight.grad()),
                         values_of(reference->model->input->weight.grad()), limit()));
      }
      // The reference's gradient is its share of the batch's.
      if (number == 0 && !updates) {
        EXPECT_NEAR(norm, micro_batches * reference->clip(1e9), limit() * norm);
      }
      reference->step_and_clear();
      job->optimizer->zero_grad();
    }
    EXPECT_TRUE(followed());
  }

 private:
  void expect_same_step(int number, Clip clip) {
    on_both([&](Job& each) { each.backward(each.loss(number)); });
    std::optional<double> norm;
    if (clip == Clip::by_program) norm = job->clip(kMaxNorm);
    const bool updates = (number + 1) % accumulation_steps == 0;
    EXPECT_EQ(job->step_and_clear(), updates);
    if (updates) {
      const double expected = reference->clip(clip == Clip::none ? 1e9 : kMaxNorm);
      EXPECT_GT(expected, kMaxNorm) << "the clip must act";
      if (!norm && job->engine) norm = job->engine->gradient_norm();
      if (norm) {
        EXPECT_NEAR(*norm, expected, limit() * expected);
        EXPECT_TRUE(same_on_all_ranks(torch::tensor(*norm)));
      }
    }
    reference->step_and_clear();
  }

  /// LibTorch's own reader takes them.
  void expect_same_files() {
    const std::string model_file = folder() / "model.pt", state_file = folder() / "optimizer.pt";
    mezzo::save(job->model, model_file);
    mezzo::save(*job->optimizer, state_file);
    Net loaded = make_model();
    const Job::Optimizer optimizer = make_optimizer(loaded->parameters());
    torch::load(loaded, model_file);
    torch::load(*optimizer, state_file);
    EXPECT_TRUE(near(values_of(loaded), values_of(job->model), 0));
    const std::vector<Tensor> actual = moments_of(*optimizer);
    const std::vector<Tensor> expected = moments_of(*reference->optimizer);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(near(actual.at(i), expected[i], limit()));
  }

  static std::vector<Tensor> moments_of(optim::Optimizer& optimizer) {
    std::vector<Tensor> first, second;
    for (const Tensor& parameter : optimizer.param_groups()[0].params()) {
      first.push_back(first_moment(optimizer, parameter));
      const auto& state = optimizer.state().at(parameter.unsafeGetTensorImpl());
      if (const auto* of_adam = dynamic_cast<optim::AdamParamState*>(state.get())) {
        EXPECT_EQ(of_adam->step(), kUpdates);
        second.push_back(of_adam->exp_avg_sq());
      }
    }
    if (second.empty()) return {values_of(first)};
    return {values_of(first), values_of(second)};
  }
};

TEST_P(Parity, AClipAndItsStepInOneCall) {
  expect_parity_in_one_call(sgd, 1);
  expect_parity_in_one_call(adam, 1);
  expect_parity_in_one_call(sgd, 2);
}

TEST_P(Parity, ANormThatWaitsToBeReadIsNotThatOfLaterGradients) {
  accumulation_steps = 2;
  start();
  if (job->engine || !is("stage1") || world_size() == 1) return;
  job->backward(job->loss(0));
  const GradientNorm norm = clip_and_step(*job->optimizer, job->model->parameters(), kMaxNorm);
  job->optimizer->zero_grad();
  EXPECT_THAT(thrown_by([&] { norm.value(); }), HasSubstr("call value() on it at once"));
}

TEST_P(Parity, Sgd) { expect_parity(sgd, 1, Clip::none); }
TEST_P(Parity, AdamWithAccumulationAndAClip) { expect_parity(adam, 3, Clip::by_program); }

class MoreParity : public Parity {};

TEST_P(MoreParity, Adam) { expect_parity(adam, 1, Clip::none); }
TEST_P(MoreParity, AdamWithAClip) { expect_parity(adam, 1, Clip::by_program); }
TEST_P(MoreParity, AdamWithTheConfigsClip) { expect_parity(adam, 1, Clip::by_config); }
TEST_P(MoreParity, AdamWithAccumulation) { expect_parity(adam, 2, Clip::none); }
TEST_P(MoreParity, SgdWithAClip) { expect_parity(sgd, 1, Clip::by_program); }
TEST_P(MoreParity, SgdWithAccumulation) { expect_parity(sgd, 3, Clip::none); }
TEST_P(MoreParity, SgdWithAccumulationAndTheConfigsClip) { expect_parity(sgd, 2, Clip::by_config); }

const Words kTunings{"stage0_buckets",  "stage1_buckets",         "stage2_buckets",
                     "stage3_buckets",  "stage2_offload_buckets", "stage3_defaults",
                     "stage3_prefetch", "stage3_reuse",           "stage3_offload_prefetch"};
const Words kEveryParityVariant =
    variants({"fp32", "fp16", "bf16"}, kStages + kOffloads + kTunings, kCallers);

MEZZO_TEST_VARIANTS(Parity,
                    variants({"fp32"}, kStages + kOffloads, kCallers) +
                        variants({"fp16"}, kStages + kOffloads, {"engine"}) +
                        variants({"bf16"}, kTunings, {"converted"}),
                    kEveryParityVariant);
MEZZO_TEST_VARIANTS(MoreParity, quick_variants(kCallers), kEveryParityVariant);

}  // namespace
}  // namespace mezzo::test::zero
