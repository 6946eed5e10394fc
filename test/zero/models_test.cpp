// What a model may do with its parameters.
#include <unordered_set>

#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

class Models : public OnRanks {};

nn::Sequential tied_layers() {
  const nn::Linear twice(kWidth, kWidth);
  return nn::Sequential(twice, nn::Tanh(), nn::Linear(kWidth, kWidth), nn::Tanh(), twice);
}

TEST_P(Models, ATiedWeightGetsTheSumOfItsUses) {
  make_middle = tied_layers;
  make_optimizer = [](const Parameters& all) {
    std::unordered_set<const void*> seen;
    Parameters distinct;
    for (const Tensor& parameter : all) {
      if (seen.insert(parameter.unsafeGetTensorImpl()).second) distinct.push_back(parameter);
    }
    return adam(distinct);
  };
  start();
  train_both(0, 3);
  EXPECT_TRUE(followed());
}

TEST_P(Models, ATiedWeightThatIsListedTwiceMovesAsInLibTorch) {
  make_middle = tied_layers;
  start();
  train_both(0, 3);
  EXPECT_TRUE(followed());
}

TEST_P(Models, AFrozenParameterStaysUntilItIsThawed) {
  make_model = [] {
    Net model = make_net(device());
    model->branch->weight.requires_grad_(false);
    return model;
  };
  start();
  const Tensor before = values_of(job->model->branch->weight);
  train_both(0, 2);
  EXPECT_TRUE(near(values_of(job->model->branch->weight), before, 0));

  on_both([](Job& each) {
    each.model->branch->weight.requires_grad_(true);
    each.model->input->weight.requires_grad_(false);
  });
  train_both(2, 4);
  EXPECT_TRUE(followed());
}

// DeepSpeed applies its last gradient again, and lets decay and momentum move it.
TEST_P(Models, AParameterThatNoRankUsedHasNoGradientAndDoesNotMove) {
  make_optimizer = adam;
  start();
  train_both(0, 1);
  const Tensor before = values_of(job->model->branch->parameters());
  on_both([](Job& each) {
    each.model->takes_branch = false;
    each.backward(each.loss(1));
    EXPECT_FALSE(each.model->branch->weight.grad().defined());
    each.step_and_clear();
    each.train(2, 3);
    each.model->takes_branch = true;
  });
  EXPECT_TRUE(near(values_of(job->model->branch->parameters()), before, 0));
  train_both(3, 5);
  EXPECT_TRUE(followed());
}

TEST_P(Models, AParameterMayBeUsedInOnlySomeMicroBatches) {
  accumulation_steps = 2;
  start();
  on_both([](Job& each) {
    int number = 0;
    for (const bool takes_branch : {true, false, false, true, false, false, true, true}) {
      each.model->takes_branch = takes_branch;
      each.backward(each.loss(number++));
      each.step_and_clear();
    }
  });
  EXPECT_TRUE(followed());
}

TEST_P(Models, AParameterMayBeUsedOnOnlySomeRanks) {
  start();
  on_both([](Job& each) {
    for (int number = 0; number < 4; ++number) {
      each.backward(each.loss_by_rank(
          number, [&](int which) { each.model->takes_branch = which == number % world_size(); }));
      each.step_and_clear();
    }
  });
  EXPECT_TRUE(followed());
}

TEST_P(Models, APenaltyOutsideForwardCountsOnce) {
  accumulation_steps = 2;
  start();
  on_both([](Job& each) {
    for (int number = 0; number < 4; ++number) {
      each.backward(each.loss(number) + 0.5 * weight(each.model->input->weight).pow(2).sum());
      each.step_and_clear();
    }
  });
  EXPECT_TRUE(followed());
}

TEST_P(Models, LayersRunOutsideAnyRegionOnFp32Input) {
  start();
  on_both([](Job& each) {
    for (int number = 0; number < 3; ++number) {
      const Batch batch = each.batch(number);
      each.backward(torch::mse_loss(each.model(batch.x), batch.y));
      each.step_and_clear();
    }
  });
  EXPECT_TRUE(followed());
}

TEST_P(Models, ActivationsMayBeRecomputed) {
  start();
  job->model->recomputes_middle = true;
  train_both(0, 3);
  EXPECT_TRUE(followed());
}

/// On a GPU, cuDNN wants its weights in one block of memory.
struct Recurrent : nn::Module {
  Tensor forward(const Tensor& x) { return std::get<0>(lstm(torch::stack({x, -x, x})))[2]; }

  nn::LSTM lstm = register_module("lstm", nn::LSTM(nn::LSTMOptions(kWidth, kWidth).num_layers(2)));
};

