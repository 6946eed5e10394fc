#include <random>

#include "autocast/precision/kernel_guard.h"
#include "autocast/precision/kernel_tests.h"
#include "autocast/precision/kernel_verdicts.h"
#include "fixture.h"

namespace mezzo::test {
namespace {

using Tensors = std::vector<Tensor>;
using Sizes = std::vector<int64_t>;

/// Random shapes and strides, forward and backward, against fp64.
class Kernels16 : public OnDevice {
 protected:
  /// MEZZO_TEST_CASES asks for more, as for a run under a sanitizer.
  static int cases(int usual) {
    const char* asked = std::getenv("MEZZO_TEST_CASES");
    return asked != nullptr ? std::stoi(asked) : usual;
  }

  int64_t pick(const Sizes& choices) { return choices[random_() % choices.size()]; }

  static Tensor laid_out(const Tensor& values, int64_t layout) {
    if (values.dim() < 2 || layout == 0) return values;
    if (layout == 1) return values.mT().contiguous().mT();
    if (layout == 2) return values.movedim(1, -1).contiguous().movedim(-1, 1);
    if (layout == 3) return torch::cat({values, values}, -1).slice(-1, 0, values.size(-1));
    return torch::stack({values, values}, -1).select(-1, 0);
  }

  /// Returns false if LibTorch refuses the shapes.
  bool compare(const std::vector<Sizes>& shapes, const Sizes& layouts,
               const std::function<Tensor(const Tensors&)>& op, double scale = 1) {
    Tensors values;
    for (const Sizes& shape : shapes) values.push_back((scale * randn(shape)).to(low()));
    const int64_t seed_layout = pick({0, 1, 3, 4});
    Tensor seed;
    const auto run = [&](torch::Dtype type) {
      Tensors inputs;
      for (size_t i = 0; i < values.size(); ++i) {
        inputs.push_back(laid_out(values[i].to(type), layouts[i]).detach().requires_grad_());
      }
      Tensor result;
      {
        // A guard, so that the gradient reaches the kernels with the strides given here.
        std::optional<AutocastGuard> region;
        if (type == low()) region.emplace();
        result = op(inputs);
      }
      if (!seed.defined()) seed = randn(result.sizes()).to(low());
      Tensors found = torch::autograd::grad({result}, inputs,
                                            {laid_out(seed.to(result.scalar_type()), seed_layout)});
      found.push_back(result);
      return found;
    };
    Tensors exact;
    try {
      exact = run(torch::kDouble);
    } catch (const c10::Error&) {
      return false;
    }
    const Tensors actual = run(low());
    for (size_t i = 0; i < exact.size(); ++i) {
      const double error = (actual[i].to(torch::kDouble) - exact[i]).norm().item<double>();
      EXPECT_LE(error,
                tolerance() * (exact[i].norm().item<double>() + 3 * std::sqrt(exact[i].numel())))
          << "result " << i << " of " << testing::PrintToString(shapes) << " in layouts "
          << testing::PrintToString(layouts) << " and " << seed_layout;
    }
    return true;
  }

