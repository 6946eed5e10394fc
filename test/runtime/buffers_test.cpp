#include <sstream>

#include "fixture.h"
#include "params/buffer_watch.h"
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

TEST_P(Buffers, ASkippedStepUndoesWritesThatNoRegionSees) {
  const Tensor large = model->register_buffer("large", full({1 << 13}, 0));
  const Tensor hidden = model->register_buffer("hidden", full({1 << 13}, 0));
  const Tensor count = model->register_buffer("count", full({}, 0).to(torch::kLong));
  attach(model);
  // With casts, there is no region at all.
  for (const bool has_region : {true, false}) {
    for (int number = 0; number < 7; ++number) {
      const bool overflows = number == 2 || number == 5;
      const Tensor before = buffers(), x = randn({8, 3}) * (overflows ? INFINITY : 1);
      const Tensor h =
          has_region ? autocast([&] { return model->linear(x); }) : model->linear(upcast(lower(x)));
      const Tensor mean = h.detach().mean();
      large.mul_(0.9).add_(mean);
      hidden.data().add_(mean);
      count.add_(1);
      if (device().is_cpu()) model->level.data_ptr<float>()[1] += mean.item<float>();
      backward(model->norm(h).sin().mean());
      ASSERT_EQ(finish_update(), !overflows);
      EXPECT_EQ(buffers().equal(before), overflows) << has_region << " " << number;
    }
  }
  EXPECT_EQ(count.item<int64_t>(), 10);
  EXPECT_EQ(model->norm->num_batches_tracked.item<int64_t>(), 10);
}

TEST_P(Buffers, ASkippedBatchSpoilsNoAverageBeforeItsRegionOrAfterItsStep) {
  const Tensor of_inputs = model->register_buffer("of_inputs", full({3}, 0));
  const Tensor of_losses = model->register_buffer("of_losses", full({}, 0));
  attach(model);
  Tensor inputs = full({3}, 0), losses = full({}, 0);
  for (const double factor : {double{NAN}, 1.0, 1.0, double{INFINITY}, 1.0, double{NAN}, 1.0}) {
    const Tensor x = randn({8, 3}).abs() * factor;
    of_inputs.lerp_(x.mean(0), 0.1);
    const Tensor loss = autocast([&] { return model(x); }).sin().mean();
    backward(loss);
    ASSERT_EQ(finish_update(), factor == 1);
    of_losses.data().lerp_(loss.detach(), 0.1);
    if (factor != 1) continue;
    EXPECT_TRUE(of_inputs.equal(inputs.lerp_(x.mean(0), 0.1)));
    EXPECT_TRUE(of_losses.equal(losses.lerp_(loss.detach(), 0.1)));
  }
}

TEST_P(Buffers, WritesBetweenStepsOutlastASkippedStep) {
  const Tensor mask = model->register_buffer("mask", full({4}, 0));
  const Tensor rate = model->register_buffer("rate", full({}, 0));
  const Normed other = on_device(Normed());
  optim::SGD other_optimizer(other->parameters(), 0.1);
  attach(model);
  attach(other);
  mask.slice(0, 2).fill_(-INFINITY);
  for (int number = 0; number < 6; ++number) {
    const bool overflows = number % 2 == 0;
    rate.data().fill_(number);
    model->level.fill_(number);
    accumulate(overflows ? INFINITY : 1);
    ASSERT_EQ(finish_update(), !overflows);
    EXPECT_EQ(rate.item<int>(), number);
    EXPECT_EQ(model->level.equal(full({3}, number)), overflows);
    EXPECT_EQ(mask.isinf().sum().item<int>(), 2);

    other->peak.data().fill_(number);
    backward(autocast([&] { return other.ptr()->forward(randn({8, 3}) * INFINITY); }).mean());
    ASSERT_FALSE(step(other_optimizer));
    other_optimizer.zero_grad();
    EXPECT_TRUE(other->peak.equal(full({2}, number)));
  }
}

TEST_P(Buffers, ALargeConstantIsCopiedOnlyInProbes) {
  const Tensor table = full({1 << 13}, 1);
  detail::params::BufferWatch watch;
  int64_t budget = 1 << 20;
  watch.restart(table, budget);
  std::vector<int> probes;
  for (int update = 1; update <= 400; ++update) {
    if (watch.is_on()) probes.push_back(update);
    watch.look(table);
    watch.end_update(table, budget);
  }
  EXPECT_THAT(probes, testing::ElementsAre(1, 2, 4, 8, 16, 32, 64, 128, 256, 384));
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
