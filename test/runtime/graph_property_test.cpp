// Random formulas, forward and backward, against the same formulas in fp64.
#include <random>

#include "fused.h"

namespace mezzo::test {
namespace {

/// Writes one formula from a seed. Its choices depend only on shapes, so every run makes the same.
class RandomFormula {
 public:
  RandomFormula(unsigned seed, const std::vector<Tensor>& leaves) : random_(seed), leaves_(leaves) {
    pool_ = {leaves[0] * 1, leaves[1].transpose(0, 2).contiguous().transpose(0, 2) * 1};
  }

  /// Every value on the way, the result last.
  std::vector<Tensor> run(int steps) {
    for (int i = 0; i < steps; ++i) pool_.push_back(next(pool_[pool_.size() - 1 - below(2)]));
    return pool_;
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  int64_t dimension_of(const Tensor& x) { return below(x.dim()); }

  /// Another value, or a leaf, as a view that can be broadcast to `x`.
  Tensor partner_of(const Tensor& x) {
    const Tensor& other = pool_[below(static_cast<int64_t>(pool_.size()))];
    if (other.numel() == x.numel()) return other.reshape(x.sizes());
    const int64_t d = dimension_of(x);
    std::vector<int64_t> sizes(x.dim(), 1);
    sizes[d] = std::min(x.size(d), leaves_[2].numel()) == x.size(d) ? x.size(d) : 1;
    return leaves_[2].slice(0, 0, sizes[d]).view(sizes);
  }

  Tensor pointwise(const Tensor& x) {
    const Tensor y = partner_of(x);
    switch (below(14)) {
        // clang-format off
      case 0: return x + y;
      case 1: return y - 0.5 * x;
      case 2: return x.tanh() * y;
      case 3: return x / (y.square() + 1);
      case 4: return torch::silu(x);
      case 5: return torch::gelu(x, below(2) == 0 ? "none" : "tanh");
      case 6: return torch::where(leaves_[3].slice(0, 0, 1) > 0, x, y);
      case 7: return x.sin() * y.cos();
      case 8: return (x.pow(2) + 1).rsqrt();
      case 9: return torch::addcmul(x, y, x.sigmoid(), 0.5);
      case 10: return (x * 1).mul_(y.detach().tanh()).add_(y, 2);
      case 11: return torch::softplus(x) - torch::elu(y);
      case 12: return (x.square() + 0.5).log();
      default: return x.clone().sigmoid_() * 2;
        // clang-format on
    }
  }

  Tensor view(const Tensor& x) {
    const int64_t d = dimension_of(x), size = x.size(d);
    switch (below(8)) {
        // clang-format off
      case 0: return x.transpose(d, dimension_of(x));
      case 1: return x.slice(d, below(size), size, 1 + below(2));
      case 2: return x.dim() > 2 ? x.flatten(0, 1) : x.unsqueeze(d);
      case 3: return size % 2 == 0 && x.dim() < 5 ? x.unflatten(d, {2, size / 2}) : x.contiguous();
      case 4: return x.dim() > 2 ? x.select(d, below(size)) : x.t();
      case 5: return x.numel() < 500 && x.dim() < 5 ? x.unsqueeze(0).expand_as(torch::stack({x, x})) : x;
      case 6: return x.numel() % 3 == 0 ? x.reshape({-1, 3}) : x.reshape({1, -1});
      default: return x.flatten().slice(0, x.numel() / 3).unsqueeze(0);
        // clang-format on
    }
  }

  Tensor joined(const Tensor& x) {
    const int64_t d = dimension_of(x), cut = below(x.size(d));
    if (x.numel() < 500 && below(2) == 0) return torch::cat({x, x.sin(), x.narrow(d, cut, 1)}, d);
    return cut == 0 ? -x : torch::cat({-x.slice(d, cut), x.slice(d, 0, cut)}, d);
  }

  Tensor reduced(const Tensor& x) {
    std::vector<int64_t> dimensions{dimension_of(x)};
    if (const int64_t d = dimension_of(x); d != dimensions[0]) dimensions.push_back(d);
    switch (below(6)) {
        // clang-format off
      case 0: return x * (x.pow(2).mean(dimensions, true) + 0.1).rsqrt();
      case 1: return x - 0.5 * x.mean(dimensions, true);
      case 2: return x.softmax(dimensions[0]) + x;
      case 3: return x.sum(dimensions[0], true) * 0.5;
      case 4: return torch::layer_norm(x, x.size(-1), {}, {}, 0.1) + x;
      default: return x + x.var(dimensions, /*unbiased=*/false, true).tanh();
        // clang-format on
    }
  }

  Tensor next(const Tensor& x) {
    const int64_t kind = below(8);
    if (kind < 3) return pointwise(x);
    if (kind < 5) return view(x);
    if (kind == 5) return joined(x);
    // A library op in between has the pending values stored.
    return kind == 6 || below(2) == 0 ? reduced(x) : x.flip(0);
  }

  std::mt19937 random_;
  const std::vector<Tensor>& leaves_;
  std::vector<Tensor> pool_;
};

class RandomGraphs : public Fused {
 protected:
  void SetUp() override {
    Fused::SetUp();
    if (IsSkipped()) return;
    lower_a_product();
    leaves = {parameter({4, 3, 6}), parameter({4, 3, 6}), parameter({64}), randn({4})};
  }

  static unsigned seeds() {
    const char* asked = std::getenv("MEZZO_TEST_SEEDS");
    return asked != nullptr ? std::stoi(asked) : 60;
  }

  std::vector<Tensor> leaves;
};
MEZZO_TEST_ON(RandomGraphs, "cpu_bf16", "cuda_bf16");

TEST_P(RandomGraphs, FollowFp64ForwardAndBackward) {
  const FusedKernels kernels;
  for (unsigned seed = 0; seed < seeds(); ++seed) {
    SCOPED_TRACE(seed);
    const Formula formula = [&](const std::vector<Tensor>& all) {
      const std::vector<Tensor> values =
          RandomFormula(seed, all).run(4 + static_cast<int>(seed % 20));
      // So that every leaf has a gradient that is not all noise.
      return values.back() + 0.1 * (all[0].sum() + all[1].sum() + all[2].sum());
    };
    expect_like_fp64([&](auto& all) { return autocast([&] { return formula(all); }); }, formula,
                     leaves, 1e-4);
  }
  EXPECT_GT(FusedKernels::count(), seeds());
  EXPECT_EQ(failed_comparisons(), 0);
}

TEST_P(RandomGraphs, GiveEveryValueItsUsualLayoutWhenTheProgramKeepsThemAll) {
  for (unsigned seed = 1000; seed < 1000 + seeds(); ++seed) {
    SCOPED_TRACE(seed);
    const std::vector<Tensor> expected = RandomFormula(seed, leaves).run(12);
    const std::vector<Tensor> actual =
        autocast([&] { return RandomFormula(seed, leaves).run(12); });
    for (size_t i = actual.size(); i-- > 0;) {
      EXPECT_TRUE(detail::compat::has_same_layout(actual[i], expected[i])) << i;
      EXPECT_TRUE(actual[i].allclose(expected[i], 1e-4, 1e-4)) << i;
    }
  }
  EXPECT_EQ(failed_comparisons(), 0);
}

}  // namespace
}  // namespace mezzo::test
