// Attention that is written by hand.
#include "autocast/fusion/graph/tensors.h"
#include "fused.h"

namespace mezzo::test {
namespace {

using detail::autocast::graph::is_pending;

class HandWrittenAttention : public Fused {
 protected:
  void SetUp() override {
    Fused::SetUp();
    if (IsSkipped()) return;
    leaves = {exact_parameter({2, 3, 40, 8}), exact_parameter({2, 3, 40, 8}),
              exact_parameter({2, 3, 40, 8})};
    future = torch::ones({40, 40}, device()).tril() == 0;
  }

  static Tensor scores_of(const std::vector<Tensor>& all) {
    return all[0].matmul(all[1].transpose(-2, -1));
  }

  Tensor causal(const std::vector<Tensor>& all) {
    weights = (scores_of(all) * 0.35).masked_fill(future, -INFINITY).softmax(-1);
    return weights.matmul(all[2]);
  }

  /// Whether the formula runs fused. Either way it must follow fp64.
  bool is_fused(const Formula& formula) {
    std::string node;
    expect_like_fp64(
        [&](auto& all) {
          return autocast([&] {
            Tensor result = formula(all);
            node = result.grad_fn()->name();
            return result;
          });
        },
        formula, leaves, tolerance());
    return node == "mezzo::AttentionBackward";
  }

