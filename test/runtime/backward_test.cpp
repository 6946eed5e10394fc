#include <thread>

#include "fixture.h"

namespace mezzo::test {
namespace {

using testing::HasSubstr;

class Backward : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped()) return;
    weight = parameter({3, 3});
    input = randn({5, 3});
  }

  Tensor hidden() const {
    return autocast([&] { return input.mm(weight); });
  }
  Tensor loss() const { return hidden().square().mean(); }
  Tensor true_gradient() const {
    return torch::autograd::grad({input.mm(weight).square().mean()}, {weight})[0];
  }

  Tensor weight, input;
};
MEZZO_TEST_EVERYWHERE(Backward);

TEST_P(Backward, LeavesGetTrueScaleFp32Gradients) {
  input.requires_grad_();
  const auto expected = torch::autograd::grad({input.mm(weight).square().mean()}, {weight, input});
  backward(loss());
  EXPECT_TRUE(near(weight.grad(), expected[0], tolerance()));
  EXPECT_TRUE(near(input.grad(), expected[1], tolerance()));
}

TEST_P(Backward, AddsToEarlierGradientsInPlaceAndExactly) {
  backward(loss());
  const Tensor same_memory = weight.grad(), once = weight.grad().clone();
  backward(loss());
  EXPECT_TRUE(near(same_memory, once + once, 0));
  weight.sum().backward();
  backward(loss());
  EXPECT_TRUE(near(same_memory, once + once + 1 + once, 0));
}

TEST_P(Backward, SmallGradientsSurvive) {
  restart(precision_name());
  backward(loss() * 1e-8);
  EXPECT_TRUE(near(weight.grad(), true_gradient() * 1e-8, tolerance()));
}

TEST_P(Backward, PassesOnSeedsAndOptions) {
  const Tensor seed = randn({5, 3}), output = hidden(), other = parameter({1});
  backward(output * other, seed, /*retain_graph=*/true, false, torch::TensorList(weight));
  EXPECT_FALSE(other.grad().defined());
  backward({output, other}, {seed, full({1}, 2)});
  EXPECT_TRUE(near(weight.grad(), input.t().mm(seed) * (other.detach() + 1), 2 * tolerance()));
  EXPECT_TRUE(near(other.grad(), full({1}, 2), 0));
}

TEST_P(Backward, AcceptsAnyOneElementShapeAndALeaf) {
  backward(loss().view({1, 1}));
  EXPECT_TRUE(near(weight.grad(), true_gradient(), tolerance()));
  const Tensor leaf = parameter({});
  backward(leaf);
  EXPECT_EQ(leaf.grad().item<float>(), 1);
}

TEST_P(Backward, WrongCallsGetLibTorchsErrors) {
  EXPECT_THAT(thrown_by([&] { backward(hidden()); }), HasSubstr("only for scalar outputs"));
  EXPECT_THAT(thrown_by([&] { backward(input.sum()); }), HasSubstr("does not require grad"));
}

TEST_P(Backward, AFailureLeavesEarlierGradientsAtTrueScale) {
  const Tensor spent = loss();
  backward(spent);
  const Tensor before = weight.grad().clone();
  EXPECT_THAT(thrown_by([&] { backward(spent); }), HasSubstr("a second time"));
  EXPECT_TRUE(weight.grad().equal(before));
}

TEST_P(Backward, RetainedGradientsAreTrueScaleFp32EvenInsideARegion) {
  Tensor inside;
  const Tensor outside = autocast([&] {
    inside = input.mm(weight);
    inside.retain_grad();
    return inside * 2;
  });
  outside.retain_grad();
  for (int pass = 1; pass <= 2; ++pass) {
    backward(outside.sum() * 1e-6, {}, /*retain_graph=*/true);
    EXPECT_TRUE(near(outside.grad(), full({5, 3}, pass * 1e-6), 1e-6));
    EXPECT_TRUE(near(inside.grad(), full({5, 3}, pass * 2e-6), tolerance()));
  }
}

TEST_P(Backward, HooksSeeAndReturnTrueScale) {
  const Tensor output = hidden();
  output.register_hook([](const Tensor& gradient) { return gradient.clamp_max(0.25); });
  Tensor seen;
  weight.register_hook([&](const Tensor& gradient) { seen = gradient.clone(); });
  backward(output.sum());
  const Tensor expected = input.t().mm(full({5, 3}, 0.25));
  EXPECT_TRUE(near(weight.grad(), expected, tolerance()));
  EXPECT_TRUE(near(seen, expected, tolerance()));
  weight.sum().backward();
  EXPECT_TRUE(near(seen, full({3, 3}, 1), 0));
}

TEST_P(Backward, GradientsThatShareMemoryAreUnscaledOnce) {
  const Tensor a = parameter({2, 2}), b = parameter({2, 2});
  backward(((a.view(4) + b.view(4)) * full({4}, 3)).sum());
  EXPECT_TRUE(near(a.grad(), full({2, 2}, 3), 0));
  EXPECT_TRUE(near(b.grad(), full({2, 2}, 3), 0));
}

TEST_P(Backward, HandlesSparseDoubleAnd16BitLeaves) {
  auto table = on_device(nn::Embedding(nn::EmbeddingOptions(6, 3).sparse(true)));
  const Tensor wide = randn({2}).to(torch::kDouble).requires_grad_();
  const Tensor narrow = randn({2}).to(low()).requires_grad_();
  const Tensor rows = torch::tensor({1, 1, 4}).to(device());
  for (int pass = 0; pass < 2; ++pass) backward(table(rows).sum() + wide.sum() + narrow.sum());
  EXPECT_TRUE(table->weight.grad().is_sparse());
  EXPECT_TRUE(near(table->weight.grad(), full({6, 3}, 0).index_add(0, rows, full({3, 3}, 2)), 0));
  EXPECT_TRUE(near(wide.grad(), full({2}, 2).to(torch::kDouble), 0));
  EXPECT_TRUE(near(narrow.grad(), full({2}, 2), 0));
}

TEST_P(Backward, CreateGraphGivesDifferentiableTrueGradients) {
  const Tensor x = full({1}, 2).requires_grad_();
  backward(x.pow(3), {}, std::nullopt, /*create_graph=*/true);
  EXPECT_EQ(x.grad().item<float>(), 12);
  EXPECT_EQ(torch::autograd::grad({x.grad()}, {x})[0].item<float>(), 12);
  x.mutable_grad().reset();
}

TEST_P(Backward, ThreadsMayShareParameters) {
  const auto work = [&] {
    for (int i = 0; i < 50; ++i) backward(loss());
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_TRUE(near(weight.grad(), true_gradient() * 100, tolerance()));
}

TEST_P(Backward, AStepInsideAHookIsRefused) {
  optim::SGD optimizer({weight}, 0.1);
  weight.register_hook([&](const Tensor& /*gradient*/) { step(optimizer); });
  EXPECT_THAT(thrown_by([&] { backward(loss()); }), HasSubstr("inside mezzo::backward"));
}

TEST(UnscaledBackwardDeathTest, IsWarnedOfUnderFp16) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto plain_backward = [] {
    restart("fp16");
    nn::Linear layer(2, 2);
    autocast([&] { return layer(torch::ones({2, 2})); }).sum().backward();
    std::_Exit(0);
  };
  EXPECT_EXIT(plain_backward(), testing::ExitedWithCode(0), "fp16 region with no loss scale");
}

}  // namespace
}  // namespace mezzo::test
