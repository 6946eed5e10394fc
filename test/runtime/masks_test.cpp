#include "fixture.h"

namespace mezzo::test {
namespace {

class Masks : public OnDevice {
 protected:
  /// Calls `attend(x, mask)` with causal masks whose first row is masked throughout.
  template <class Attend>
  static void expect_like_fp32(Attend attend) {
    for (const float value : {-1e9F, std::numeric_limits<float>::lowest()}) {
      SCOPED_TRACE(value);
      const Tensor x = parameter({4, 4}), mask = full({4, 4}, value).triu();
      const Tensor expected = attend(x, mask), actual = autocast([&] { return attend(x, mask); });
      ASSERT_TRUE(expected.isfinite().all().item<bool>());
      EXPECT_TRUE(actual.isfinite().all().item<bool>());
      EXPECT_TRUE(near(actual.slice(0, 1), expected.slice(0, 1), 2 * tolerance()));
      backward(actual.sin().mean());
      EXPECT_TRUE(x.grad().isfinite().all().item<bool>());
    }
  }

  static Tensor scores(const Tensor& x) { return x.mm(x.t()) / 4; }
};
MEZZO_TEST_EVERYWHERE(Masks);

TEST_P(Masks, AddedInPlace) {
  expect_like_fp32(
      [](const Tensor& x, const Tensor& mask) { return scores(x).add_(mask).softmax(1); });
  expect_like_fp32(
      [](const Tensor& x, const Tensor& mask) { return scores(x).sub_(-mask).softmax(1); });
  expect_like_fp32([](const Tensor& x, const Tensor& mask) {
    return scores(x).add_(mask / 2).add_(x + mask / 2).softmax(1);
  });
  expect_like_fp32([](const Tensor& x, const Tensor& mask) {
    return scores(x).add_(mask.lt(0).to(torch::kFloat), mask.min().item()).softmax(1);
  });
  expect_like_fp32([](const Tensor& x, const Tensor& mask) {
    return mask.baddbmm(x.unsqueeze(0), x.t().unsqueeze(0), 1, 0.25)[0].softmax(1);
  });
}

TEST_P(Masks, FilledAndThenBiased) {
  const Tensor bias = full({4}, -32);
  expect_like_fp32([&](const Tensor& x, const Tensor& mask) {
    return scores(x).masked_fill_(mask < 0, mask.min().item()).add_(bias).sub_(bias).softmax(1);
  });
  expect_like_fp32([&](const Tensor& x, const Tensor& mask) {
    return (scores(x).masked_fill_(mask < 0, mask.min()) - 32).exp() * 1e13 + 1;
  });
}

TEST_P(Masks, InLibTorchsAttention) {
  auto attention = on_device(nn::MultiheadAttention(4, 2));
  auto transformer =
      on_device(nn::Transformer(nn::TransformerOptions(4, 2, 1, 1).dim_feedforward(4).dropout(0)));
  const Tensor padding = torch::tensor({{false, false, false, true}}).to(device());
  expect_like_fp32([&](const Tensor& x, const Tensor& mask) {
    const Tensor sequence = x.unsqueeze(1);
    return std::get<0>(attention(sequence, sequence, sequence, padding, true, mask));
  });
  expect_like_fp32([&](const Tensor& x, const Tensor& mask) {
    return transformer(x.unsqueeze(1), x.unsqueeze(1), mask, mask, mask, padding, padding, padding);
  });
  expect_like_fp32([](const Tensor& x, const Tensor& mask) {
    const Tensor heads = x.view({1, 1, 4, 4});
    return torch::scaled_dot_product_attention(heads, heads, heads, mask).view({4, 4});
  });
}

TEST_P(Masks, TrueInfinitiesStay) {
  const Tensor x = randn({4, 4}), mask = full({4, 4}, -HUGE_VAL);
  EXPECT_TRUE(autocast([&] { return scores(x).add_(mask); }).equal(mask));
}

}  // namespace
}  // namespace mezzo::test