 private:
  std::mt19937 random_{0};  // NOLINT(bugprone-random-generator-seed)
};
MEZZO_TEST_EVERYWHERE(Kernels16);

TEST_P(Kernels16, Products) {
  const Sizes sizes{1, 1, 2, 7, 33, 128}, layouts{0, 1, 3, 4};
  for (int i = 0; i < cases(120); ++i) {
    Sizes a{pick(sizes), pick(sizes)}, b{a[1], pick(sizes)};
    if (const int64_t batch = pick({0, 0, 1, 3}); batch > 0) {
      a.insert(a.begin(), batch);
      b.insert(b.begin(), batch);
    }
    EXPECT_TRUE(compare({a, b}, {pick(layouts), pick(layouts)},
                        [](const Tensors& x) { return x[0].matmul(x[1]); }));
  }
}

TEST_P(Kernels16, Convolutions) {
  int compared = 0;
  for (int i = 0; i < cases(150); ++i) {
    const int64_t groups = pick({1, 1, 1, 2, 8}), from = pick({1, 2, 8, 32}), to = pick({1, 3, 16});
    const bool transposed = pick({0, 0, 1}) == 1;
    Sizes input{pick({1, 2, 5}), from * groups}, stride, padding, dilation, extra;
    Sizes weight = transposed ? Sizes{from * groups, to} : Sizes{to * groups, from};
    for (int64_t axes = pick({1, 2, 2, 3}); axes > 0; --axes) {
      input.push_back(pick({1, 2, 3, 4, 7}));
      weight.push_back(pick({1, 1, 2, 3, 3, 5}));
      stride.push_back(pick({1, 1, 2, 3}));
      padding.push_back(pick({0, 1, weight.back() / 2, weight.back() - 1}));
      dilation.push_back(pick({1, 1, 1, 2}));
      extra.push_back(transposed ? pick({0, stride.back() - 1}) : 0);
    }
    SCOPED_TRACE(
        testing::PrintToString(std::tuple(transposed, groups, stride, padding, dilation, extra)));
    const auto convolve = [&](const Tensors& x) {
      return torch::convolution(x[0], x[1], x[2], stride, padding, dilation, transposed, extra,
                                groups);
    };
    compared += compare({input, weight, {to * groups}}, {pick({0, 0, 2}), 0, 0}, convolve) ? 1 : 0;
  }
  EXPECT_GT(compared, 30);
}

TEST_P(Kernels16, Attention) {
  const Sizes layouts{0, 0, 1, 3};
  for (int i = 0; i < cases(50); ++i) {
    const Sizes queries{pick({1, 2}), pick({1, 3}), pick({1, 2, 9, 70}), pick({1, 2, 8, 64})};
    const Sizes keys{queries[0], queries[1], pick({1, 2, 9, 70}), queries[3]};
    const bool causal = pick({0, 1}) == 1;
    EXPECT_TRUE(compare({queries, keys, keys}, {pick(layouts), pick(layouts), pick(layouts)},
                        [&](const Tensors& x) {
                          return torch::scaled_dot_product_attention(x[0], x[1], x[2], {}, 0,
                                                                     causal);
                        }));
  }
}

TEST_P(Kernels16, RecurrentLayers) {
  for (int i = 0; i < cases(30); ++i) {
    const int64_t batch = pick({1, 2, 17}), from = pick({1, 2, 33}), width = pick({1, 2, 33}),
                  gates = pick({3, 4});
    const std::vector<Sizes> shapes{
        {pick({1, 3}), batch, from}, {1, batch, width}, {gates * width, from},
        {gates * width, width},      {gates * width},   {gates * width}};
    const auto recur = [&](const Tensors& x) {
      const Tensors weights(x.begin() + 2, x.end());
      if (gates == 3)
        return std::get<0>(torch::gru(x[0], x[1], weights, true, 1, 0, true, false, false));
      return std::get<0>(torch::lstm(x[0], {x[1], x[1]}, weights, true, 1, 0, true, false, false));
    };
    EXPECT_TRUE(compare(shapes, {pick({0, 1, 3}), 0, 0, 0, 0, 0}, recur, 0.3));
  }
}

TEST_P(Kernels16, AResultHasTheOriginalsStrides) {
  const Tensor volume = randn({1, 4, 3, 5, 5}).contiguous(c10::MemoryFormat::ChannelsLast3d);
  for (const Tensor& input : {volume, volume.contiguous(), randn({2, 1, 3, 5, 5})}) {
    const Tensor filters = randn({6, input.size(1), 1, 1, 1});
    const auto convolve = [&] { return torch::conv3d(input, filters); };
    EXPECT_EQ(autocast(convolve).is_contiguous(), convolve().is_contiguous());
  }
}

// In fp32, which stands in for this kernel, such a map corrupts the heap.
TEST_P(Kernels16, AStridedPointwiseConvolutionOfFewChannelsLastStaysInBounds) {
  for (int i = 0; i < 20; ++i) {
    const bool transposed = i % 2 == 1;
    const int64_t channels = pick({1, 3, 7});
    const auto convolve = [&](const Tensors& x) {
      return torch::convolution(x[0], x[1], {}, 2, 0, 1, transposed, transposed ? 1 : 0, 1);
    };
    restart(precision_name(), {kScale});
    EXPECT_TRUE(compare({{2, channels, 20, 20}, {channels, channels, 1, 1}}, {2, 0}, convolve));
  }
}

const c10::OperatorHandle& op_named(const char* name) {
  static std::list<c10::OperatorHandle> handles;
  return handles.emplace_back(c10::Dispatcher::singleton().findSchemaOrThrow(name, ""));
}

TEST_P(Kernels16, ATestAtFirstUseFindsOneWrongRow) {
  const Tensor a = randn({64, 48}).to(low()), b = randn({48, 32}).to(low());
  const auto verdict = [&](const Tensor& result) {
    return detail::autocast::test_by_projecting(op_named("aten::mm"), {a, b}, {result});
  };
  Tensor result = a.mm(b);
  EXPECT_TRUE(verdict(result).value().is_right);
  result[5] = result[6];
  EXPECT_FALSE(verdict(result).value().is_right);
  result[5] = NAN;
  EXPECT_FALSE(verdict(result).value().is_right);
  EXPECT_FALSE(
      detail::autocast::test_by_projecting(op_named("aten::mm"), {a * 0, b}, {a.mm(b) * 0}));
}

TEST_P(Kernels16, ATestAtFirstUseFindsOneWrongTap) {
  const Tensor input = randn({4, 8, 6, 6}).to(low()), weight = randn({8, 8, 3, 3}).to(low());
  const Sizes ones{1, 1}, zeros{0, 0}, biases{8};
  const torch::jit::Stack arguments{input,
                                    input,
                                    weight,
                                    biases,
                                    ones,
                                    ones,
                                    ones,
                                    false,
                                    zeros,
                                    1,
                                    c10::List<bool>({true, true, true})};
  const c10::OperatorHandle& op = op_named("aten::convolution_backward");
  torch::jit::Stack results = arguments;
  op.callBoxed(results);
  EXPECT_TRUE(detail::autocast::test_convolution(op, arguments, results).value().is_right);
  results[1].toTensor().select(3, 0).select(2, 0).zero_();
  EXPECT_FALSE(detail::autocast::test_convolution(op, arguments, results).value().is_right);
}

TEST_P(Kernels16, AKernelThatFailedItsTestIsNotCalledAgain) {
  detail::autocast::guard_kernels(test_context());
  restart(precision_name(), {kScale});
  const Tensor a = randn({5, 7}).to(low()), b = randn({7, 3}).to(low());
  const c10::OperatorHandle& op = op_named("aten::mm");
  const detail::autocast::Signature signature = detail::autocast::signature_of(op, {a, b});
  a.mm(b);
  EXPECT_TRUE(detail::autocast::verdict_on(test_context(), signature).value().is_right);
  restart(precision_name(), {kScale});
  detail::autocast::record_verdict(test_context(), signature,
                                   detail::autocast::KernelVerdict{false, {}}, op, {a, b});
  EXPECT_TRUE(a.mm(b).equal(a.to(torch::kFloat).mm(b.to(torch::kFloat)).to(low())));
  restart(precision_name(), {kScale});
}

}  // namespace
}  // namespace mezzo::test
