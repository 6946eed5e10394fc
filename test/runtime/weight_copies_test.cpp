#include "autocast/region.h"
#include "fixture.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::test {
namespace {

using WeightCopies = OnDevice;
MEZZO_TEST_EVERYWHERE(WeightCopies);

TEST_P(WeightCopies, AWriteThatNoOpMakesIsSeenBetweenTwoUses) {
  const Tensor first = parameter({8, 8}), second = parameter({8, 8}), x = randn({4, 8});
  for (int region = 0; region < 2; ++region) {
    autocast([&] {
      const Tensor before = x.mm(first), expected = fp32([&] { return 2 * x.mm(second); });
      {
        // As a pointer or a kernel of the program's own would.
        const c10::impl::ExcludeDispatchKeyGuard unseen(detail::compat::kMezzoKeys);
        first.data().mul_(2);
        second.data().mul_(2);
      }
      EXPECT_TRUE(near(x.mm(first), 2 * before, 0));
      EXPECT_TRUE(near(upcast(x.mm(second)), expected, tolerance()));
    });
  }
}

TEST_P(WeightCopies, ALoopSavesOneCopy) {
  const Tensor weight = parameter({8, 8});
  autocast([&] {
    const auto lower = [&] {
      return detail::autocast::thread_weight_copies().lower(test_context(), weight, low(), 64);
    };
    const c10::impl::ExcludeDispatchKeyGuard as_in_an_op(detail::compat::kRegionKeys);
    EXPECT_TRUE(lower().is_alias_of(lower()));
  });
}

TEST_P(WeightCopies, FollowEveryKindOfWrite) {
  const Tensor weight = full({1, 1}, 1).requires_grad_(), one = full({1, 1}, 1);
  const auto read = [&] { return one.mm(weight.t()).item<float>(); };
  autocast([&] {
    EXPECT_EQ(read(), 1);
    weight.data().fill_(2);
    EXPECT_EQ(read(), 2);
    weight.set_data(full({1, 1}, 3));
    EXPECT_EQ(read(), 3);
    fp32([&] { weight.detach()[0].add_(1); });
    EXPECT_EQ(read(), 4);
  });
  if (device().is_cpu()) {
    *weight.data_ptr<float>() = 5;
    EXPECT_EQ(autocast(read), 5);
  }
}

TEST_P(WeightCopies, ManyUsesAddUpInFp32) {
  const Tensor weight = full({1, 1}, 1).requires_grad_(), input = full({1, 1}, 1);
  backward(autocast([&] {
    Tensor total = full({}, 0);
    for (int use = 0; use < 2500; ++use) total = total + input.mm(weight).sum();
    return total;
  }));
  EXPECT_EQ(weight.grad().item<float>(), 2500);
}

TEST_P(WeightCopies, AUseWithoutGradientsDoesNotDetachTheNext) {
  const Tensor weight = parameter({2, 2}), input = full({1, 2}, 1);
  backward(autocast([&] {
    {
      const torch::NoGradGuard no_grad;
      EXPECT_FALSE(input.mm(weight).requires_grad());
    }
    return input.mm(weight).sum();
  }));
  EXPECT_TRUE(near(weight.grad(), full({2, 2}, 1), 0));
}

TEST_P(WeightCopies, SlicesAndOffsetsReadTheRightElements) {
  const Tensor flat = randn({40});
  const Tensor weight = flat.slice(0, 4).view({9, 4}).detach().requires_grad_();
  const Tensor input = randn({5, 4});
  const auto forward = [&] { return input.mm(weight.slice(0, 1, 9, 2).t()); };
  EXPECT_TRUE(near(autocast(forward), forward(), tolerance()));
}

TEST_P(WeightCopies, KeepNoWeightAlive) {
  detail::compat::WeakTensor weak;
  {
    auto model = on_device(nn::Linear(2, 2));
    weak = detail::compat::WeakTensor(model->weight);
    attach(model);
    optim::Adam optimizer(model->parameters());
    backward(autocast([&] { return model(randn({2, 2})); }).mean());
    step(optimizer);
  }
  EXPECT_TRUE(weak.expired());
}

}  // namespace
}  // namespace mezzo::test