  std::vector<Tensor> leaves;
  Tensor future, weights;
};
MEZZO_TEST_ON(HandWrittenAttention, "cpu_bf16", "cuda_bf16");

TEST_P(HandWrittenAttention, IsFusedInItsUsualForms) {
  const Tensor padding =
      torch::arange(40, device()).ge(torch::tensor({{30}, {40}}, device())).view({2, 1, 1, 40});
  const Tensor slopes = randn({3, 1, 40}).to(low()).to(torch::kFloat);
  const Formula forms[] = {
      [&](auto& all) { return causal(all); },
      [&](auto& all) { return (scores_of(all) / 3).softmax(3).matmul(all[2]); },
      [&](auto& all) {
        return (scores_of(all).mul_(0.3).masked_fill_(future, -1e9) + slopes)
            .softmax(-1)
            .matmul(all[2]);
      },
      [&](auto& all) {
        const Tensor scores =
            (0.3 * scores_of(all)).masked_fill(future, -1e9).masked_fill(padding, -1e4);
        return torch::dropout(scores.softmax(-1).type_as(all[2]), 0.1, /*train=*/false)
            .matmul(all[2]);
      },
      [&](auto& all) {
        const Tensor scores = (all[0].flatten(0, 1) * 0.25).bmm(all[1].flatten(0, 1).mT());
        return scores.masked_fill(future, -INFINITY).softmax(2).bmm(all[2].flatten(0, 1));
      }};
  for (const Formula& form : forms) EXPECT_TRUE(is_fused(form)) << &form - forms;
}

TEST_P(HandWrittenAttention, NeverComputesItsScores) {
  // Enough that the scores outweigh the library's buffers for each thread.
  for (Tensor& leaf : leaves) leaf = exact_parameter({64, 3, 40, 8});
  const auto run = [&] { backward(autocast([&] { return causal(leaves); }).mean()); };
  run();
  EXPECT_TRUE(is_pending(weights));
  const LargestTensor largest;
  run();
  EXPECT_LT(LargestTensor::bytes(), 2 * weights.numel());
}

TEST_P(HandWrittenAttention, OtherFormulasAreLeftAsTheyAre) {
  const Formula forms[] = {
      [&](auto& all) { return (scores_of(all) * 0.3).softmax(-2).matmul(all[2]); },
      [&](auto& all) { return (scores_of(all) * 0.3).tanh().softmax(-1).matmul(all[2]); },
      [&](auto& all) {
        return (scores_of(all) * 0.3).masked_fill(future, 0).softmax(-1).matmul(all[2]);
      },
      [&](auto& all) { return ((scores_of(all) * 0.3).softmax(-1) * 2).matmul(all[2]); },
      [&](auto& all) {
        return (scores_of(all) * 0.3 + all[2].mean(-1).unsqueeze(2)).softmax(-1).matmul(all[2]);
      },
      [&](auto& all) {
        const Tensor scores = scores_of(all) * 0.3;
        scores[0].mul_(0.5);
        return scores.softmax(-1).matmul(all[2]);
      },
      [&](auto& all) {
        const Tensor left_padding = torch::arange(40, device()).lt(5).to(torch::kFloat);
        return ((scores_of(all) * 0.3).masked_fill(future, -16384) + left_padding * -16384)
            .softmax(-1)
            .matmul(all[2]);
      },
      [&](auto& all) {
        const Tensor scores = scores_of(all) * 0.3;
        scores.data().mul_(0.5);
        return scores.softmax(-1).matmul(all[2]);
      },
      [&](auto& all) {
        const Tensor mask = future.clone(),
                     scores = (scores_of(all).detach() * 0.3).masked_fill(mask, -1e9);
        mask.data().zero_();
        return scores.softmax(-1).matmul(all[2] + all[1] + all[0]);
      },
      [&](auto& all) {
        const Tensor keys = all[1] * 0.3, scores = all[0].detach().matmul(keys.mT());
        const Tensor probabilities = scores.softmax(-1);
        keys.mul_(2);
        return probabilities.matmul(all[2] + all[0]);
      }};
  for (const Formula& form : forms) EXPECT_FALSE(is_fused(form)) << &form - forms;
}

TEST_P(HandWrittenAttention, ARowThatIsAllHiddenIsWhatTheProgramsSoftmaxMakesIt) {
  const Tensor hidden = future.logical_or(torch::arange(40, device()).gt(33).unsqueeze(1));
  const auto with_fill = [&](double fill) {
    return [=](auto& all) {
      return (scores_of(all) * 0.3).masked_fill(hidden, fill).softmax(-1).matmul(all[2]);
    };
  };
  EXPECT_TRUE(is_fused(with_fill(-1e9)));
  EXPECT_TRUE(is_fused(with_fill(-1e4)));
  // Scores that vanish beside an added mask still have a gradient.
  EXPECT_TRUE(is_fused([&](auto& all) {
    return (scores_of(all) * 0.3 + hidden.to(torch::kFloat) * -1e30).softmax(-1).matmul(all[2]);
  }));
  // Such a row still sees nothing of the future.
  const Tensor left_padding = torch::arange(40, device()).lt(5);
  EXPECT_TRUE(is_fused([&](auto& all) {
    const Tensor scores = (scores_of(all) * 0.3).masked_fill(left_padding, -1e9);
    return scores.masked_fill(future, -INFINITY).softmax(-1).matmul(all[2]);
  }));
  const Tensor result = autocast([&] { return with_fill(-HUGE_VAL)(leaves); }),
               expected = with_fill(-HUGE_VAL)(leaves);
  EXPECT_TRUE(result.isnan().equal(expected.isnan()));
  const Tensor of_values = torch::autograd::grad({result.sum()}, {leaves[2]})[0];
  EXPECT_TRUE(
      of_values.isnan().equal(torch::autograd::grad({expected.sum()}, {leaves[2]})[0].isnan()));
}

TEST_P(HandWrittenAttention, KeysThatAreFilledOverMayHoldAnything) {
  const Tensor is_unused = torch::arange(40, device()).gt(30);
  const torch::NoGradGuard no_grad;
  for (const double junk : {double{NAN}, double{INFINITY}, 1e4, 1e30}) {
    leaves[1].slice(2, 31).fill_(junk);
    for (const Tensor& mask : {is_unused, future.logical_or(is_unused)}) {
      const auto run = [&] {
        weights = (scores_of(leaves) * 0.3).masked_fill(mask, -1e4).softmax(-1);
        return weights.matmul(leaves[2]);
      };
      const Tensor expected = run();
      EXPECT_TRUE(near(autocast(run), expected, tolerance())) << junk;
      EXPECT_TRUE(is_pending(weights));
    }
  }
}

TEST_P(HandWrittenAttention, AProgramThatReadsItsWeightsGetsThem) {
  const Formula afterwards = [&](const std::vector<Tensor>& all) {
    const Tensor result = causal(all);
    return result + weights.square().sum(-1, true);
  };
  expect_like_fp64(afterwards, leaves);
  // A resumed run repeats only if no call depends on the calls before it.
  const auto run = [&] { return autocast([&] { return afterwards(leaves); }); };
  EXPECT_TRUE(run().equal(run()));
  EXPECT_FALSE(is_fused([&](auto& all) {
    const Tensor probabilities = (scores_of(all) * 0.3).softmax(-1);
    EXPECT_LE(probabilities.max().template item<double>(), 1);
    return probabilities.matmul(all[2]);
  }));
}

TEST_P(HandWrittenAttention, GivesTheGradientOfItsWeightsEvenIfAskedAfterwards) {
  const Tensor loss = causal(leaves).square().sum();
  const Tensor expected = torch::autograd::grad({loss}, {weights})[0];
  const Tensor again = autocast([&] { return causal(leaves); }).square().sum();
  EXPECT_TRUE(near(grad({again}, {weights})[0], expected, tolerance()));
  const Tensor once_more = autocast([&] { return causal(leaves); }).square().sum();
  weights.retain_grad();
  backward(once_more);
  EXPECT_TRUE(near(weights.grad(), expected, tolerance()));
}

TEST_P(HandWrittenAttention, HasSecondDerivativesAndAResultThatMayBeWritten) {
  expect_penalty_like_fp64([&](auto& all) { return causal(all).sin().mean(); }, leaves);
  expect_like_fp64([&](auto& all) { return causal(all).mul_(2).view(-1); }, leaves);
}

}  // namespace
}  // namespace mezzo::test
