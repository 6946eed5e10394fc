#include <sstream>

#include "twins.h"

namespace mezzo::test {
namespace {

struct Blend : torch::autograd::Function<Blend> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x,
                        const Tensor& w) {
    context->save_for_backward({x});
    return x * w;
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    return {{}, gradients[0] * context->get_saved_variables()[0]};
  }
};

class Marks : public Twins {
 protected:
  void SetUp() override {
    Twins::SetUp();
    if (IsSkipped()) return;
    lower_weights(model);
    p = model->parameters()[1];
    expected = original->parameters()[1];
  }

  /// Looks at the 16-bit side first, since reading the master would pass writes on.
  void expect_both_sides() {
    EXPECT_TRUE(p.equal(expected.to(low())));
    EXPECT_TRUE(weight(p).equal(expected));
  }

  Tensor p, expected;
};
MEZZO_TEST_EVERYWHERE(Marks);

TEST_P(Marks, OtherTensorsAreReturnedAsTheyAre) {
  const Tensor activation = model->forward(lower(x));
  for (const Tensor& other :
       {expected, x, lower(x), activation, activation.detach(), p.view(-1), Tensor()}) {
    EXPECT_TRUE(weight(other).is_same(other));
  }
}

TEST_P(Marks, ReadsGiveTheMasterAndGradientsReachTheParameterUnrounded) {
  const Tensor factors = randn({6});
  const auto loss = [&](const Tensor& of) {
    return weight(of).pow(3).sum() + Blend::apply(factors, weight(of)).sum() +
           torch::cat(weights({of, of})).norm();
  };
  backward(loss(p));
  loss(expected).backward();
  EXPECT_TRUE(near(mezzo::gradient(p), expected.grad(), 1e-6));
  EXPECT_TRUE(weight(p).grad().is_same(p.grad()));
  EXPECT_TRUE(near(mezzo::grad({loss(p)}, {weight(p)})[0], expected.grad(), 1e-6));
  std::ostringstream actual_text, expected_text;
  actual_text << weight(p);
  expected_text << expected;
  EXPECT_EQ(actual_text.str(), expected_text.str());
}

TEST_P(Marks, WritesReachBothSidesByTheEndOfTheStatement) {
  const Tensor g = randn({6});
  const std::function<void(const Tensor&)> writes[] = {
      [&](const Tensor& w) { weight(w).data().clamp_(-0.1, 0.1); },
      [&](const Tensor& w) { weight(w).sub_(g, 1e-5); },
      [&](const Tensor& w) { weight(w) -= 0.1 * g; },
      [&](const Tensor& w) { weight(w).copy_(g); },
      [&](const Tensor& w) { weight(w)[2] = 0.3; },
      [&](const Tensor& w) { weight(w).set_data(g.repeat(2)); },
      [&](const Tensor& w) { nn::init::normal_(weight(w)); },
      [&](const Tensor& w) { autocast([&] { weight(w).mul_(1.1); }); },
      [&](const Tensor& w) { nn::utils::vector_to_parameters(g.repeat(2), weights({w})); }};
  const torch::NoGradGuard no_grad;
  for (const auto& write : writes) {
    SCOPED_TRACE(&write - writes);
    for (const Tensor& w : {p, expected}) {
      torch::manual_seed(4);
      write(w);
    }
    expect_both_sides();
  }
}

TEST_P(Marks, AutogradTreatsTheMasterAsTheLeaf) {
  EXPECT_THAT(thrown_by([&] { weight(p).mul_(2); }), testing::HasSubstr("leaf Variable"));
  const Tensor loss = p.square().sum();
  weight(p).detach().mul_(2);
  EXPECT_THAT(thrown_by([&] { backward(loss); }), testing::HasSubstr("an inplace operation"));

  weight(p).register_hook([](const Tensor& gradient) { return gradient * 3; });
  backward(upcast(p).sum());
  EXPECT_TRUE(near(p.grad(), full({6}, 3), 0));
  weight(p).set_requires_grad(false);
  EXPECT_FALSE(p.requires_grad());
}

TEST_P(Marks, SwappingInOtherWeightsAndBackLosesNothing) {
  const Tensor kept = weight(p).data(), average = randn({6});
  weight(p).set_data(average);
  EXPECT_TRUE(p.equal(average.to(low())));
  weight(p).set_data(kept);
  expect_both_sides();
}

TEST_P(Marks, LaterWritesThroughAPointerArriveBeforeTheWeightsAreNextUsed) {
  const auto through = [&](const Tensor& w) {
    return torch::from_blob(weight(w).data_ptr<float>(), {6}, x.options());
  };
  const Tensor raw = through(p), expected_raw = through(expected);
  optim::SGD optimizer({p}, 0x1p-20);
  const std::function<void()> uses[] = {[] { autocast([] {}); }, [&] { lower(x); },
                                        [&] { backward(parameter({1})); },
                                        [&] {
                                          p.mutable_grad() = full({6}, 1);
                                          step(optimizer);
                                          expected_raw.sub_(0x1p-20);
                                        }};
  for (int round = 0; round < 2; ++round) {
    for (const auto& use : uses) {
      for (const Tensor& w : {raw, expected_raw}) w[0] += 0.3;
      // The other side is written too.
      for (const Tensor& w : {p, expected}) w.data()[1] = &use - uses;
      use();
      EXPECT_TRUE(p.equal(expected.to(low())));
      EXPECT_TRUE(raw.equal(expected));
    }
  }
}

TEST_P(Marks, AnAliasFromBeforeLoweringOrFromARegionStillWrites) {
  auto layer = on_device(nn::Linear(2, 2));
  const Tensor early = layer->weight.detach();
  lower_weights(layer);
  early.fill_(0.3);
  autocast([&] { return layer->bias; }).data().fill_(0.7);
  autocast([] {});
  EXPECT_TRUE(layer->weight.equal(full({2, 2}, 0.3).to(low())));
  EXPECT_TRUE(layer->bias.equal(full({2}, 0.7).to(low())));
}

TEST_P(Marks, AMovingAverageInACloneKeepsSmallUpdates) {
  weight(p).data().fill_(1);
  const Tensor average = model->clone()->parameters()[1].set_requires_grad(false);
  weight(p).data().fill_(1.1);
  const torch::NoGradGuard no_grad;
  for (int i = 0; i < 100; ++i) weight(average).mul_(0.999).add_(weight(p), 0.001);
  EXPECT_TRUE(near(weight(average), full({6}, 1.1 - 0.1 * std::pow(0.999, 100)), 1e-5));
  EXPECT_EQ(average.scalar_type(), low());
}

TEST_P(Marks, WorkInInferenceMode) {
  {
    const torch::InferenceMode inference;
    for (const Tensor& w : {p, expected}) weight(w).mul_(1.5);
  }
  for (const Tensor& w : {p, expected}) weight(w).data().add_(0.1);
  expect_both_sides();
}

TEST_P(Marks, ClippingByValueMatchesLibTorchAndHidesNoOverflow) {
  const Tensor factors = randn({6});
  backward((weight(p) * factors).sum());
  mezzo::clip_grad_value_({p}, 0.5);
  mezzo::clip_grad_value_(model->parameters(), 0.4);
  EXPECT_TRUE(near(mezzo::gradient(p), factors.clamp(-0.4, 0.4), 0));
  backward(weight(p).sum() * INFINITY);
  mezzo::clip_grad_value_(p, 1);
  optim::SGD optimizer({p}, 0.1);
  EXPECT_FALSE(step(optimizer));
}

}  // namespace
}  // namespace mezzo::test
