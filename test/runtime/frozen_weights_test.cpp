// See Note [Frozen weights].
#include <malloc.h>

#include <sstream>
#include <thread>

#include "env/cpu_allocator.h"
#include "env/resident_memory.h"
#include "fixture.h"
#include "torch_compat/proxy.h"
#include "torch_compat/raw_pointers.h"

namespace mezzo::test {
namespace {

using detail::compat::is_proxy;

class FrozenWeights : public OnDevice {
 protected:
  static constexpr int64_t kWidth = 256;

  static nn::Linear frozen_layer(bool fits_bf16, int64_t width = kWidth) {
    nn::Linear layer = on_device(nn::Linear(nn::LinearOptions(width, width).bias(false)));
    layer->weight.set_requires_grad(false);
    if (fits_bf16) layer->weight.copy_(layer->weight.to(torch::kBFloat16));
    return layer;
  }

  /// The product as 16 bits give it, beside what fp32 gives with `values`.
  static testing::AssertionResult multiplies_by(nn::Linear& layer, const Tensor& values) {
    const Tensor x = randn({8, values.size(1)});
    return near(autocast([&] { return layer(x); }), x.mm(values.t()), 1e-2);
  }

  static double resident_bytes() {
    malloc_trim(0);
    return static_cast<double>(detail::env::resident_bytes());
  }
};

TEST_P(FrozenWeights, KeepTheirExactValuesAndPassOnGradients) {
  for (const bool fits_bf16 : {false, true}) {
    nn::Linear layer = frozen_layer(fits_bf16);
    const Tensor values = layer->weight.clone(), x = parameter({8, kWidth});
    backward(autocast([&] { return layer(x); }).sum());
    EXPECT_TRUE(is_proxy(layer->weight));
    EXPECT_TRUE(near(x.grad(), values.sum(0).expand({8, kWidth}), 1e-2));
    EXPECT_TRUE(near(layer->weight, values, 0));
    EXPECT_TRUE(near(fp32([&] { return layer(x); }).detach(), x.detach().mm(values.t()), 0));
    EXPECT_TRUE(multiplies_by(layer, values));
  }
}

TEST_P(FrozenWeights, TakeHalfTheMemoryIfTheyFitBf16AndOtherwiseNoMore) {
  if (!device().is_cpu()) GTEST_SKIP() << "it measures the host's memory";
  for (const bool fits_bf16 : {false, true}) {
    nn::Linear warm_up = frozen_layer(fits_bf16, 2048), layer = frozen_layer(fits_bf16, 2048);
    const Tensor x = randn({8, 2048});
    const auto resident_after = [&](nn::Linear& used) {
      autocast([&] { return used(x); });
      detail::env::cpu_pages().release_spares();
      return resident_bytes();
    };
    const double before = resident_after(warm_up), bytes = 4.0 * 2048 * 2048;
    EXPECT_NEAR((resident_after(layer) - before) / bytes, fits_bf16 ? -0.5 : 0, 0.15);
  }
}

TEST_P(FrozenWeights, MayBeWritten) {
  nn::Linear layer = frozen_layer(/*fits_bf16=*/true);
  Tensor values = layer->weight.clone();
  ASSERT_TRUE(multiplies_by(layer, values));
  const Tensor alias = layer->weight[0], change = 1e-5 * randn({kWidth, kWidth});
  autocast([&] { layer->weight.mul_(2).add_(change); });
  values = 2 * values + change;
  EXPECT_TRUE(near(alias, values[0], 0));
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(multiplies_by(layer, values));
  EXPECT_TRUE(near(layer->weight, values, 0));
}

TEST_P(FrozenWeights, FollowAPointerFromBeforeOrAfter) {
  if (!device().is_cpu()) GTEST_SKIP() << "the host cannot use the pointer";
  for (const int64_t element : {int64_t{0}, kWidth * kWidth / 2, kWidth * kWidth - 1}) {
    for (const bool is_earlier : {false, true}) {
      nn::Linear layer = frozen_layer(/*fits_bf16=*/false);
      const Tensor values = layer->weight.clone();
      float* pointer = is_earlier ? layer->weight.data_ptr<float>() : nullptr;
      ASSERT_TRUE(multiplies_by(layer, values));
      if (!is_earlier) pointer = layer->weight.view(-1).data_ptr<float>();
      for (int write = 0; write < 40; ++write) {
        EXPECT_EQ(pointer[element], values.view(-1)[element].item<float>());
        values.view(-1)[element] = pointer[element] += 10;
        ASSERT_TRUE(multiplies_by(layer, values));
      }
    }
  }
}

TEST_P(FrozenWeights, KeepTheirMemoryIfAPointerWasTaken) {
  nn::Linear layer = frozen_layer(/*fits_bf16=*/true);
  const Tensor values = layer->weight.clone();
  const void* pointer = layer->weight.const_data_ptr();
  // This program is not linked with the wrappers that do so.
  detail::compat::note_pointer(layer->weight.storage());
  ASSERT_TRUE(multiplies_by(layer, values));
  EXPECT_FALSE(is_proxy(layer->weight));
  EXPECT_EQ(layer->weight.const_data_ptr(), pointer);
}

TEST_P(FrozenWeights, AreLeftAloneIfTheProgramHasAnAlias) {
  nn::Linear layer = frozen_layer(/*fits_bf16=*/true);
  const Tensor alias = layer->weight.detach();
  ASSERT_TRUE(multiplies_by(layer, alias));
  alias.mul_(3);
  EXPECT_TRUE(multiplies_by(layer, alias));
}

TEST_P(FrozenWeights, MayBeUnfrozenAndTrained) {
  nn::Linear layer = frozen_layer(/*fits_bf16=*/true);
  const Tensor values = layer->weight.clone(), x = randn({8, kWidth});
  ASSERT_TRUE(multiplies_by(layer, values));
  layer->weight.set_requires_grad(true);
  optim::SGD optimizer(layer->parameters(), 1e-5);
  backward(autocast([&] { return layer(x); }).sum());
  step(optimizer);
  EXPECT_FALSE(is_proxy(layer->weight));
  EXPECT_TRUE(
      near(values - layer->weight.detach(), 1e-5 * x.sum(0).expand({kWidth, kWidth}), 1e-2));
}

TEST_P(FrozenWeights, AreSavedAndLoadedExactly) {
  nn::Linear layer = frozen_layer(/*fits_bf16=*/false), other = frozen_layer(/*fits_bf16=*/true);
  const Tensor values = layer->weight.clone();
  for (const bool by_libtorch : {false, true}) {
    ASSERT_TRUE(multiplies_by(layer, values));
    ASSERT_TRUE(multiplies_by(other, other->weight.clone()));
    std::stringstream stream;
    by_libtorch ? torch::save(layer, stream) : mezzo::save(layer, stream);
    by_libtorch ? torch::load(other, stream) : mezzo::load(other, stream);
    EXPECT_TRUE(near(other->weight, values, 0));
    EXPECT_TRUE(multiplies_by(other, values));
  }
}

TEST_P(FrozenWeights, ALookUpLosesNothing) {
  for (const bool fits_bf16 : {false, true}) {
    nn::Linear layer = frozen_layer(fits_bf16);
    const Tensor rows = torch::arange(5, device()), values = layer->weight.clone();
    for (int call = 0; call < 2; ++call) {
      const Tensor found = autocast([&] { return torch::embedding(layer->weight, rows); });
      EXPECT_TRUE(near(found, values.slice(0, 0, 5), 0));
      EXPECT_EQ(is_proxy(layer->weight), fits_bf16 || call > 0);
      EXPECT_TRUE(multiplies_by(layer, values));
    }
  }
}

TEST_P(FrozenWeights, AFirstBatchIsCheckedAgainstTheExactValues) {
  restart("bf16", {}, "auto");
  test_context().settings().gpu_multiprocessors = 1;
  for (const double offset : {0.0, 3000.0}) {
    nn::Linear layer = on_device(nn::Linear(512, 600));
    for (const Tensor& each : layer->parameters()) each.set_requires_grad(false);
    const Tensor values = layer->weight.clone(), x = randn({9, 512});
    autocast([&] { return layer(randn({256, 512})); });
    ASSERT_TRUE(is_proxy(layer->weight));
    layer->bias.add_(offset);
    const torch::NoGradGuard no_grad;
    const Tensor y = autocast([&] { return torch::layer_norm(layer(x), {600}); });
    const Tensor expected = torch::layer_norm(torch::addmm(layer->bias, x, values.t()), {600});
    EXPECT_TRUE(near(y, expected, 0.02));
    EXPECT_EQ(bool{near(y, expected, 1e-3)}, offset > 0) << "only a harmed layer leaves 16 bits";
  }
}

TEST_P(FrozenWeights, AFewTokensLoseNothing) {
  restart("bf16", {}, "auto");
  test_context().settings().gpu_multiprocessors = 1;
  for (const bool fits_bf16 : {false, true}) {
    nn::Linear layer = frozen_layer(fits_bf16, 512);
    const Tensor values = layer->weight.clone(), bias = randn({512});
    autocast([&] { return layer(randn({256, 512})); });
    ASSERT_TRUE(is_proxy(layer->weight));
    const c10::InferenceMode inference;
    const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> forms{
        [&](auto& x, auto& w) { return torch::linear(x, w, bias); },
        [&](auto& x, auto& w) { return torch::linear(x[0], w.slice(0, 3, 400, 2)); },
        [&](auto& x, auto& w) { return torch::addmm(bias, x, w.t()); },
        [&](auto& x, auto& w) { return x.slice(1, 7).mm(w.slice(1, 7).t()); },
        [&](auto& x, auto& w) { return x.unsqueeze(1).matmul(w.t()); }};
    for (const auto& form : forms) {
      for (int64_t tokens = 1; tokens <= 4; ++tokens) {
        const Tensor x = randn({512, tokens}).t();
        EXPECT_TRUE(near(autocast([&] { return form(x, layer->weight); }), form(x, values), 1e-5));
      }
    }
    EXPECT_TRUE(is_proxy(layer->weight));
    EXPECT_THROW(autocast([&] { return layer(randn({1, 511})); }), c10::Error);
  }
}

TEST_P(FrozenWeights, ServeSeveralThreads) {
  nn::Linear layer = frozen_layer(/*fits_bf16=*/false);
  const Tensor values = layer->weight.clone();
  const auto serve = [&] {
    for (int call = 0; call < 20; ++call) EXPECT_TRUE(multiplies_by(layer, values));
  };
  std::thread other(serve);
  serve();
  other.join();
}

MEZZO_TEST_ON(FrozenWeights, "cpu_bf16", "cuda_bf16");

}  // namespace
}  // namespace mezzo::test
