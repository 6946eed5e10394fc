// Optimizers, their groups and their state.
#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

class Optimizers : public OnRanks {
 protected:
  void expect_to_follow(const MakeOptimizer& optimizer, double limit_in_16_bits = limit()) {
    make_optimizer = optimizer;
    start();
    train_both(0, 4);
    EXPECT_TRUE(followed(limit_in_16_bits));
  }
};

TEST_P(Optimizers, AdamWWithAmsgrad) {
  expect_to_follow(maker<optim::AdamW>(
      optim::AdamWOptions(1e-2).eps(1e-2).betas({0.9, 0.5}).weight_decay(0.1).amsgrad(true)));
}

TEST_P(Optimizers, SgdWithNesterovsMomentum) {
  expect_to_follow(maker<optim::SGD>(optim::SGDOptions(0.05).momentum(0.8).nesterov(true)));
}

TEST_P(Optimizers, SgdWithNoState) { expect_to_follow(maker<optim::SGD>(optim::SGDOptions(0.05))); }

TEST_P(Optimizers, Adagrad) {
  expect_to_follow(maker<optim::Adagrad>(
      optim::AdagradOptions(0.05).lr_decay(0.1).initial_accumulator_value(0.01)));
}

TEST_P(Optimizers, CenteredRmsprop) {
  expect_to_follow(
      maker<optim::RMSprop>(optim::RMSpropOptions(2e-3).eps(1e-2).momentum(0.5).centered(true)));
}

TEST_P(Optimizers, Lion) {
  // Where rounding turns a sign, the whole update turns with it.
  expect_to_follow(maker<mezzo::optim::Lion>(mezzo::optim::LionOptions(1e-2).weight_decay(0.1)),
                   /*limit_in_16_bits=*/0.25);
}

TEST_P(Optimizers, LambTakesItsNormsOverWholeTensors) {
  expect_to_follow(
      maker<mezzo::optim::Lamb>(mezzo::optim::LambOptions(0.1).eps(1e-2).weight_decay(0.1)));
}

TEST_P(Optimizers, GroupsKeepTheirOwnOptionsAndFollowNewRates) {
  make_optimizer = [](const Parameters& all) {
    Parameters matrices, others;
    for (const Tensor& each : all) (each.dim() == 2 ? matrices : others).push_back(each);
    Job::Optimizer optimizer = sgd(matrices);
    optimizer->add_param_group({others, std::make_unique<optim::SGDOptions>(0.01)});
    return optimizer;
  };
  start();
  train_both(0, 2);
  on_both([](Job& each) {
    each.optimizer->param_groups()[0].options().set_lr(0.005);
    each.optimizer->param_groups()[1].options().set_lr(0.1);
  });
  train_both(2, 4);
  EXPECT_TRUE(followed());
}

TEST_P(Optimizers, StateReadsWholeOnOneRankAlone) {
  make_optimizer = adam;
  start();
  train_both(0, 2);
  if (!is_last_rank()) return;
  EXPECT_TRUE(near(first_moment(*job->optimizer, job->model->input->weight),
                   first_moment(*reference->optimizer, reference->model->input->weight), limit()));
}

TEST_P(Optimizers, StateMayBeErasedZeroedAndReplaced) {
  make_optimizer = adam;
  start();
  train_both(0, 2);
  on_both([](Job& each) {
    optim::Optimizer& optimizer = *each.optimizer;
    optimizer.state().erase(each.model->input->weight.unsafeGetTensorImpl());
    first_moment(optimizer, each.model->output->weight).zero_();
    Tensor& replaced = first_moment(optimizer, each.model->branch->weight);
    replaced = -3 * replaced;
  });
  train_both(2, 4);
  EXPECT_TRUE(followed());
}

TEST_P(Optimizers, AllStateMayBeCleared) {
  start();
  train_both(0, 2);
  on_both([](Job& each) { each.optimizer->state().clear(); });
  train_both(2, 4);
  EXPECT_TRUE(followed());
}

struct SgdThatStepsTwice : optim::SGD {
  using SGD::SGD;
  Tensor step(LossClosure closure = nullptr) override {
    SGD::step();
    return SGD::step(closure);
  }
};

TEST_P(Optimizers, ASubclassRunsItsOwnStepOrIsRefused) {
  const MakeOptimizer own = maker<SgdThatStepsTwice>(optim::SGDOptions(0.02));
  if (!is_sharded()) return expect_to_follow(own);
  make_optimizer = own;
  const auto program = [&] {
    start();
    job->train(0, 1);
  };
  EXPECT_THAT(thrown_by(program), HasSubstr("stage 0"));
}

