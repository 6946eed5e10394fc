#include "autocast/precision/harm_check.h"
#include "choosing.h"

namespace mezzo::test {
namespace {

using Worth = Choosing;
MEZZO_TEST_EVERYWHERE(Worth);

TEST_P(Worth, OnlyLargeAndWideProductsAreLowered) {
  const auto type_of = [&](int64_t rows, int64_t inputs, int64_t outputs) {
    const Tensor x = randn({rows, inputs}), weight = parameter({outputs, inputs});
    return type_in_region([&] { return torch::linear(x, weight); });
  };
  EXPECT_EQ(type_of(256, 128, 128), low());
  EXPECT_EQ(type_of(32, 32, 32), torch::kFloat);
  EXPECT_EQ(type_of(1, 2048, 2048), torch::kFloat);
  EXPECT_EQ(type_of(4096, 4, 1024), torch::kFloat);
  EXPECT_EQ(type_of(4096, 1024, 4), torch::kFloat);
}

TEST_P(Worth, EveryKindOfProductIsJudgedByItsShape) {
  const torch::NoGradGuard no_grad;
  for (const int64_t n : {4, 64}) {
    SCOPED_TRACE(n);
    const torch::Dtype expected = n == 4 ? torch::kFloat : low();
    const Tensor batch = randn({2, 2 * n, 2 * n}), matrix = randn({2 * n, 2 * n}) / n;
    const Tensor image = randn({4, n, 12, 12}), filters = randn({n, n, 3, 3}) / n;
    const Tensor heads = randn({1, 2, 4 * n, n});
    auto lstm = on_device(nn::LSTM(2 * n, 2 * n));
    const std::vector<std::function<Tensor()>> products{
        [&] { return batch.matmul(matrix); },
        [&] { return matrix.matmul(batch); },
        [&] { return torch::einsum("...i,ij->...j", {batch, matrix}); },
        [&] { return torch::einsum("bij,jk", {batch, matrix}); },
        [&] { return torch::tensordot(batch, matrix, {2}, {0}); },
        [&] { return torch::conv2d(image, filters, {}, 1, 1); },
        [&] { return torch::conv_transpose2d(image, filters, {}, 1, 1); },
        [&] { return torch::scaled_dot_product_attention(heads, heads, heads); },
        [&] { return std::get<0>(lstm(batch)); }};
    for (size_t i = 0; i < products.size(); ++i)
      EXPECT_EQ(type_in_region(products[i]), expected) << i;
  }
}

TEST_P(Worth, ASmallModelWithNothingToLowerGivesFp32sBits) {
  test_context().fusions() = {};
  auto model = on_device(nn::Sequential(nn::Linear(8, 32), nn::GELU(), nn::Linear(32, 2)));
  const Tensor x = randn({16, 8});
  for (int call = 0; call < 3; ++call) {
    EXPECT_TRUE(autocast([&] { return model->forward(x); }).equal(model->forward(x)));
    EXPECT_FALSE(detail::autocast::is_checking());
  }
}

TEST_P(Worth, AFusedModelWithNothingToLowerGivesTheSameBitsAtEachCall) {
  auto model = on_device(nn::Sequential(nn::Linear(8, 64), nn::GELU(), nn::Linear(64, 2)));
  const Tensor x = randn({1024, 8});
  const auto run = [&] { return autocast([&] { return model->forward(x); }); };
  const Tensor first = run();
  EXPECT_TRUE(near(first, model->forward(x), 1e-5));
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(run().equal(first));
}

TEST_P(Worth, AnIdleRegionStillLowersALargeProduct) {
  auto model = on_device(
      nn::Sequential(nn::Linear(kWidth, kWidth), nn::LayerNorm(nn::LayerNormOptions({kWidth}))));
  test_context().fusions() = {};  // A fused op would ask for the rules.
  const torch::NoGradGuard no_grad;
  std::vector<bool> was_idle;
  for (const int64_t rows : {1, 1, 256, 256, 1, 1}) {
    const Tensor x = randn({rows, kWidth});
    const Tensor y = autocast([&] {
      was_idle.push_back(!c10::impl::tls_is_dispatch_key_included(detail::compat::kRegionKey));
      const Tensor h = autocast([&] { return model->at<nn::LinearImpl>(0).forward(x); });
      EXPECT_EQ(h.scalar_type(), rows == 1 || was_idle.back() ? torch::kFloat : low());
      return model->at<nn::LayerNormImpl>(1).forward(h);
    });
    EXPECT_TRUE(near(y, model->forward(x), tolerance()));
    EXPECT_EQ(bool{near(y, model->forward(x), 1e-5)}, rows == 1);
  }
  EXPECT_THAT(was_idle, testing::ElementsAre(false, true, true, false, false, true));
  EXPECT_FALSE(c10::impl::tls_is_dispatch_key_included(detail::compat::kIdleRegionKey));
}

TEST_P(Worth, ARegionThatIsGiven16BitsIsNeverIdle) {
  const Tensor given = randn({2, 4}).to(low());
  for (int call = 0; call < 3; ++call) {
    EXPECT_EQ(type_in_region([&] { return given.exp(); }), torch::kFloat);
  }
}

TEST_P(Worth, AnIdleRegionStillGuardsItsBuffers) {
  auto model = on_device(nn::Sequential(nn::Linear(4, 4), nn::BatchNorm1d(4)));
  attach(model);
  optim::SGD optimizer(model->parameters(), 0.1);
  for (const double factor : {1.0, 1.0, double{INFINITY}}) {
    const Tensor before = model->buffers().front().clone();
    optimizer.zero_grad();
    backward(autocast([&] { return model->forward(randn({8, 4})); }).square().mean() * factor);
    EXPECT_EQ(step(optimizer).skipped(), factor != 1);
    EXPECT_EQ(model->buffers().front().equal(before), factor != 1);
  }
}

TEST(LowerVariable, NamesItsValues) {
  EXPECT_TRUE(detail::env::asks_to_lower_all("all"));
  EXPECT_FALSE(detail::env::asks_to_lower_all(""));
  EXPECT_THAT(thrown_by([] { detail::env::asks_to_lower_all("some"); }),
              testing::HasSubstr("MEZZO_LOWER is 'some'"));
}

}  // namespace
}  // namespace mezzo::test
