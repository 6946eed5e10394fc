#include <thread>

#include "twins.h"

namespace mezzo::test {
namespace {

class Closure : public Twins {
 protected:
  static optim::LBFGSOptions searching() {
    return optim::LBFGSOptions(1).max_iter(4).line_search_fn("strong_wolfe");
  }

  template <class Loss>
  static auto closure_of(optim::Optimizer& optimizer, Loss loss) {
    return [&optimizer, loss] {
      optimizer.zero_grad();
      Tensor value = loss();
      backward(value);
      return value;
    };
  }
};
MEZZO_TEST_EVERYWHERE(Closure);

TEST_P(Closure, LbfgsAndSgdFollowTheOriginalInEveryLayout) {
  enum Layout { fp32_weights, region, casts, guard };
  const auto run = [&](Layout layout, auto make_optimizer) {
    restart(precision_name(), {0x1p24});
    original = make();
    model = make();
    if (layout == region || layout == casts) lower_weights(model);
    auto reference = make_optimizer(original->parameters());
    auto optimizer = make_optimizer(model->parameters());
    const Tensor expected = reference.step([&] {
      reference.zero_grad();
      Tensor loss = original_loss();
      loss.backward();
      return loss;
    });
    std::optional<AutocastGuard> around;
    if (layout == guard) around.emplace();
    const Tensor loss = step(optimizer, closure_of(optimizer, [&] {
                               if (layout != guard)
                                 return layout == casts ? loss_with_casts() : loss_in_region();
                               const Tensor output = model->forward(x);
                               EXPECT_EQ(output.scalar_type(), low());
                               return torch::mse_loss(output, y);
                             }));
    around.reset();
    EXPECT_TRUE(near(loss, expected, tolerance())) << layout;
    EXPECT_TRUE(moved_alike(4 * tolerance())) << layout;
    EXPECT_EQ(skipped_steps(), 0);
  };
  for (const Layout layout : {fp32_weights, region, casts, guard}) {
    run(layout, [](const auto& of) { return optim::SGD(of, 0.1); });
    run(layout,
        [](const auto& of) { return optim::LBFGS(of, optim::LBFGSOptions(0.5).max_iter(3)); });
  }
}

TEST_P(Closure, LbfgsConvergesWithALineSearch) {
  lower_weights(model);
  optim::LBFGS optimizer(model->parameters(), searching());
  const float first = loss_with_casts().item<float>();
  for (int i = 0; i < 15; ++i)
    step(optimizer, closure_of(optimizer, [&] { return loss_with_casts(); }));
  EXPECT_LT(loss_with_casts().item<float>(), first / 4);
}

TEST_P(Closure, ALineSearchBacksAwayFromAnOverflow) {
  const Tensor w = full({1}, 0).requires_grad_();
  optim::LBFGS optimizer({w}, searching().max_eval(20));
  step(optimizer, closure_of(optimizer, [&] {
         return (w - 0.5).square().sum() * (w.item<float>() > 0.9 ? NAN : 1);
       }));
  EXPECT_GT(skipped_steps(), 0);
  EXPECT_NEAR(w.item<float>(), 0.5, 0.01);
}

TEST_P(Closure, AFailedFirstEvaluationSkipsTheStep) {
  lower_weights(model);
  optim::AdamW adam(model->parameters(), 0.1);
  optim::LBFGS lbfgs(model->parameters());
  for (optim::Optimizer* optimizer : std::initializer_list<optim::Optimizer*>{&adam, &lbfgs}) {
    EXPECT_TRUE(
        step(*optimizer, closure_of(*optimizer, [&] { return loss_with_casts() * INFINITY; }))
            .isinf()
            .item<bool>());
    EXPECT_TRUE(optimizer->state().empty());
    EXPECT_TRUE(masters_of(*model).equal(start));
  }
  EXPECT_EQ(skipped_steps(), 2);
}

TEST_P(Closure, AnExceptionLeavesTheWeightsIn16Bits) {
  lower_weights(model);
  optim::LBFGS optimizer(model->parameters());
  EXPECT_EQ(
      thrown_by([&] { step(optimizer, []() -> Tensor { throw std::runtime_error("stop"); }); }),
      "stop");
  EXPECT_EQ(flat(model->parameters()).scalar_type(), low());
  EXPECT_TRUE(masters_of(*model).equal(start));
}

TEST_P(Closure, MayRunItsBackwardOnAnotherThread) {
  restart(precision_name(), {0x1p24});
  optim::LBFGS optimizer(model->parameters(), searching());
  const float first = loss_in_region().item<float>();
  step(optimizer, [&] {
    optimizer.zero_grad();
    Tensor loss = loss_in_region();
    std::thread([&] { backward(loss); }).join();
    return loss;
  });
  EXPECT_LT(loss_in_region().item<float>(), first);
}

TEST_P(Closure, ANullOneIsAGuardedStep) {
  const Tensor w = full({1}, 1).requires_grad_();
  optim::SGD optimizer({w}, 0.25);
  backward(w);
  EXPECT_FALSE(step(optimizer, nullptr).defined());
  step(optimizer, {});
  backward(w * INFINITY);
  step(optimizer, optim::Optimizer::LossClosure());
  EXPECT_EQ(w.item<float>(), 0.5);
}

TEST_P(Closure, AnOptimizerMayWrapAnother) {
  struct Wrapper : optim::SGD {
    explicit Wrapper(const std::vector<Tensor>& of) : SGD(of, 0), inner(of, 0.1) {}
    Tensor step(LossClosure closure) override { return mezzo::step(inner, closure); }
    optim::SGD inner;
  };
  lower_weights(model);
  Wrapper optimizer(model->parameters());
  optim::SGD reference(original->parameters(), 0.1);
  backward(loss_with_casts());
  step(optimizer);
  step(optimizer, closure_of(optimizer, [&] { return loss_with_casts(); }));
  for (int i = 0; i < 2; ++i) {
    reference.zero_grad();
    original_loss().backward();
    reference.step();
  }
  EXPECT_EQ(flat(model->parameters()).scalar_type(), low());
  EXPECT_TRUE(moved_alike(tolerance()));
}

}  // namespace
}  // namespace mezzo::test
