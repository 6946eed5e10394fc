// Code that leans on an activation's type, identity or strides gets what the original got.
#include "fixture.h"

namespace mezzo::test {
namespace {

class Leaks : public OnDevice {
 protected:
  /// `h` is exact in 16 bits, so any difference is the leak's.
  static void expect_as_in_fp32(const std::function<Tensor(Tensor)>& use, double limit = 1e-6) {
    const Tensor identity = torch::eye(4, device());
    const Tensor x = (4 * randn({4, 4})).to(low()).to(torch::kFloat).requires_grad_();
    const Tensor expected = use(x.mm(identity)),
                 actual = autocast([&] { return use(x.mm(identity)); });
    EXPECT_TRUE(near(actual, expected, limit));
    if (!expected.requires_grad()) return;
    const Tensor seed = randn(expected.sizes()) / 64;
    backward(actual, seed);
    EXPECT_TRUE(near(x.grad(), torch::autograd::grad({expected}, {x}, {seed})[0], tolerance()));
  }
};
MEZZO_TEST_EVERYWHERE(Leaks);

TEST_P(Leaks, AnActivationsOptionsAreFp32s) {
  expect_as_in_fp32([](const Tensor& h) { return torch::tensor({1001.5, 2049.0}, h.options()); });
  expect_as_in_fp32([](const Tensor& h) { return torch::empty({2}, h.options()).fill_(2049); });
  expect_as_in_fp32(
      [](const Tensor& h) { return h.abs().repeat({300, 1}).cumsum(0, h.scalar_type()); });
  expect_as_in_fp32(
      [](const Tensor& h) { return torch::linalg_vector_norm(h, 2, {1}, true, h.scalar_type()); });
  expect_as_in_fp32([](const Tensor& h) {
    Tensor out = torch::empty({4}, h.options());
    return torch::logsumexp_out(out, h.detach(), {1});
  });
}

TEST_P(Leaks, OffsetsAndLimitsAreExact) {
  expect_as_in_fp32([](const Tensor& h) { return (torch::elu(h) + 1 + 1e-6).log(); });
  expect_as_in_fp32([](const Tensor& h) { return h + 1000; });
  expect_as_in_fp32([](const Tensor& h) { return torch::hardtanh(h, -0.9999, 0.9999).atanh(); });
  expect_as_in_fp32([](const Tensor& h) { return torch::einsum("ij->i", {h.exp()}); });
}

TEST_P(Leaks, AWriteInPlaceHasTheTypeOfItsOtherForm) {
  expect_as_in_fp32([](const Tensor& h) { return (1 - h.sigmoid_()).log(); });
  expect_as_in_fp32([](const Tensor& h) { return h.add_(full({4, 4}, 2049)); });
  expect_as_in_fp32([](const Tensor& h) { return h.masked_fill_(h > 0, -1e9).exp_(); });
  expect_as_in_fp32([](Tensor h) {
    torch::manual_seed(1);
    return torch::rrelu_(h, 0.1, 0.3, /*training=*/true);
  });
  autocast([&] { EXPECT_EQ(randn({4, 4}).mm(randn({4, 4})).relu_().scalar_type(), low()); });
}

TEST_P(Leaks, ALongSumKeepsItsTerms) {
  for (const bool in_place : {false, true}) {
    expect_as_in_fp32(
        [&](Tensor h) {
          const Tensor small = h.detach() / 4096;
          for (int i = 0; i < 500; ++i) h = in_place ? h.add_(small) : h + small;
          return h;
        },
        1e-3);
  }
}

TEST_P(Leaks, ASlowDecayDecays) {
  expect_as_in_fp32(
      [](Tensor h) {
        for (int i = 0; i < 100; ++i) h = i % 2 == 0 ? h * 0.9998 : h / 1.0002;
        return h;
      },
      1e-3);
}

TEST_P(Leaks, ACastThatWasNoCopyStaysAnAlias) {
  const std::vector<std::function<Tensor(const Tensor&)>> casts{
      [](const Tensor& h) { return h.to(torch::kFloat); }, [](const Tensor& h) { return h.to(h); },
      [](const Tensor& h) { return h.type_as(full({1}, 0)); },
      [](const Tensor& h) { return h.slice(0, 1, 3).to(torch::kFloat); }};
  for (const auto& cast : casts) {
    expect_as_in_fp32([&](const Tensor& h) {
      const Tensor alias = cast(h);
      alias.mul_(2);
      return h;
    });
    expect_as_in_fp32([&](const Tensor& h) {
      const Tensor alias = cast(h);
      h.neg_();
      return alias;
    });
  }
}

TEST_P(Leaks, ResultsThatAreViewsOfEachOtherStaySo) {
  const Tensor x = randn({4, 4}), weight = parameter({4, 4});
  for (const bool with_gradients : {true, false}) {
    const torch::AutoGradMode mode(with_gradients);
    const auto [row, whole, again] = autocast([&] {
      const Tensor h = x.mm(weight);
      return std::tuple(h[1], h, h);
    });
    row.zero_();
    EXPECT_EQ(whole.scalar_type(), torch::kFloat);
    EXPECT_EQ(whole.requires_grad(), with_gradients);
    EXPECT_FALSE(whole[1].any().item<bool>());
    EXPECT_TRUE(again.equal(whole));
  }
}

TEST_P(Leaks, Fp32ReadsTheMastersOf16BitWeights) {
  auto layer = on_device(nn::Linear(4, 4));
  const Tensor x = randn({3, 4}), exact = layer(x).detach();
  lower_weights(layer);
  const Tensor y = fp32([&] { return layer(x); });
  EXPECT_TRUE(near(y, exact, 1e-6));
  backward(y.sum());
  EXPECT_TRUE(near(layer->weight.grad(), x.sum(0).expand({4, 4}), tolerance()));
}

}  // namespace
}  // namespace mezzo::test
