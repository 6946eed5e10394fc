// Habits of real training programs that need nothing from the tool but the usual calls.
#include <thread>

#include "twins.h"

namespace mezzo::test {
namespace {

class Idioms : public Twins {};
MEZZO_TEST_EVERYWHERE(Idioms);

TEST_P(Idioms, ThreadsShareAModelOfEitherLayout) {
  for (const bool lowers : {false, true}) {
    original = make();
    model = make();
    if (lowers) lower_weights(model);
    const Tensor first = model->parameters()[0];
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&, i] {
        for (int pass = 0; pass < 3; ++pass) {
          const Tensor loss = loss_in_region() + weight(first).square().mean();
          i % 2 == 0 ? backward(loss) : checked_backward(loss);
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    (12 * (original_loss() + original->parameters()[0].square().mean())).backward();
    optim::SGD optimizer(model->parameters(), 0.01);
    step(optimizer);
    optim::SGD(original->parameters(), 0.01).step();
    EXPECT_TRUE(moved_alike(tolerance()));
  }
}

TEST_P(Idioms, WeightsWrittenInForwardAreUsedAtOnce) {
  for (const bool lowers : {false, true}) {
    auto layer = on_device(nn::Linear(nn::LinearOptions(4, 4).bias(false)));
    if (lowers) lower_weights(layer);
    const Tensor output = autocast([&] {
      const Tensor h = layer(x);
      weight(layer->weight).set_data(upcast(torch::eye(4, device()).mm(torch::eye(4, device()))));
      layer->weight.data().mul_(2);
      return layer(x);
    });
    EXPECT_TRUE(near(output, 2 * x, tolerance()));
    backward(output.mean());
    optim::SGD optimizer(layer->parameters(), 1e-3);
    EXPECT_TRUE(step(optimizer));
    const Tensor expected = 2 * torch::eye(4, device()) - 1e-3 * x.mean(0) / 4;
    EXPECT_TRUE(near(weight(layer->weight), expected, 1e-5));
  }
}

TEST_P(Idioms, OwnStatisticsSurviveAnOverflowHoweverTheyAreWritten) {
  const Tensor copied = model->register_buffer("copied", full({1}, 1));
  const Tensor mixed = model->register_buffer("mixed", full({1}, 1));
  attach(model);
  optim::SGD optimizer(model->parameters(), 0.1);
  backward(autocast([&] {
             Tensor h = model->forward(x) * INFINITY;
             copied.copy_(0.9 * copied + 0.1 * h.detach().sum(0));
             mixed.lerp_(h.detach()[0], 0.1);
             return h;
           }).mean());
  EXPECT_FALSE(step(optimizer));
  EXPECT_TRUE(flat(model->buffers()).equal(full({2}, 1)));
}

TEST_P(Idioms, StateSurgeryGrowsAParameter) {
  const auto train = [&](bool converted) {
    Tensor points = x.slice(0, 0, 2).clone().requires_grad_();
    optim::Adam optimizer({points}, 0.01);
    for (int i = 0; i < 6; ++i) {
      optimizer.zero_grad();
      const Tensor loss = points.sin().sum();
      converted ? backward(loss) : loss.backward();
      converted ? void(step(optimizer)) : void(optimizer.step());
      if (i != 2) continue;
      auto slot = std::move(optimizer.state()[points.unsafeGetTensorImpl()]);
      optimizer.state().erase(points.unsafeGetTensorImpl());
      auto& state = static_cast<optim::AdamParamState&>(*slot);
      state.exp_avg(state.exp_avg().repeat({2, 1})).exp_avg_sq(state.exp_avg_sq().repeat({2, 1}));
      points = torch::cat({points, x.slice(0, 2, 4)}).detach().requires_grad_();
      optimizer.param_groups()[0].params()[0] = points;
      optimizer.state()[points.unsafeGetTensorImpl()] = std::move(slot);
    }
    return points.detach();
  };
  EXPECT_TRUE(near(train(true), train(false), 1e-6));
}

TEST_P(Idioms, GradientsAveragedThroughAFlatBufferReachTheStep) {
  lower_weights(model);
  optim::SGD optimizer(model->parameters(), 0.1);
  const auto average_with = [&](double other_rank) {
    optimizer.zero_grad();
    backward(loss_with_casts());
    std::vector<Tensor> gradients;
    for (const Tensor& p : model->parameters()) gradients.push_back(mezzo::gradient(p));
    const Tensor buffer = (flat(gradients) + other_rank) / 2;
    int64_t at = 0;
    for (const Tensor& p : model->parameters()) {
      mutable_gradient(p) = buffer.narrow(0, at, p.numel()).view(p.sizes()).data();
      at += p.numel();
    }
    return step(optimizer);
  };
  EXPECT_FALSE(average_with(INFINITY));
  EXPECT_TRUE(average_with(0));
  original_loss().backward();
  optim::SGD(original->parameters(), 0.05).step();
  EXPECT_TRUE(moved_alike(tolerance()));
}

TEST_P(Idioms, DeterminantsOfAnActivationHaveGradients) {
  const Tensor w = parameter({4, 3}), twin = w.detach().clone().requires_grad_();
  const auto loss = [&](const Tensor& of) {
    const Tensor h = x.mm(of) / 4, covariance = h.t().mm(h).add_(torch::eye(3, device()));
    return covariance.logdet() + torch::linalg_cholesky(covariance).trace() +
           torch::linalg_solve(covariance, h.t()).mean();
  };
  backward(autocast([&] { return loss(w); }));
  loss(twin).backward();
  EXPECT_TRUE(near(w.grad(), twin.grad(), 2 * tolerance()));
}

TEST_P(Idioms, InPlaceAccumulationKeepsAliasesAndGradients) {
  const Tensor w = parameter({4, 4}), twin = w.detach().clone().requires_grad_();
  const auto loss = [&](const Tensor& of) {
    Tensor h = x.mm(of);
    const Tensor alias = h.view(-1);
    h += torch::layer_norm(x.mm(of), {4});
    h.slice(1, 0, 2) -= x.slice(1, 2);
    return alias.square().mean();
  };
  backward(autocast([&] { return loss(w); }));
  loss(twin).backward();
  EXPECT_TRUE(near(w.grad(), twin.grad(), tolerance()));
}

TEST_P(Idioms, AnInputIsTrainedThroughAModelThatThawsLater) {
  const auto train = [&](nn::Sequential net, bool converted) {
    if (converted) lower_weights(net);
    const Tensor canvas = x.clone().requires_grad_();
    for (int epoch = 0; epoch < 4; ++epoch) {
      for (const Tensor& p : net->parameters()) p.set_requires_grad(epoch >= 2);
      optim::SGD optimizer(
          {{{canvas}}, {net->parameters(), std::make_unique<optim::SGDOptions>(0.1)}}, 1);
      optimizer.zero_grad();
      const auto forward = [&] { return net->forward(canvas); };
      backward(torch::mse_loss(converted ? autocast(forward) : forward(), y));
      step(optimizer);
    }
    return canvas.detach() - x;
  };
  EXPECT_TRUE(near(train(model, true), train(original, false), tolerance()));
  EXPECT_TRUE(moved_alike(tolerance()));
}

TEST_P(Idioms, EvaluationCanBeKeptInFp32) {
  test_context().settings().evaluates_in_fp32 = true;
  const auto nested = [&] {
    return autocast([&] { return autocast([&] { return model->forward(x); }); });
  };
  const Tensor exact = original->forward(x), lowered = nested();
  EXPECT_FALSE(lowered.equal(exact));
  autocast([&] {
    const torch::NoGradGuard inside_training;
    EXPECT_EQ(nested().scalar_type(), low());
  });
  {
    const torch::InferenceMode inference;
    EXPECT_TRUE(nested().equal(exact));
  }
  const torch::NoGradGuard no_grad;
  EXPECT_TRUE(nested().equal(exact));
  test_context().settings().evaluates_in_fp32 = false;
  EXPECT_TRUE(nested().equal(lowered));
}

}  // namespace
}  // namespace mezzo::test
