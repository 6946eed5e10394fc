#include <sstream>

#include "amp/fused_update.h"
#include "env/device_value.h"
#include "fixture.h"
#include "optim/parameters.h"

namespace mezzo::test {
namespace {

std::vector<MakeOptimizer> fused_optimizers() {
  return {
      maker<optim::SGD>(optim::SGDOptions(0.1)),
      maker<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).dampening(0.3).weight_decay(0.1)),
      maker<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).nesterov(true)),
      maker<optim::Adam>(optim::AdamOptions(0.1).weight_decay(0.1)),
      maker<optim::Adam>(optim::AdamOptions(0.1).amsgrad(true).betas({0.5, 0.6})),
      maker<optim::AdamW>(optim::AdamWOptions(0.1).weight_decay(0.3).eps(1e-3)),
      maker<optim::RMSprop>(optim::RMSpropOptions(0.01)),
      maker<optim::RMSprop>(
          optim::RMSpropOptions(0.01).alpha(0.8).eps(0.1).momentum(0.5).weight_decay(0.2).centered(
              true))};
}

class Step : public OnDevice {
 protected:
  /// The loss is fp32 throughout, so the two runs differ only in who updates the weights.
  static Parameters train(const MakeOptimizer& make, bool converted, bool reloads) {
    torch::manual_seed(2);
    const Tensor dense = parameter({37}), tied = parameter({5}), sometimes = parameter({3});
    const Tensor frozen = randn({3}), unused = parameter({2}), late = parameter({4});
    const Tensor channels_last =
        randn({2, 3, 2, 2}).contiguous(c10::MemoryFormat::ChannelsLast).requires_grad_();
    Parameters first{dense, tied, sometimes, frozen, unused, channels_last};
    // LibTorch cannot load the state of a parameter that is listed twice.
    if (!reloads) first.push_back(tied);
    auto optimizer = make(first);
    for (int i = 0; i < 8; ++i) {
      if (i == 2) optimizer->param_groups()[0].options().set_lr(0.03);
      if (i == 4 && reloads) {
        std::stringstream file;
        torch::save(*optimizer, file);
        optimizer = make(first);
        torch::load(*optimizer, file, device());
      }
      if (i == 5) optimizer->add_param_group(Parameters{late});
      optimizer->zero_grad();
      Tensor loss = dense.sin().sum() + tied.square().sum() * frozen[0] + late.cos().sum() +
                    (channels_last * randn({2, 3, 2, 2})).sum();
      if (i % 3 == 1) loss = loss + sometimes.exp().sum();
      converted ? backward(loss) : loss.backward();
      // State is where LibTorch keeps it, so the two kinds of step can take turns.
      if (converted && i != 6) {
        EXPECT_TRUE(step(*optimizer));
      } else {
        optimizer->step();
      }
    }
    EXPECT_FALSE(unused.grad().defined());
    EXPECT_EQ(optimizer->state().count(unused.unsafeGetTensorImpl()), 0);
    return {dense, tied, sometimes, frozen, unused, late, channels_last};
  }

  static void expect_same_training(const MakeOptimizer& make) {
    for (const bool reloads : {false, true}) {
      const Parameters ours = train(make, true, reloads), theirs = train(make, false, reloads);
      for (size_t i = 0; i < ours.size(); ++i) EXPECT_TRUE(near(ours[i], theirs[i], 1e-5)) << i;
    }
  }

  static detail::env::DeviceSummary summary(int culprit) {
    detail::env::DeviceSummary value(kernels::GradientSummary{0, 1, culprit});
    value.move_to(device());
    return value;
  }
};
MEZZO_TEST_EVERYWHERE(Step);

TEST_P(Step, FusedOptimizersFollowLibTorch) {
  for (const MakeOptimizer& make : fused_optimizers()) expect_same_training(make);
}

TEST_P(Step, OtherOptimizersUseTheirOwnStep) {
  struct OwnRmsProp : optim::RMSprop {
    using RMSprop::RMSprop;
  };
  expect_same_training(maker<OwnRmsProp>(optim::RMSpropOptions(0.01).momentum(0.5)));
  struct Counting : optim::Adam {
    using Adam::Adam;
    Tensor step(LossClosure closure = nullptr) override {
      ++calls;
      return Adam::step(closure);
    }
    int calls = 0;
  };
  const Tensor weight = parameter({2});
  Counting optimizer({weight});
  backward(weight.sum());
  step(optimizer);
  EXPECT_EQ(optimizer.calls, 1);
}

TEST_P(Step, LibTorchsOptimizersReallyAreFused) {
  for (const MakeOptimizer& make : fused_optimizers()) {
    const Tensor weight = parameter({3, 1, 2});
    backward(weight.sum());
    const auto outcome = std::make_shared<detail::optim::StepOutcome>(summary(-1));
    EXPECT_EQ(detail::amp::update_on_kernels(test_context(), *make({weight}), summary(-1),
                                             detail::amp::Clipping::none, outcome)
                  .size(),
              1);
  }
}

