// Memory and traffic, against the formulas in the ZeRO paper.
#include <cstdio>
#include <thread>

#include "bytes_in_use.h"
#include "on_ranks.h"
#include "zero/state_sync.h"

namespace mezzo::test::zero {
namespace {

class Costs : public OnRanks {
 protected:
  void SetUp() override {
    OnRanks::SetUp();
    if (IsSkipped()) return;
    if (world_size() == 1) GTEST_SKIP() << "nothing is sharded";
    make_optimizer = adam;
  }

  void print(const char* unit, double measured, double formula) const {
    if (rank() != 0) return;
    std::printf("%d ranks, %s, accumulation %d: %.2f %s a parameter, formula %.2f\n", world_size(),
                GetParam().c_str(), accumulation_steps, measured, unit, formula);
  }
};

class Traffic : public Costs {
 protected:
  void expect_at_most(double formula) {
    make_middle = [] { return deep_layers(4, 33); };
    start();
    // The first updates learn the order of use.
    job->train(0, 2 * accumulation_steps);
    const int64_t before = test_context().communication.counts().elements;
    job->train(2 * accumulation_steps, 6 * accumulation_steps);
    const double measured =
        static_cast<double>(test_context().communication.counts().elements - before) / 4 /
        static_cast<double>(parameter_count(job->model));
    print("elements", measured, formula);
    EXPECT_LE(measured, 1.02 * formula) << "padding aside";
    EXPECT_GE(measured, 1.98) << "each gradient goes out, and each weight comes back";
  }
};

TEST_P(Traffic, OfAnUpdate) { expect_at_most(is("stage3") ? 3 : 2); }

TEST_P(Traffic, OfThreeMicroBatches) {
  accumulation_steps = 3;
  expect_at_most(is("stage1") ? 2 : is("stage2") ? 3 + 1 : 3 * 3);
}

MEZZO_TEST_VARIANTS(Traffic, variants({"bf16"}, {"stage1", "stage2", "stage3"}, kCallers),
                    variants({"fp32", "bf16"},
                             kOffloads + Words{"stage1", "stage2", "stage3", "stage3_prefetch",
                                               "stage3_defaults"},
                             kCallers));

struct Block : nn::Module {
  static constexpr int64_t kInner = 24;

  Tensor forward(const Tensor& x) { return x + 0.1 * down(middle(up(norm(x)).tanh()).tanh()); }

  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear up = register_module("up", nn::Linear(kWidth, kInner));
  nn::Linear middle = register_module("middle", nn::Linear(kInner, kInner));
  nn::Linear down = register_module("down", nn::Linear(kInner, kWidth));
};

class Collectives : public Costs {
 protected:
  void train_with_clips(int first, int end) {
    on_both([&](Job& each) {
      for (int number = first; number < end; ++number) {
        each.backward(each.loss(number));
        each.clip(0.5);
        each.step_and_clear();
      }
    });
  }

  /// Those of a steady step, which must still be the original's.
  detail::distributed::Counts counts_with(int blocks) {
    make_middle = [blocks] {
      nn::Sequential stack;
      for (int i = 0; i < blocks; ++i) stack->push_back(std::make_shared<Block>());
      return stack;
    };
    start();
    // The ranks compare checksums in the eighth pass.
    train_with_clips(0, 10);
    const auto before = test_context().communication.counts();
    train_with_clips(10, 11);
    const auto after = test_context().communication.counts();
    EXPECT_TRUE(followed());
    return {after.gathers - before.gathers, after.reductions - before.reductions,
            after.others - before.others, after.rounds - before.rounds};
  }
};

TEST_P(Collectives, ASteadyStepTakesTwoRoundsAndAtStage3ThreeCollectivesForABlock) {
  const auto few = counts_with(2), many = counts_with(6);
  EXPECT_EQ(many.rounds, 2);
  if (!is("stage3")) return;
  EXPECT_LE(many.gathers - few.gathers, 2 * 4);
  EXPECT_LE(many.reductions - few.reductions, 4);
}

TEST_P(Collectives, OneRankMayLeaveTheScriptAtAnyPointBetweenPasses) {
  counts_with(2);
  for (int number = 11; number < 26; ++number) {
    const auto read_at = [&](int turn, const Tensor& tensor) {
      if (number == turn && is_last_rank()) EXPECT_GT(tensor.norm().item<double>(), 0);
    };
    read_at(12, job->model->branch->weight);
    const Tensor loss = job->loss(number);
    read_at(16, job->model->input->weight);
    job->backward(loss);
    read_at(20, job->model->input->weight.grad());
    job->step_and_clear();
    if (number == 24) EXPECT_EQ(average(1.0), 1);
    reference->train(number, number + 1);
  }
  EXPECT_TRUE(followed());
}

TEST_P(Collectives, OneRankMayReadAGradientBeforeOrAfterAClipThatTakesNoRound) {
  counts_with(2);
  for (int number = 11; number < 15; ++number) {
    std::vector<Tensor> seen;
    on_both([&](Job& each) {
      each.backward(each.loss(number));
      if (number % 2 == 1) each.clip(0.01);
      if (is_last_rank()) seen.push_back(each.model->input->weight.grad().clone());
      if (number % 2 == 0) each.clip(0.01);
      each.step_and_clear();
    });
    if (is_last_rank()) EXPECT_TRUE(near(seen[1], seen[0], 10 * limit()));
  }
  EXPECT_TRUE(followed());
}

TEST_P(Collectives, TheProgramMayClipAfterEachOfSeveralPasses) {
  if (is("engine")) GTEST_SKIP() << "an engine steps after each";
  counts_with(2);
  on_both([](Job& each) {
    for (int number = 11; number < 20; ++number) {
      each.backward(each.loss(number));
      each.clip(0.5);
      if (number % 3 == 1) each.step_and_clear();
    }
  });
  EXPECT_TRUE(followed());
}

TEST_P(Collectives, AnotherThreadMaySaveMeanwhile) {
  counts_with(2);
  const std::string file = folder() / "copy.pt";
  std::thread saver([&, copy = values_of(job->model)] {
    for (int i = 0; i < 10 && rank() == 0; ++i) mezzo::save(copy, file);
  });
  train_with_clips(11, 17);
  saver.join();
  EXPECT_TRUE(followed());
}

MEZZO_TEST_VARIANTS(Collectives,
                    variants({"bf16"}, {"stage0", "stage2", "stage3_buckets"}, {"converted"}),
                    variants({"fp32", "bf16"},
                             kStages + kOffloads + Words{"stage3_prefetch", "stage3_defaults"},
                             kCallers));

class Memory : public Costs {
 protected:
  struct Footprint {
    double parameters, bytes;
  };

