#include "twins.h"

namespace mezzo::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Checked : public Twins {
 protected:
  /// Its gradient is `input`, which overflows fp16 from a scale of 65504 / `input`.
  static Tensor product(const Tensor& w, double input) {
    return autocast([&] { return full({1, 1}, input).mm(w); });
  }
};
MEZZO_TEST_EVERYWHERE(Checked);

TEST_P(Checked, AHandWrittenUpdateFollowsTheOriginalFromTheFirstStep) {
  for (const bool lowers : {false, true}) {
    restart(precision_name(), {0x1p24});
    original = make();
    model = make();
    if (lowers) lower_weights(model);
    for (int i = 0; i < 5; ++i) {
      original_loss().backward();
      checked_backward(lowers ? loss_with_casts() : loss_in_region());
      const torch::NoGradGuard no_grad;
      for (auto net : {original, model}) {
        for (const Tensor& p : net->parameters()) weight(p) -= 0.1 * mezzo::gradient(p);
        net->zero_grad();
      }
    }
    EXPECT_TRUE(moved_alike(tolerance()));
    EXPECT_EQ(skipped_steps(), 0);
  }
}

TEST_P(Checked, RetriesAddOnceToEarlierAndRetainedGradients) {
  const Tensor w = full({1, 1}, 0.5).requires_grad_(), scaled = w * 2;
  scaled.retain_grad();
  const Tensor earlier = w.mutable_grad() = full({1, 1}, 0.25);
  checked_backward({product(scaled, 1024)}, {full({1, 1}, 2)});
  EXPECT_TRUE(w.grad().is_same(earlier));
  EXPECT_EQ(w.grad().item<float>(), 4096.25);
  EXPECT_EQ(scaled.grad().item<float>(), 2048);
  EXPECT_EQ(loss_scale(), is_fp16() ? 16 : 1);
}

TEST_P(Checked, FreesWhatTheOriginalFrees) {
  const Tensor w = parameter({1, 1}), other = parameter({1});
  const auto is_freed = [](const Tensor& root) {
    return thrown_by([&] { checked_backward(root, {}, true); }).find("a second time") !=
           std::string::npos;
  };
  const Tensor side = other.exp(), used = product(w, 1024), loss = used + side;
  checked_backward(loss, {}, /*retain_graph=*/true);
  EXPECT_FALSE(is_freed(loss));
  mezzo::grad({loss}, {w});
  EXPECT_TRUE(is_freed(used));
  EXPECT_FALSE(is_freed(side));
  checked_backward(side);
  EXPECT_TRUE(is_freed(side));
}

TEST_P(Checked, WhatNoScaleMendsIsZeroAndCountedAndUndoesStatistics) {
  auto net = on_device(nn::Sequential(nn::Linear(4, 2), nn::BatchNorm1d(2)));
  attach(net);
  const auto pass = [&](double factor) {
    checked_backward(autocast([&] { return net->forward(x * factor); }).sin().mean());
  };
  pass(1);
  pass(1);
  const Tensor first = net->parameters()[0], last = net->parameters()[3];
  const Tensor statistics = flat(net->buffers()), earlier = last.grad().clone();
  first.mutable_grad().reset();
  const double scale = loss_scale();
  pass(INFINITY);
  EXPECT_TRUE(near(first.grad(), full({2, 4}, 0), 0));
  EXPECT_TRUE(last.grad().equal(earlier));
  EXPECT_TRUE(flat(net->buffers()).equal(statistics));
  EXPECT_EQ(skipped_steps(), 1);
  EXPECT_EQ(loss_scale(), scale);

  pass(1);
  int failures = 1;
  const std::string message = thrown_by([&] {
    for (; failures < 100; ++failures) pass(INFINITY);
  });
  EXPECT_THAT(message, AllOf(HasSubstr("the gradient of '"), HasSubstr("MEZZO_PRECISION")));
  EXPECT_EQ(failures, 20);
}

TEST_P(Checked, AnErrorLeavesEarlierGradients) {
  const Tensor w = parameter({1, 1}), output = product(w, 1);
  w.mutable_grad() = full({1, 1}, 3);
  output.register_hook([](const Tensor&) { throw std::runtime_error("from the hook"); });
  EXPECT_THAT(thrown_by([&] { checked_backward(output + w); }), HasSubstr("from the hook"));
  EXPECT_EQ(w.grad().item<float>(), 3);
}

