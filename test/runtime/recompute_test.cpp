#include <ATen/CPUGeneratorImpl.h>

#include <thread>

#include "configured.h"

namespace mezzo::test {
namespace {

using testing::HasSubstr;

class Recompute : public Configured {
 protected:
  static nn::Sequential noisy_block() {
    torch::manual_seed(3);
    return on_device(nn::Sequential(nn::Linear(4, 8), nn::BatchNorm1d(8), nn::Dropout(0.5),
                                    nn::Tanh(), nn::Linear(8, 4)));
  }

  static Tensor gradients_of(const nn::Module& module) {
    std::vector<Tensor> gradients;
    for (const Tensor& each : module.parameters()) gradients.push_back(each.grad());
    return flat(gradients);
  }
};
MEZZO_TEST_AT_EVERY_PRECISION(Recompute);

TEST_P(Recompute, GivesTheSameGradientsBuffersAndRandomNumbers) {
  const auto outcome = [&](bool recomputes) {
    nn::Sequential block = noisy_block();
    const Tensor output = autocast([&] {
      Tensor h = x;
      for (int layer = 0; layer < 2; ++layer)
        h = recomputes ? checkpoint(block, h) : block->forward(h);
      return h;
    });
    const Tensor between = randn({3});
    backward(output.square().mean());
    return std::pair(gradients_of(*block),
                     flat({output, flat(block->buffers()), between, randn({3})}));
  };
  const auto expect_alike = [&](double limit) {
    const auto [gradients, rest] = outcome(true);
    const auto [true_gradients, true_rest] = outcome(false);
    EXPECT_TRUE(near(gradients, true_gradients, limit));
    EXPECT_TRUE(rest.equal(true_rest));
  };
  // Only one of the two may fuse the norm. LibTorch's sums differ from the fused ones in the last
  // bit, by version and by thread count, and that can tip a later rounding to 16 bits.
  expect_alike(precision_name() == "bf16" ? 2e-3 : 1e-6);
  test_context().fusions().is_off.set(static_cast<size_t>(detail::autocast::Fusion::norm));
  expect_alike(1e-6);
}

TEST_P(Recompute, KeepsNoActivationAndReplaysInTheEnginesPrecision) {
  restart(is_fp16() ? "bf16" : "fp16");
  auto engine = initialize(model, config(R"("optimizer": {"type": "SGD", "params": {"lr": 1}})"));
  std::vector<torch::Dtype> types;
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> activation;
  const auto body = [&](const Tensor& input) {
    const Tensor product = model->at<nn::LinearImpl>(0).forward(input);
    const Tensor hidden = product.tanh();
    types.push_back(product.scalar_type());
    activation = hidden.storage().getWeakStorageImpl();
    return model->at<nn::LinearImpl>(2).forward(hidden);
  };
  const Tensor output = engine.run([&] { return checkpoint(body, x); });
  EXPECT_TRUE(activation->expired());
  engine.backward(torch::mse_loss(output, y));
  engine.step();
  EXPECT_TRUE(activation->expired());
  const torch::Dtype expected = precision_name() == "fp32" ? torch::kFloat : low();
  EXPECT_THAT(types, testing::ElementsAre(expected, expected));
  optim::SGD reference(original->parameters(), 1);
  step_original(reference);
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(Recompute, FollowsCapturedAndRelatedTensorsAndRunsTheirHooksOnce) {
  const Tensor leaf = full({2}, 3).requires_grad_(), captured = full({2}, 5).requires_grad_();
  int calls = 0;
  leaf.register_hook([&](const Tensor& /*gradient*/) { ++calls; });
  const Tensor square = leaf * leaf;
  const auto [product, unused, same, count] = checkpoint(
      [captured](const Tensor& a, std::vector<Tensor> b, int factor) {
        b[0] = b[0] * factor;
        return std::tuple(a * b[0] * captured, a.exp(), a, a.argmax());
      },
      leaf, std::vector{square}, 2);
  EXPECT_TRUE(same.is_same(leaf));
  backward(product.sum() / 1024);
  EXPECT_TRUE(leaf.grad().equal(full({2}, 270.0 / 1024)));
  EXPECT_TRUE(captured.grad().equal(full({2}, 54.0 / 1024)));
  EXPECT_EQ(calls, 1);
  EXPECT_THAT(thrown_by([&, last = unused] { last.sum().backward(); }), HasSubstr("second time"));
}

TEST_P(Recompute, NestsAndHasSecondDerivatives) {
  const Tensor leaf = full({1}, 2).requires_grad_();
  const auto square = [](const Tensor& a) { return a * a; };
  const Tensor cube = checkpoint([=](const Tensor& a) { return checkpoint(square, a) * a; }, leaf);
  const Tensor slope = grad({cube}, {leaf}, {}, true, /*create_graph=*/true)[0];
  EXPECT_EQ(slope.item<float>(), 12);
  backward(slope + cube);
  EXPECT_EQ(leaf.grad().item<float>(), 24);
}

TEST_P(Recompute, WorksWith16BitWeights) {
  lower_weights(model);
  backward(torch::mse_loss(upcast(checkpoint(model, lower(x))), y));
  original_loss().backward();
  EXPECT_TRUE(near(gradients_of(*model), gradients_of(*original), limit()));
}

TEST_P(Recompute, HooksInTheBodySeeTrueGradients) {
  const Tensor leaf = full({2}, 3).requires_grad_();
  Tensor seen, retained;
  const auto body = [&](const Tensor& a) {
    retained = a * 2;
    retained.retain_grad();
    const Tensor hooked = retained * 4;
    hooked.register_hook([&](const Tensor& gradient) {
      seen = gradient.clone();
      return gradient.clamp_max(0.25);
    });
    return hooked * 0.5;
  };
  backward(checkpoint(body, leaf).sum());
  EXPECT_TRUE(seen.equal(full({2}, 0.5)));
  EXPECT_TRUE(retained.grad().equal(full({2}, 1)));
  EXPECT_TRUE(leaf.grad().equal(full({2}, 2)));
}

TEST_P(Recompute, StopsIfItsRandomNumbersChangedAndOnlyThen) {
  const Tensor leaf = torch::ones({4, 1000}, torch::requires_grad());
  const auto run_beside_a_loader = [&](double dropout) {
    bool is_first = true;
    const auto body = [&](const Tensor& a) {
      if (std::exchange(is_first, false)) std::thread([] { torch::rand({3}); }).join();
      return 100 + torch::dropout(a, dropout, /*train=*/true);
    };
    backward(checkpoint(body, leaf).sum());
  };
  run_beside_a_loader(0);
  EXPECT_TRUE(leaf.grad().equal(torch::ones_like(leaf)));
  EXPECT_THAT(thrown_by([&] { run_beside_a_loader(0.1); }), HasSubstr("other random numbers"));

  const at::Generator own = at::detail::createCPUGenerator(1);
  const Tensor noisy =
      checkpoint([=](const Tensor& a) { return a * torch::rand(a.sizes(), own); }, leaf);
  EXPECT_THAT(thrown_by([&] { backward(noisy.sum()); }), HasSubstr("default generator"));
}

TEST_P(Recompute, RefusesABodyThatCannotBeCalledAgain) {
  const Tensor leaf = parameter({2});
  EXPECT_THAT(
      thrown_by([&] { checkpoint([](const Tensor& a) { return a.relu_() * 2; }, leaf * 2); }),
      HasSubstr("in place by the body"));

  const Tensor input = leaf * 2;
  const Tensor output = checkpoint([](const Tensor& a) { return a.sin(); }, input);
  input.add_(1);
  EXPECT_THAT(thrown_by([&] { backward(output.sum()); }), HasSubstr("before the backward pass"));

  EXPECT_THAT(thrown_by([&] { checkpoint([](Tensor& out) { return out = out * 2; }, leaf); }),
              HasSubstr("assigned to an argument"));
  EXPECT_THAT(thrown_by([&] { checkpoint([](const Tensor& a) { return a.dim(); }, leaf); }),
              HasSubstr("no tensor"));
  const Tensor trained = checkpoint(model, x);
  model->eval();
  EXPECT_THAT(thrown_by([&] { backward(trained.mean()); }), HasSubstr("train() and eval()"));

  Tensor h = leaf * 2;
  h = checkpoint([&] { return h.sin(); });
  EXPECT_THAT(thrown_by([&] { backward(h.sum()); }), HasSubstr("capture none by reference"));
}

}  // namespace
}  // namespace mezzo::test
