#include <sstream>

#include "params/param_registry.h"
#include "twins.h"

namespace mezzo::test {
namespace {

using testing::HasSubstr;

struct OwnSgd : optim::SGD {
  using SGD::SGD;
};

const MakeOptimizer kOptimizers[] = {
    maker<optim::SGD>(optim::SGDOptions(0.05).momentum(0.5).weight_decay(0.1)),
    maker<optim::Adam>(optim::AdamOptions(0.01).amsgrad(true)),
    maker<optim::AdamW>(optim::AdamWOptions(0.01)),
    maker<optim::RMSprop>(optim::RMSpropOptions(0.001)),
    maker<optim::Adagrad>(optim::AdagradOptions(0.01)),
    maker<OwnSgd>(optim::SGDOptions(0.05).momentum(0.5))};

class LowerWeights : public Twins {};
MEZZO_TEST_EVERYWHERE(LowerWeights);

TEST_P(LowerWeights, TakesMastersBeforeRoundingAndKeepsIdentity) {
  const Parameters before = model->parameters();
  for (int call = 0; call < 2; ++call) {
    lower_weights(model, low());
    EXPECT_TRUE(model->parameters()[0].is_same(before[0]));
    EXPECT_TRUE(flat(before).equal(start.to(low())));
    EXPECT_TRUE(masters_of(*model).equal(start));
  }
  EXPECT_EQ(detail::params::describe_parameter(test_context(), before[0], 0), "'0.weight'");
}

TEST_P(LowerWeights, TakesEveryWayToHoldAModel) {
  lower_weights(nn::Linear(nullptr), low());
  nn::LinearImpl value(2, 2), pointee(2, 2);
  const auto shared = std::make_shared<nn::LinearImpl>(2, 2);
  const auto unique = std::make_unique<nn::LinearImpl>(2, 2);
  lower_weights(value);
  lower_weights(&pointee, low(), /*non_blocking=*/true);
  lower_weights(shared, device(), low());
  lower_weights(unique, device().type(), low(), /*non_blocking=*/true);
  for (const auto* layer : {&value, &pointee, shared.get(), unique.get()}) {
    EXPECT_EQ(layer->weight.scalar_type(), low());
  }
  EXPECT_EQ(unique->weight.device().type(), device().type());
}

TEST_P(LowerWeights, SparesBuffersDoublesAndNormsWithStatistics) {
  auto net = on_device(nn::Sequential(
      nn::Conv1d(2, 2, 1), nn::BatchNorm1d(2), nn::LayerNorm(nn::LayerNormOptions({3})),
      nn::InstanceNorm1d(nn::InstanceNorm1dOptions(2).affine(true).track_running_stats(true))));
  const Tensor counts = net[0]->register_buffer("counts", torch::arange(4096));
  const Tensor table = net[0]->register_buffer("table", torch::rand({2}));
  const Tensor exact = net[0]->register_parameter("exact", torch::rand({2}, torch::kDouble));
  const Tensor input = randn({4, 2, 3}), expected = net->forward(input);
  lower_weights(net);
  EXPECT_EQ(counts.scalar_type(), torch::kLong);
  EXPECT_EQ(table.scalar_type(), torch::kFloat);
  EXPECT_EQ(exact.scalar_type(), torch::kDouble);
  EXPECT_EQ(net[1]->parameters()[0].scalar_type(), torch::kFloat);
  EXPECT_TRUE(near(upcast(net->forward(lower(input))), expected, 4 * tolerance()));
}

TEST_P(LowerWeights, EveryOptimizerTrainsLikeTheOriginal) {
  for (const MakeOptimizer& make_optimizer : kOptimizers) {
    for (const bool casts : {false, true}) {
      original = make();
      model = make();
      const auto reference = make_optimizer(original->parameters());
      // Built before the weights are lowered in one run, and after in the other.
      if (casts) lower_weights(model);
      const auto optimizer = make_optimizer(model->parameters());
      lower_weights(model, low());
      for (int i = 0; i < 5; ++i) {
        reference->zero_grad();
        original_loss().backward();
        reference->step();
        optimizer->zero_grad();
        backward(casts ? loss_with_casts() : loss_in_region());
        ASSERT_TRUE(step(*optimizer));
      }
      const Tensor held = flat(model->parameters());
      EXPECT_TRUE(near(held, masters_of(*model).to(low()), 0));
      EXPECT_TRUE(moved_alike(4 * tolerance())) << &make_optimizer - kOptimizers;
    }
  }
}

TEST_P(LowerWeights, GivenTheSameGradientsMastersAndStateAreThoseOfFp32) {
  for (const MakeOptimizer& make_optimizer : kOptimizers) {
    original = make();
    model = make();
    lower_weights(model);
    const auto reference = make_optimizer(original->parameters());
    const auto optimizer = make_optimizer(model->parameters());
    for (int i = 0; i < 4; ++i) {
      for (size_t p = 0; p < 4; ++p) {
        // The squares underflow fp16, and SGD's updates are below either type's resolution.
        const Tensor small = 1e-4 * torch::randn_like(original->parameters()[p]);
        original->parameters()[p].mutable_grad() = small;
        mutable_gradient(model->parameters()[p]) = small.clone();
      }
      reference->step();
      step(*optimizer);
    }
    EXPECT_TRUE(near(masters_of(*model), masters_of(*original), 1e-6));
    EXPECT_EQ(optimizer->state().count(model->parameters()[0].unsafeGetTensorImpl()), 1);
  }
}

TEST_P(LowerWeights, GradientsAddUpInFp32) {
  auto layer = on_device(nn::Linear(nn::LinearOptions(1, 1).bias(false)));
  lower_weights(layer);
  const auto loss = [&](double input) { return upcast(layer(lower(full({1, 1}, input)))); };
  backward(loss(1) + loss(0x1p-12));
  backward(loss(0x1p-13));
  EXPECT_TRUE(near(mezzo::gradient(layer->weight), full({1, 1}, 1 + 0x1p-12 + 0x1p-13), 0));
}

TEST_P(LowerWeights, WritesByAnyRouteAreNoticedAndTheRestKeepsItsPrecision) {
  const std::function<void(const Tensor&)> writes[] = {
      [](const Tensor& bias) { bias.detach()[0].fill_(3); },
      [](const Tensor& bias) { bias.data()[0].fill_(3); },
      [](const Tensor& bias) {
        torch::from_blob(bias.data_ptr(), {1}, bias.options().requires_grad(false)).fill_(3);
      },
      [](const Tensor& bias) {
        const Tensor copy = bias.detach().clone();
        copy[0] = 3;
        bias.set_data(copy);
      }};
  for (const auto& write : writes) {
    for (const MakeOptimizer& make_optimizer : kOptimizers) {
      original = make();
      model = make();
      lower_weights(model);
      const Tensor expected = original->parameters()[1], bias = model->parameters()[1];
      write(expected);
      write(bias);
      expected.mutable_grad() = full({6}, 1);
      bias.mutable_grad() = full({6}, 1);
      make_optimizer({expected})->step();
      step(*make_optimizer({bias}));
      EXPECT_TRUE(near(weight(bias), expected, 1e-6));
    }
  }
}

TEST_P(LowerWeights, ASkippedStepChangesNeitherSide) {
  lower_weights(model);
  for (const MakeOptimizer& make_optimizer : kOptimizers) {
    model->zero_grad();
    backward(loss_with_casts() * INFINITY);
    EXPECT_FALSE(step(*make_optimizer(model->parameters())));
    EXPECT_TRUE(flat(model->parameters()).equal(start.to(low())));
    EXPECT_TRUE(masters_of(*model).equal(start));
  }
}

TEST_P(LowerWeights, ASkippedStepUndoesStatisticsWithNoRegion) {
  model->push_back(on_device(nn::BatchNorm1d(1)));
  lower_weights(model);
  optim::SGD optimizer(model->parameters(), 0.01);
  const auto train = [&](double factor) {
    optimizer.zero_grad();
    backward(upcast(model->forward(lower(x * factor))).sin().mean());
    return step(optimizer);
  };
  std::stringstream file;
  mezzo::save(model, file);
  for (const bool loads : {false, false, true}) {
    if (loads) mezzo::load(model, file);
    const Tensor before = flat(model->buffers());
    EXPECT_FALSE(train(INFINITY));
    EXPECT_TRUE(flat(model->buffers()).equal(before));
    EXPECT_TRUE(train(1));
    EXPECT_FALSE(flat(model->buffers()).equal(before));
  }
}

TEST_P(LowerWeights, TiedAndFrozenParametersStaySo) {
  const auto train = [&](bool lowers) {
    torch::manual_seed(2);
    auto net = on_device(nn::Sequential(nn::Linear(4, 4), nn::Linear(4, 4), nn::Linear(4, 4)));
    const Parameters all = net->parameters();
    all[2].set_data(all[0].data().t());
    net[2]->register_parameter("again", all[1]);
    all[4].set_requires_grad(false);
    const Tensor before = masters_of(*net);
    if (lowers) lower_weights(net);
    optim::SGD optimizer(net->parameters(), 0.1);
    for (int i = 0; i < 4; ++i) {
      optimizer.zero_grad();
      backward((lowers ? upcast(net->forward(lower(x))) : net->forward(x)).square().mean());
      step(optimizer);
    }
    EXPECT_TRUE(all[2].equal(all[0].t()));
    EXPECT_FALSE(all[4].grad().defined());
    return masters_of(*net) - before;
  };
  EXPECT_TRUE(near(train(true), train(false), 2 * tolerance()));
}

TEST_P(LowerWeights, RecurrentLayersTrainAndFlatWeightsStayFlat) {
  const auto train = [&](auto rnn, bool lowers) {
    rnn->to(device());
    const Parameters all = rnn->parameters();
    torch::manual_seed(3);
    const Tensor before = randn({flat(all).numel()}) / 3;
    if (device().is_cpu()) {
      nn::utils::vector_to_parameters(before.clone(), all);
    } else {
      int64_t at = 0;
      for (const Tensor& p : all)
        p.data().copy_(before.narrow(0, (at += p.numel()) - p.numel(), p.numel()).view_as(p));
    }
    const bool was_flat = all[0].is_alias_of(all[1]);
    if (lowers) lower_weights(rnn);
    EXPECT_EQ(all[0].is_alias_of(all[1]), was_flat);
    optim::SGD optimizer(all, 0.5);
    for (int i = 0; i < 3; ++i) {
      optimizer.zero_grad();
      const Tensor sequence = x.view({4, 4, 4});
      const auto forward = [&] { return std::get<0>(rnn(sequence)); };
      backward((lowers ? autocast(forward) : forward()).square().mean());
      step(optimizer);
    }
    return masters_of(*rnn) - before;
  };
  EXPECT_TRUE(near(train(nn::LSTM(4, 3), true), train(nn::LSTM(4, 3), false), 2 * tolerance()));
  EXPECT_TRUE(near(train(nn::GRU(4, 3), true), train(nn::GRU(4, 3), false), 2 * tolerance()));
}

TEST_P(LowerWeights, MastersFollowTheModelToOtherMemory) {
  lower_weights(model);
  model->to(torch::kCPU);
  model->to(device());
  const Tensor first = model->parameters()[0];
  first.set_data(first.data().t().contiguous().t());
  EXPECT_TRUE(masters_of(*model).equal(start));
  first.set_data(full({2}, 3).to(low()));
  EXPECT_TRUE(near(weight(first), full({2}, 3), 0));
}

TEST_P(LowerWeights, AModelThatLeaves16BitsGetsItsMastersBack) {
  for (const torch::Dtype type : {torch::kFloat, torch::kDouble}) {
    original = make();
    model = make();
    lower_weights(model);
    for (auto net : {original, model}) {
      net->to(type);
      backward(net->forward(x.to(type)).mean());
      optim::SGD optimizer(net->parameters(), 1e-5);
      step(optimizer);
      EXPECT_EQ(net->parameters()[0].grad().scalar_type(), type);
    }
    EXPECT_TRUE(near(flat(model->parameters()), flat(original->parameters()), 1e-6));
  }
}

TEST_P(LowerWeights, ACloneIsTrainedOnlyWithMastersOfItsOwn) {
  lower_weights(model);
  const nn::Sequential first = model;
  model = std::dynamic_pointer_cast<nn::SequentialImpl>(first->clone());
  optim::SGD optimizer(model->parameters(), 0.1);
  backward(loss_with_casts());
  EXPECT_THAT(thrown_by([&] { step(optimizer); }), HasSubstr("mezzo::lower_weights"));
  lower_weights(model);
  EXPECT_TRUE(step(optimizer));
  EXPECT_FALSE(flat(model->parameters()).equal(flat(first->parameters())));
  EXPECT_TRUE(masters_of(*first).equal(start));
}

TEST_P(LowerWeights, MastersGoWithTheirModel) {
  auto gone = on_device(nn::Linear(2, 2));
  lower_weights(gone);
  const auto storage = weight(gone->weight).storage().getWeakStorageImpl();
  EXPECT_FALSE(storage.expired());
  gone = nullptr;
  lower_weights(model);
  EXPECT_TRUE(storage.expired());
}

TEST_P(LowerWeights, Fp32OpsGiveUnroundedGradients) {
  auto table = on_device(nn::Embedding(nn::EmbeddingOptions(3, 2).padding_idx(2)));
  auto norm = on_device(nn::LayerNorm(nn::LayerNormOptions({2})));
  lower_weights(table);
  lower_weights(norm);
  // A count that neither type holds.
  const Tensor rows = torch::arange(4098, device()) % 2 * 2;
  backward(autocast([&] { return table(rows).sum() + norm(full({2049, 2}, 1)).sum(); }));
  EXPECT_TRUE(near(table->weight.grad().sum(1), torch::tensor({4098.F, 0.F, 0.F}).to(device()), 0));
  EXPECT_TRUE(near(norm->bias.grad(), full({2}, 2049), 0));

  const torch::InferenceMode inference;
  EXPECT_TRUE(near(autocast([&] { return table(rows); }), table(rows).to(torch::kFloat), 0));
}

TEST_P(LowerWeights, AGradientThatAutogradCopiesIsUnroundedToo) {
  lower_weights(model);
  const Tensor first = model->parameters()[0], factors = randn({4, 6});
  const std::function<Tensor()> losses[] = {[&] { return (weight(first).t() * factors).sum(); },
                                            [&] { return weight(first).sum() * factors[0][0]; }};
  const Tensor expected[] = {factors.t(), factors[0][0].expand({6, 4})};
  for (const bool creates_graph : {false, true}) {
    for (size_t i = 0; i < std::size(losses); ++i) {
      backward(losses[i](), {}, creates_graph, creates_graph);
      EXPECT_EQ(first.grad().strides(), first.strides());
      EXPECT_TRUE(near(first.grad(), expected[i], 0));
      first.mutable_grad().reset();
    }
  }
}

TEST_P(LowerWeights, AStepTakesTheGradientsOfLibTorchsOwnBackward) {
  for (const MakeOptimizer& make_optimizer : kOptimizers) {
    original = make();
    model = make();
    lower_weights(model);
    const auto of_original = make_optimizer(original->parameters());
    const auto optimizer = make_optimizer(model->parameters());
    original_loss().backward();
    of_original->step();
    loss_with_casts().backward();
    EXPECT_TRUE(step(*optimizer));
    EXPECT_EQ(model->parameters()[0].grad().scalar_type(), torch::kFloat);
    EXPECT_TRUE(moved_alike(2 * tolerance()));
  }
}

TEST_P(LowerWeights, AnFp32IslandComputesInFp32) {
  lower_weights(model);
  EXPECT_TRUE(near(fp32([&] { return model->forward(x); }), original->forward(x), 1e-6));
}

}  // namespace
}  // namespace mezzo::test