MEZZO_TEST_EACH_LAYOUT(Optimizers, "converted", "engine");

/// What an engine, with its one optimizer, has no way to do.
class FreeOptimizers : public OnRanks {};

TEST_P(FreeOptimizers, TwoShareABackwardPass) {
  make_optimizer = [](const Parameters& all) { return adam({all.begin(), all.end() - 4}); };
  start();
  on_both([](Job& each) {
    const Parameters all = each.model->parameters();
    const Job::Optimizer second = sgd({all.end() - 4, all.end()});
    for (int number = 0; number < 3; ++number) {
      each.backward(each.loss(number));
      each.step();
      each.step(*second);
      each.model->zero_grad();
    }
  });
  EXPECT_TRUE(followed());
}

// As in a GAN: each pass leaves gradients that the other optimizer must clear.
TEST_P(FreeOptimizers, TwoTakeTurns) {
  make_optimizer = [](const Parameters& all) { return adam({all.begin(), all.end() - 4}); };
  start();
  on_both([](Job& each) {
    const Parameters all = each.model->parameters();
    const Job::Optimizer second = sgd({all.end() - 4, all.end()});
    for (int number = 0; number < 6; ++number) {
      optim::Optimizer& optimizer = number % 2 == 0 ? *each.optimizer : *second;
      optimizer.zero_grad();
      each.backward(each.loss(number));
      each.step(optimizer);
    }
  });
  EXPECT_TRUE(followed());
}

TEST_P(FreeOptimizers, AnotherKindMayTakeOver) {
  start();
  train_both(0, 2);
  on_both([](Job& each) { each.optimizer = adam(each.model->parameters()); });
  train_both(2, 4);
  EXPECT_TRUE(followed());
}

TEST_P(FreeOptimizers, AGrownParameterMayReplaceOneAndInheritItsState) {
  start();
  train_both(0, 2);
  on_both([](Job& each) {
    optim::Optimizer& optimizer = *each.optimizer;
    const Tensor old = each.model->offsets, rows = torch::zeros({2, kWidth}, device());
    const Tensor grown = torch::cat({weight(old).detach(), rows}).requires_grad_();
    auto state = std::make_unique<optim::SGDParamState>();
    state->momentum_buffer(torch::cat({first_moment(optimizer, old), rows}));
    optimizer.state().erase(old.unsafeGetTensorImpl());
    optimizer.state()[grown.unsafeGetTensorImpl()] = std::move(state);
    optimizer.param_groups()[0].params()[0] = each.model->offsets = grown;
  });
  const Tensor before = values_of(reference->model->offsets);
  train_both(2, 4);
  EXPECT_TRUE(followed());
  EXPECT_TRUE(near(values_of(job->model->offsets) - before,
                   values_of(reference->model->offsets) - before, std::max(limit(), 1e-4)));
}

MEZZO_TEST_EACH_LAYOUT(FreeOptimizers, "converted");

class Lbfgs : public OnRanks {};

// Its line search decides by the loss, so the ranks must agree on that too.
TEST_P(Lbfgs, SearchesAlongTheWholeBatchsLossOrIsRefused) {
  make_optimizer =
      maker<optim::LBFGS>(optim::LBFGSOptions(1).max_iter(3).line_search_fn("strong_wolfe"));
  const auto program = [&] {
    start();
    on_both([](Job& each) {
      const auto closure = [&] {
        each.optimizer->zero_grad();
        Tensor loss = each.loss(0);
        each.backward(loss);
        return loss;
      };
      each.is_plain() ? each.optimizer->step(closure) : mezzo::step(*each.optimizer, closure);
    });
  };
  if (is_sharded()) {
    EXPECT_THAT(thrown_by(program), HasSubstr("stage 0"));
    return;
  }
  program();
  EXPECT_TRUE(same_on_all_ranks(values_of(job->model)));
  EXPECT_TRUE(near(values_of(job->model) - initial, values_of(reference->model) - initial, 1e-3));
}

MEZZO_TEST_VARIANTS(Lbfgs, variants({"fp32"}, kStages, {"converted"}),
                    variants({"fp32"}, kOffloads, {"converted"}));

}  // namespace
}  // namespace mezzo::test::zero