TEST_P(Models, AnLstmTrains) {
  make_middle = [] { return nn::Sequential(std::make_shared<Recurrent>()); };
  make_optimizer = adam;
  start();
  train_both(0, 3);
  EXPECT_TRUE(followed());
  EXPECT_TRUE(near(values_of(job->model->middle->parameters()),
                   values_of(reference->model->middle->parameters()), limit() / 2));
}

// Each rank would rewrite the rows of its own batch.
TEST_P(Models, AnEmbeddingsMaxNormIsRefusedOnShardedWeights) {
  if (!is_sharded() || world_size() == 1) GTEST_SKIP() << "no weight is shared";
  start();
  const auto look_up = [&] {
    nn::functional::embedding(torch::zeros({1}, device()).to(torch::kLong),
                              job->model->branch->weight,
                              nn::functional::EmbeddingFuncOptions().max_norm(0.01));
  };
  EXPECT_THAT(thrown_by(look_up), HasSubstr("max_norm"));
  EXPECT_TRUE(near(values_of(job->model), initial, 0));
}

TEST_P(Models, BatchNormUsesEachRanksOwnBatch) {
  make_middle = batch_norm_layer;
  start();
  on_both([](Job& each) {
    for (int number = 0; number < 2; ++number) {
      each.backward(each.loss_by_rank(number, [](int /*rank*/) {}));
      each.step_and_clear();
    }
  });
  EXPECT_TRUE(followed());
}

TEST_P(Models, AllRanksStartFromTheFirstOnesWeightsAndBuffers) {
  make_middle = batch_norm_layer;
  start([] {
    Net model = make_net(device(), batch_norm_layer, /*seed=*/1 + rank());
    norm_of(model).running_mean.fill_(5 + rank());
    return model;
  });
  EXPECT_TRUE(near(values_of(job->model), initial, 0));
  EXPECT_TRUE(near(norm_of(job->model).running_mean, torch::full({kWidth}, 5.0, device()), 0));
}

MEZZO_TEST_EACH_LAYOUT(Models, "converted", "engine");

class ShardedAsBuilt : public OnRanks {};

TEST_P(ShardedAsBuilt, TheModelTrainsLikeOneThatWasWhole) {
  make_optimizer = adam;
  start([] {
    Net model = make_net(device(), normed_layer, /*seed=*/1 + rank());
    EXPECT_EQ(shard(model->input).get(), model->input.get());
    shard(model->middle);
    return model;
  });
  EXPECT_TRUE(near(values_of(job->model), initial, 0));
  train_both(0, 3);
  EXPECT_TRUE(followed());
}

MEZZO_TEST_VARIANTS(ShardedAsBuilt, variants({"fp32", "bf16"}, {"stage3"}, kCallers),
                    variants({"fp32", "fp16"}, {"stage3", "stage3_offload", "stage3_defaults"},
                             kCallers));

class Attaching : public OnRanks {};

TEST_P(Attaching, IsOptional) {
  attaches = false;
  start();
  on_both([](Job& each) {
    each.backward(each.loss(0));
    each.clip(0.5);
    each.step_and_clear();
    each.train(1, 3);
  });
  EXPECT_TRUE(followed());
}

TEST_P(Attaching, IsOptionalUnderAccumulationToo) {
  attaches = false;
  accumulation_steps = 2;
  start();
  train_both(0, 6);
  EXPECT_TRUE(followed());
}

TEST_P(Attaching, IsImpliedByLoweringTheWeights) {
  attaches = false;
  start([] {
    Net model = make_net(device(), normed_layer, /*seed=*/1 + rank());
    lower_weights(model);
    return model;
  });
  train_both(0, 3);
  EXPECT_TRUE(followed());
}

TEST_P(Attaching, AParameterInNoModelIsTakenInAtItsFirstStep) {
  start();
  std::vector<Tensor> shifts;
  on_both([&](Job& each) {
    const Tensor shift = torch::zeros({2}, device()).requires_grad_();
    each.optimizer->add_param_group(Parameters{shift});
    for (int number = 0; number < 3; ++number) {
      const Batch batch = each.batch(number);
      each.backward(torch::mse_loss(each.predict(batch.x) + weight(shift), batch.y));
      each.step_and_clear();
    }
    shifts.push_back(values_of(shift));
  });
  EXPECT_TRUE(followed());
  EXPECT_TRUE(near(shifts[1], shifts[0], limit()));
}

MEZZO_TEST_EACH_LAYOUT(Attaching, "converted");

}  // namespace
}  // namespace mezzo::test::zero
