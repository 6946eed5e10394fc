#include <thread>

#include "fixture.h"

namespace mezzo::test {
namespace {

class OwnPrecision : public OnDevice {
 protected:
  static torch::Dtype product_type() { return full({2, 2}, 0.5).mm(full({2, 2}, 3)).scalar_type(); }
  static void set(bool enabled) { set_autocast_enabled(device().type(), enabled); }
  static bool is_set() { return is_autocast_enabled(device().type()); }
};
MEZZO_TEST_EVERYWHERE(OwnPrecision);

TEST_P(OwnPrecision, RegionsFollowASwitchOnceItHasBeenOn) {
  // On a new thread, since a thread never forgets.
  std::thread([] {
    set(false);
    EXPECT_EQ(autocast(product_type), low());
    set(true);
    EXPECT_TRUE(is_set());
    EXPECT_EQ(product_type(), torch::kFloat);
    EXPECT_EQ(autocast(product_type), low());
    set(false);
    EXPECT_FALSE(is_set());
    EXPECT_EQ(autocast(product_type), torch::kFloat);
    autocast([] {
      EXPECT_EQ(autocast(product_type), torch::kFloat);
      set(true);
      EXPECT_EQ(product_type(), low());
    });
  }).join();
}

TEST_P(OwnPrecision, ARecomputedBodySeesTheSwitchesOfItsFirstCall) {
  std::thread([] {
    const Tensor x = full({2, 2}, 0.5).requires_grad_();
    std::vector<torch::Dtype> types;
    const auto body = [&](const Tensor& input) {
      return autocast([&] {
        types.push_back(product_type());
        return input.mm(input);
      });
    };
    set(true);
    const Tensor y = checkpoint(body, x);
    set(false);
    y.sum().backward();
    EXPECT_THAT(types, testing::ElementsAre(low(), low()));
  }).join();
}

TEST_P(OwnPrecision, ASwitchLastsUntilItsRegionEnds) {
  autocast([&] {
    EXPECT_TRUE(is_set());
    set(false);
    EXPECT_FALSE(is_set());
    EXPECT_EQ(product_type(), torch::kFloat);
    set(true);
    EXPECT_EQ(product_type(), low());
    autocast([&] { set(false); });
    EXPECT_EQ(product_type(), low());
    set(false);
  });
  EXPECT_EQ(autocast(product_type), low());
}

TEST_P(OwnPrecision, ExcludingAutocastsKeysMeansFp32) {
  const Tensor x = full({2, 2}, 1.0001);
  for (const c10::DispatchKeySet keys :
       {c10::DispatchKeySet(c10::DispatchKey::AutocastCPU), c10::autocast_dispatch_keyset}) {
    autocast([&] {
      const Tensor rounded = x.mm(x);
      {
        const c10::impl::ExcludeDispatchKeyGuard off(fp32_keys(keys));
        EXPECT_FALSE(is_set());
        EXPECT_TRUE(near(x.mm(x), full({2, 2}, 2.0004), 1e-6));
        EXPECT_EQ(rounded.mm(x).scalar_type(), torch::kFloat);
        EXPECT_EQ(autocast(product_type), torch::kFloat);
      }
      const c10::impl::ExcludeDispatchKeyGuard other(fp32_keys(c10::DispatchKey::Tracer));
      EXPECT_EQ(product_type(), low());
    });
  }
}

TEST_P(OwnPrecision, ARecomputedBodySeesTheExclusionOfItsFirstCall) {
  for (const bool is_first_excluded : {true, false}) {
    std::vector<torch::Dtype> types;
    const auto body = [&](const Tensor& input) {
      types.push_back(autocast(product_type));
      return input.mm(input);
    };
    std::optional<c10::impl::ExcludeDispatchKeyGuard> off;
    const auto exclude = [&](bool is_wanted) {
      off.reset();
      if (is_wanted) off.emplace(fp32_keys(c10::DispatchKey::AutocastCPU));
    };
    exclude(is_first_excluded);
    const Tensor y = checkpoint(body, full({2, 2}, 0.5).requires_grad_());
    exclude(!is_first_excluded);
    y.sum().backward();
    const torch::Dtype expected = is_first_excluded ? torch::kFloat : low();
    EXPECT_THAT(types, testing::ElementsAre(expected, expected));
  }
}

TEST_P(OwnPrecision, NoSwitchLowersAnIsland) {
  const auto switched_on = [] {
    set(true);
    return product_type();
  };
  EXPECT_EQ(autocast([&] { return fp32(switched_on); }), torch::kFloat);
}

TEST_P(OwnPrecision, QueriesTellWhatTheOpsWillDo) {
  const auto type = [] { return get_autocast_dtype(device().type()); };
  EXPECT_EQ(autocast(type), low());
  EXPECT_EQ(type(), torch::kFloat);
  restart_with_config("{}");
  std::thread([&] {
    set(true);
    EXPECT_FALSE(autocast(is_set));
    EXPECT_EQ(autocast(type), torch::kFloat);
  }).join();
}

TEST_P(OwnPrecision, NoScaleIsOneOfTheSameType) {
  static_assert(std::is_same_v<decltype(no_scale(8.0F)), float> && no_scale(8) == 1);
  EXPECT_TRUE(near(no_scale(full({1}, 1024)), full({1}, 1), 0));
}

TEST_P(OwnPrecision, FromACaptureOnTheRunIsPlainFp32) {
  const auto layer = on_device(nn::Linear(4, 4));
  optim::SGD optimizer(layer->parameters(), 0.1);
  const Tensor x = randn({8, 4});
  const auto loss = [&] {
    optimizer.zero_grad();
    return autocast([&] { return layer.ptr()->forward(x); }).square().mean();
  };
  backward(loss());
  step(optimizer);

  int graph = 0;
  EXPECT_EQ(&prepare_capture(graph), &graph);
  EXPECT_EQ(precision(), Precision::fp32);
  EXPECT_EQ(loss_scale(), 1);
  EXPECT_EQ(autocast(product_type), torch::kFloat);
  const Tensor gradient =
      torch::autograd::grad({layer.ptr()->forward(x).square().mean()}, {layer->weight})[0];
  const Tensor expected = layer->weight.detach() - 0.1 * gradient;
  backward(loss());
  step(optimizer);
  EXPECT_TRUE(near(layer->weight, expected, 1e-6));
}

TEST_P(OwnPrecision, ACaptureThatCouldNotBeReplayedIsRefused) {
  const auto refused = [](const char* reason) {
    EXPECT_THAT([] { prepare_capture(0); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(reason)));
  };
  autocast([&] { refused("a region is open"); });
  const auto layer = on_device(nn::Linear(4, 4));
  lower_weights(layer);
  refused("16-bit weights");
  restart_with_config(R"({"bf16": {"enabled": true}})");
  refused("a config");
}

}  // namespace
}  // namespace mezzo::test