TEST_P(Step, SparseGradientsBehaveAsInLibTorch) {
  auto table = on_device(nn::Embedding(nn::EmbeddingOptions(4, 2).sparse(true)));
  const Tensor row = torch::tensor({2}).to(device());
  const Tensor expected = table->weight.detach().index_add(0, row, full({1, 2}, -0.5));
  backward(table(row).sum());
  optim::SGD sgd(table->parameters(), 0.5);
  EXPECT_TRUE(step(sgd));
  EXPECT_TRUE(near(table->weight, expected, 1e-6));
  optim::Adam adam(table->parameters());
  EXPECT_THAT(thrown_by([&] { step(adam); }), testing::HasSubstr("does not support sparse"));
}

TEST_P(Step, ARegionTrainsLikeFp32WithSgd) {
  const auto run = [&](bool converted) {
    torch::manual_seed(3);
    auto model = on_device(nn::Sequential(nn::Linear(8, 16), nn::GELU(), nn::Linear(16, 2)));
    const Tensor start = nn::utils::parameters_to_vector(model->parameters()).detach();
    optim::SGD optimizer(model->parameters(), 0.05);
    for (int i = 0; i < 30; ++i) {
      const Tensor x = randn({32, 8});
      const auto forward = [&] { return model->forward(x); };
      const Tensor loss = torch::mse_loss(converted ? autocast(forward) : forward(), x.slice(1, 6));
      optimizer.zero_grad();
      converted ? backward(loss) : loss.backward();
      converted ? void(step(optimizer)) : void(optimizer.step());
    }
    return nn::utils::parameters_to_vector(model->parameters()) - start;
  };
  const Tensor expected = run(false);
  // The scale doubles every few steps, so a step that used the wrong one would show.
  restart(precision_name(), {/*initial_scale=*/4, 1, 1e4, /*growth_interval=*/2});
  EXPECT_TRUE(near(run(true), expected, tolerance()));
}

TEST_P(Step, AutogradNoticesChangedWeightsWhenItDoesInTheOriginal) {
  for (const MakeOptimizer& make : fused_optimizers()) {
    const auto second_backward_throws = [&](bool converted) {
      const Tensor weight = parameter({2}), loss = weight.square().sum();
      const auto optimizer = make({weight});
      loss.backward({}, /*retain_graph=*/true);
      converted ? void(step(*optimizer)) : void(optimizer->step());
      return thrown_by([&] { loss.backward(); }).find("an inplace") != std::string::npos;
    };
    EXPECT_EQ(second_backward_throws(true), second_backward_throws(false));
  }
}

TEST_P(Step, SixteenBitWeightsAreRefused) {
  auto model = on_device(nn::Linear(2, 2));
  model->to(low());
  attach(model);
  optim::SGD optimizer(model->parameters(), 0.1);
  backward(autocast([&] { return model(randn({1, 2})); }).mean());
  EXPECT_THAT(thrown_by([&] { step(optimizer); }), testing::HasSubstr("'weight' has 16-bit"));
}

TEST_P(Step, AnOutcomeThatArrivesLateStillLeavesTheCountRight) {
  const Tensor weight = parameter({2}), twin = weight.detach().clone().requires_grad_();
  optim::Adam optimizer({weight, weight}, 0.1), reference({twin, twin}, 0.1);
  backward(weight.sum() + twin.sum());
  const auto count_in = [&](optim::Adam& adam) {
    return static_cast<optim::AdamParamState&>(*adam.state().begin()->second).step();
  };
  const auto late_step = [&](bool skipped) {
    const auto verdict = summary(skipped ? 0 : -1);
    auto outcome = std::make_shared<OutcomeInFlight>(verdict);
    EXPECT_EQ(detail::amp::update_on_kernels(test_context(), optimizer, verdict,
                                             detail::amp::Clipping::none, outcome)
                  .size(),
              detail::optim::parameters_of(optimizer).size());
    if (!skipped) reference.step();
    return outcome;
  };
  late_step(true);
  EXPECT_TRUE(optimizer.state().empty());
  for (const bool skipped : {false, true, true, false, true}) late_step(skipped);
  EXPECT_TRUE(near(weight, twin, 1e-6));

  std::stringstream file;
  torch::save(optimizer, file);
  torch::serialize::InputArchive archive, states, state;
  archive.load_from(file);
  archive.read("state", states);
  states.read(states.keys().front(), state);
  c10::IValue saved_count;
  state.read("step", saved_count);
  EXPECT_EQ(saved_count.toInt(), count_in(reference));
  EXPECT_TRUE(late_step(true)->skipped());
  EXPECT_EQ(count_in(optimizer), count_in(reference));
}

}  // namespace
}  // namespace mezzo::test
