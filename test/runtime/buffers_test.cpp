#include <sstream>

#include "fixture.h"
#include "params/param_registry.h"

namespace mezzo::test {
namespace {

struct NormedImpl : nn::Module {
  nn::Linear linear = register_module("linear", nn::Linear(3, 3));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(3));
  Tensor level = register_buffer("level", torch::zeros({3}));
  Tensor peak = register_buffer("peak", torch::zeros({2}));

  Tensor forward(const Tensor& x) {
    const Tensor h = linear(x);
    level.mul_(0.9).add_(h.detach().sum(0), 0.1);
    peak.data()[1].copy_(h.detach().max());
    return norm(h);
  }
};
TORCH_MODULE(Normed);

class Buffers : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (!IsSkipped()) model->to(device());
  }

  void accumulate(double input_scale) {
    backward(autocast([&] { return model(randn({8, 3}) * input_scale); }).sin().mean());
  }
  bool finish_update() {
    const bool applied = step(optimizer);
    optimizer.zero_grad();
    return applied;
  }
  Tensor buffers() const {
    std::vector<Tensor> flat;
    for (const Tensor& buffer : model->buffers())
      flat.push_back(buffer.flatten().to(torch::kFloat));
    return torch::cat(flat);
  }

  Normed model;
  optim::SGD optimizer{model->parameters(), 0.1};
};
MEZZO_TEST_EVERYWHERE(Buffers);

TEST_P(Buffers, ASkippedStepUndoesEveryForwardOfItsUpdate) {
  attach(model);
  accumulate(1);
  ASSERT_TRUE(finish_update());
  const Tensor before = buffers();
  accumulate(1);
  accumulate(INFINITY);
  ASSERT_FALSE(finish_update());
  EXPECT_TRUE(buffers().equal(before));

  accumulate(1);
  ASSERT_TRUE(finish_update());
  EXPECT_EQ(model->norm->num_batches_tracked.item<int64_t>(), 2);
  EXPECT_TRUE(buffers().isfinite().all().item<bool>());
}

TEST_P(Buffers, NormStatisticsAreProtectedWithoutAttach) {
  accumulate(INFINITY);
  ASSERT_FALSE(finish_update());
  EXPECT_TRUE(model->norm->running_mean.equal(full({3}, 0)));
  EXPECT_TRUE(model->norm->running_var.equal(full({3}, 1)));
}

TEST_P(Buffers, AnOverflowWithNoBackwardDoesNotPoisonStatistics) {
  autocast([&] { return model(randn({8, 3}) * INFINITY); });
  accumulate(1);
  ASSERT_TRUE(finish_update());
  EXPECT_TRUE(model->norm->running_var.isfinite().all().item<bool>());
}

TEST_P(Buffers, InAGanEachStepJudgesItsOwnModel) {
  const Normed generator = on_device(Normed());
  optim::SGD generator_optimizer(generator->parameters(), 0.1);
  attach(model);
  attach(generator);
  const auto batches = [](const Normed& of) { return of->norm->num_batches_tracked.item<int>(); };
  const auto iterate = [&](double critic_factor, double generator_factor) {
    const Tensor fake = autocast([&] { return generator.ptr()->forward(randn({8, 3})); });
    optimizer.zero_grad();
    backward(autocast([&] { return model(fake.detach()); }).sin().mean() * critic_factor);
    step(optimizer);
    generator_optimizer.zero_grad();
    backward(autocast([&] { return model(fake); }).sin().mean() * generator_factor);
    step(generator_optimizer);
  };
  iterate(1, 1);
  iterate(INFINITY, 1);
  EXPECT_EQ(batches(generator), 2);
  iterate(1, INFINITY);
  EXPECT_EQ(batches(generator), 2);
}

TEST_P(Buffers, ALoadedValueIsNotRolledBack) {
  attach(model);
  autocast([&] { return model(randn({8, 3})); });
  Normed other;
  other->norm->running_mean.fill_(7);
  std::stringstream file;
  torch::save(other, file);
  torch::load(model, file, device());
  accumulate(INFINITY);
  ASSERT_FALSE(finish_update());
  EXPECT_TRUE(model->norm->running_mean.equal(full({3}, 7)));
}

TEST_P(Buffers, AttachTakesEveryWayToHoldAModel) {
  attach(Normed(nullptr));
  attach(std::unique_ptr<NormedImpl>());
  attach(model.get());
  attach(model.ptr());
  attach(*model);
  EXPECT_EQ(detail::params::describe_parameter(test_context(), model->norm->bias, 0),
            "'norm.bias'");
}

}  // namespace
}  // namespace mezzo::test