  /// The most that is held after a backward pass or a step, when no activation is left.
  Footprint footprint_over(double before, int depth) {
    Job measured = make_job(make_net(device(), [&] { return deep_layers(depth, 256); }));
    double most = 0;
    for (int number = 0; number < 2 * accumulation_steps; ++number) {
      measured.backward(measured.loss(number));
      barrier();
      most = std::max(most, bytes_in_use());
      measured.step_and_clear();
      barrier();
      most = std::max(most, bytes_in_use());
    }
    return {static_cast<double>(parameter_count(measured.model)), most - before};
  }

  static double idle_bytes() {
    detail::zero::sync_state(test_context(),
                             "measures memory");  // Frees the shards of the last model.
    return bytes_in_use();
  }

  /// MPI's buffers grow for good when a rank lags, so a run that leaves memory behind is repeated.
  Footprint footprint(int depth) {
    for (int attempt = 1;; ++attempt) {
      const double before = idle_bytes();
      const Footprint found = footprint_over(before, depth);
      const bool has_grown = idle_bytes() - before > 1e6;
      if (average(has_grown ? 1.0 : 0.0) == 0 || attempt == 5) return found;
    }
  }

  void expect_within_a_tenth_of(double formula) {
    start();
    footprint(1);  // Fills LibTorch's caches.
    // Buckets and a gathered layer are the same for both, and cancel.
    const Footprint small = footprint(4), large = footprint(20);
    const double measured = (large.bytes - small.bytes) / (large.parameters - small.parameters);
    print("bytes", measured, formula);
    EXPECT_LE(measured, 1.1 * formula);
    // Stage 1 does better than its formula, unless it accumulates.
    const bool is_like_stage2 = is("stage1") && accumulation_steps == 1;
    EXPECT_GE(measured, 0.9 * (is_like_stage2 ? 2 + 14.0 / world_size() : formula));
  }

  static double formula() {
    const double ranks = world_size();
    return is("stage1") ? 4 + 12 / ranks : is("stage2") ? 2 + 14 / ranks : 16 / ranks;
  }
};

TEST_P(Memory, OfModelState) { expect_within_a_tenth_of(formula()); }

TEST_P(Memory, OfModelStateWithAccumulation) {
  accumulation_steps = 2;
  const double gradient_bytes = is("stage1") ? 2 : 2.0 / world_size();
  // The sum is fp32, and a converted program keeps the micro-batch's own gradient beside it.
  expect_within_a_tenth_of(formula() + (is("engine") ? 1 : 2) * gradient_bytes);
}

/// malloc knows only the host's memory.
Words on_cpu(Words names) {
  const auto is_cuda = [](const std::string& name) { return name.rfind("cuda", 0) == 0; };
  names.erase(std::remove_if(names.begin(), names.end(), is_cuda), names.end());
  return names;
}

const Words kLayerBuckets{"stage1_layerwise", "stage2_layerwise", "stage3_layerwise"};
MEZZO_TEST_VARIANTS(Memory, on_cpu(variants({"bf16"}, kLayerBuckets, {"engine"})),
                    on_cpu(variants({"bf16"}, kLayerBuckets, kCallers)));

}  // namespace
}  // namespace mezzo::test::zero