TEST_P(Checked, ASaliencyPassDoesNotKeepASkippedStepFromUndoingItsForward) {
  auto norm = on_device(nn::BatchNorm1d(4));
  attach(norm);
  optim::SGD optimizer(norm->parameters(), 0.1);
  const auto loss = [&] { return autocast([&] { return norm(x); }).sin().mean(); };
  backward(loss());
  ASSERT_TRUE(step(optimizer));
  const Tensor before = flat(norm->buffers());
  checked_backward(loss());
  backward(loss() * INFINITY);
  ASSERT_FALSE(step(optimizer));
  EXPECT_TRUE(flat(norm->buffers()).equal(before));
}

TEST_P(Checked, GradGivesTrueMagnitudesAndTouchesNoLeaf) {
  const Tensor w = parameter({1, 1}), unused = parameter({1});
  const auto large =
      mezzo::grad({product(w, 1024)}, {w, unused}, {}, {}, false, /*allow_unused=*/true);
  EXPECT_TRUE(near(large[0], full({1, 1}, 1024), 0));
  EXPECT_FALSE(large[1].defined());
  const Tensor narrow = lower(w);
  EXPECT_TRUE(near(mezzo::grad({product(narrow, 1)}, {narrow}, {full({1, 1}, 0x1p-26)})[0],
                   full({1, 1}, 0x1p-26), 0));
  EXPECT_FALSE(w.grad().defined());
  EXPECT_THAT(thrown_by([&] { mezzo::grad({product(w, 1)}, {unused}); }),
              HasSubstr("allow_unused"));

  EXPECT_EQ(mezzo::grad({product(w, INFINITY)}, {w})[0].item<float>(), 0);
  EXPECT_EQ(skipped_steps(), 1);
  EXPECT_FALSE(mezzo::grad({product(w, INFINITY)}, {w}, {}, {}, true)[0].isfinite().item<bool>());
}

TEST_P(Checked, AGradientPenaltyTrainsLikeTheOriginal) {
  for (const bool lowers : {false, true}) {
    restart(precision_name(), {16384});
    original = make();
    model = make();
    if (lowers) lower_weights(model);
    optim::SGD reference(original->parameters(), 0.05), optimizer(model->parameters(), 0.05);
    const Tensor input = x.clone().requires_grad_(), ones = full({16, 1}, 1);
    const auto penalty = [](const Tensor& slope) { return (slope.norm(2, 1) - 1).square().mean(); };
    for (int i = 0; i < 4; ++i) {
      reference.zero_grad();
      penalty(torch::autograd::grad({original->forward(input)}, {input}, {ones}, true, true)[0])
          .backward();
      reference.step();
      optimizer.zero_grad();
      const Tensor score = lowers ? upcast(model->forward(lower(input)))
                                  : autocast([&] { return model->forward(input); });
      backward(penalty(mezzo::grad({score}, {input}, {ones}, true, true)[0]));
      ASSERT_TRUE(step(optimizer));
    }
    EXPECT_TRUE(moved_alike(tolerance()));
  }
}

TEST_P(Checked, GradWorksInsideABackwardPass) {
  const Tensor w = parameter({1}), output = w * 2;
  output.register_hook([&](const Tensor& incoming) {
    const torch::AutoGradMode with_gradients(true);
    const Tensor local = full({1}, 3).requires_grad_();
    return mezzo::grad({local.square()}, {local}, {incoming})[0];
  });
  backward(output);
  EXPECT_EQ(w.grad().item<float>(), 12);
}

class CheckedScale : public Checked {};
MEZZO_TEST_UNDER_FP16(CheckedScale);

TEST_P(CheckedScale, GrowsWithNoStepAndLeavesTheStepsScaleAlone) {
  restart("fp16", {/*initial_scale=*/1024, 1, 1e6, /*growth_interval=*/2});
  const Tensor w = parameter({1, 1});
  std::vector<double> scales;
  for (const double input : {1024, 1, 1, 1, 1}) {
    checked_backward(product(w, input));
    scales.push_back(loss_scale());
  }
  EXPECT_THAT(scales, testing::ElementsAre(32, 32, 64, 64, 128));
  backward(product(w, 1));
  EXPECT_EQ(loss_scale(), 1024);
}

}  // namespace
}  // namespace mezzo::test
