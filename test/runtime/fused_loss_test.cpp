#include "autocast/fusion/graph/tensors.h"
#include "fused.h"

namespace mezzo::test {
namespace {

using testing::HasSubstr;
namespace F = torch::nn::functional;

class FusedLoss : public Fused {
 protected:
  static constexpr int64_t kClasses = 37;

  /// The loss itself has fp32's accuracy. Its gradient is rounded once.
  static double one_rounding() { return is_fp16() ? 5e-4 : 4e-3; }

  static bool is_fused_loss(const Tensor& loss) {
    const std::function<bool(const torch::autograd::Node*)> has_it = [&](const auto* node) {
      if (node == nullptr) return false;
      const auto& edges = node->next_edges();
      return node->name() == "mezzo::CrossEntropyBackward" ||
             std::any_of(edges.begin(), edges.end(),
                         [&](const auto& edge) { return has_it(edge.function.get()); });
    };
    return has_it(loss.grad_fn().get());
  }

  static void expect_loss_like_fp64(const std::function<Tensor(const Tensor&)>& loss_of,
                                    const Tensor& values, bool is_fused = true) {
    Tensor logits;
    const auto fused = [&](const auto& all) { return loss_of(logits = from_region(all[0])); };
    const auto reference = [&](const auto& all) { return loss_of(all[0]); };
    expect_like_fp64(fused, reference, {values}, one_rounding());
    EXPECT_TRUE(is_deferred(logits) || !is_fused);
    EXPECT_EQ(is_fused_loss(fused(std::vector{values})), is_fused);
    EXPECT_TRUE(near(fused(std::vector{values}),
                     loss_of(values.to(torch::kDouble)).to(torch::kFloat), 2e-6));
  }

  static Tensor like(const Tensor& weights, const Tensor& logits) {
    return weights.defined() ? weights.to(logits.scalar_type()) : weights;
  }
};
MEZZO_TEST_EVERYWHERE(FusedLoss);

TEST_P(FusedLoss, FollowsFp64WithEveryOption) {
  const Tensor values = exact_parameter({9, kClasses}), targets = classes({9}, kClasses);
  for (const Tensor& weights : {Tensor(), randn({kClasses}).abs()}) {
    for (const int64_t reduction : {0, 1, 2}) {
      for (const int64_t ignored : {int64_t{-100}, targets[0].item<int64_t>()}) {
        const Tensor some = targets.clone();
        some[3] = ignored;
        SCOPED_TRACE(c10::str(weights.defined(), " ", reduction, " ", ignored));
        for (const double smoothing : {0.0, 0.2}) {
          expect_loss_like_fp64(
              [&](const Tensor& logits) {
                return torch::cross_entropy_loss(logits, some, like(weights, logits), reduction,
                                                 ignored, smoothing);
              },
              values);
        }
        expect_loss_like_fp64(
            [&](const Tensor& logits) {
              return torch::nll_loss(logits.log_softmax(1), some, like(weights, logits), reduction,
                                     ignored);
            },
            values);
      }
    }
  }
}

TEST_P(FusedLoss, TakesTheUsualSpellings) {
  const Tensor values = exact_parameter({3, 5, kClasses}), targets = classes({3, 5}, kClasses);
  const std::function<Tensor(const Tensor&)> spellings[] = {
      [&](auto& all) { return nn::CrossEntropyLoss()(all.flatten(0, 1), targets.flatten()); },
      [&](auto& all) { return F::cross_entropy(all.transpose(1, 2), targets); },
      [&](auto& all) { return torch::cross_entropy_loss(all.permute({0, 2, 1}), targets, {}, 0); },
      [&](auto& all) { return F::cross_entropy(all.select(1, -1), targets.select(1, -1)); },
      [&](auto& all) {
        return F::cross_entropy(all.slice(1, 0, -1).contiguous().view({-1, kClasses}),
                                targets.slice(1, 1).reshape(-1));
      },
      [&](auto& all) {
        return F::nll_loss(F::log_softmax(all, -1).view({-1, kClasses}), targets.view(-1));
      }};
  for (const auto& spelling : spellings) {
    SCOPED_TRACE(&spelling - spellings);
    expect_loss_like_fp64(spelling, values);
  }
}

TEST_P(FusedLoss, LeavesOtherCasesToLibTorch) {
  const Tensor values = exact_parameter({4, kClasses, 3}), soft = randn({4, kClasses, 3}).abs();
  const Tensor targets = classes({4, 3}, kClasses);
  expect_loss_like_fp64([&](auto& all) { return F::cross_entropy(all, like(soft, all)); }, values,
                        /*is_fused=*/false);
  expect_loss_like_fp64([&](auto& all) { return F::cross_entropy(all, targets); }, values, false);
  // Log-probabilities that go elsewhere too.
  const Tensor matrix = exact_parameter({4, kClasses});
  expect_loss_like_fp64(
      [&](auto& all) {
        const Tensor logs = all.log_softmax(1);
        const Tensor loss = torch::nll_loss(logs, targets.select(1, 0));
        return loss + (logs * logs.exp()).mean();
      },
      matrix);
}

TEST_P(FusedLoss, BadArgumentsGetLibTorchsErrors) {
  const Tensor values = exact_parameter({2, 3}), targets = classes({2}, 3);
  const auto error_for = [&](const Tensor& given, const Tensor& weights, double smoothing) {
    return thrown_by(
        [&] { torch::cross_entropy_loss(from_region(values), given, weights, 1, -1, smoothing); });
  };
  EXPECT_THAT(error_for(classes({3}, 3), {}, 0), HasSubstr("batch_size"));
  EXPECT_THAT(error_for(targets, randn({4}), 0), HasSubstr("weight tensor should be defined"));
  EXPECT_THAT(error_for(targets, {}, 2), HasSubstr("label_smoothing must be between"));
  if (device().is_cpu()) {
    EXPECT_THAT(error_for(targets + 3, {}, 0), HasSubstr("out of bounds"));
  }
}

TEST_P(FusedLoss, WithEveryRowIgnoredTheMeanIsNanAndTheGradientZero) {
  const Tensor values = exact_parameter({2, 3});
  const Tensor loss = F::cross_entropy(from_region(values), classes({2}, 1) - 100);
  backward(loss);
  EXPECT_TRUE(loss.isnan().item<bool>());
  EXPECT_TRUE(values.grad().equal(full({2, 3}, 0)));
}

TEST_P(FusedLoss, HooksAndRetainedGradientsSeeTheWholeGradient) {
  const Tensor values = exact_parameter({4, kClasses}), targets = classes({4}, kClasses);
  const Tensor expected = torch::autograd::grad({F::cross_entropy(values, targets)}, {values})[0];
  const Tensor logits = from_region(values), loss = F::cross_entropy(logits, targets);
  EXPECT_TRUE(near(grad({loss}, {logits}, {}, /*retain_graph=*/true)[0], expected, 1e-5));
  logits.retain_grad();
  logits.register_hook([](const Tensor& gradient) { return gradient * 2; });
  backward(loss);
  EXPECT_TRUE(near(logits.grad(), expected * 2, 1e-5));
  EXPECT_TRUE(near(values.grad(), expected * 2, one_rounding()));
  EXPECT_THAT(thrown_by([&] { backward(loss); }), HasSubstr("a second time"));
}

// LibTorch's own loss keeps neither its logits nor, once it has run backward, its targets.
TEST_P(FusedLoss, TheLogitsMayBeOverwrittenBeforeBackward) {
  const Tensor values = exact_parameter({4, kClasses}), targets = classes({4}, kClasses);
  const auto overwritten = [&](const Tensor& logits) {
    Tensor loss = F::cross_entropy(logits, targets);
    logits.detach().zero_();
    return loss;
  };
  const auto reference = [&](const auto& all) { return overwritten(all[0] * 1); };
  expect_like_fp64([&](const auto& all) { return overwritten(from_region(all[0])); }, reference,
                   {values}, one_rounding());
  expect_like_fp64(
      [&](const auto& all) {
        const Tensor logits = all[0].to(low());
        return autocast([&] { return fp32([&] { return overwritten(logits); }); });
      },
      reference, {values}, one_rounding());
}

class FusedHead : public FusedLoss {
 protected:
  static constexpr int64_t kRows = 24, kWidth = 4;

  void SetUp() override {
    FusedLoss::SetUp();
    if (IsSkipped()) return;
    leaves = {exact_parameter({2, kRows / 2, kWidth}), exact_parameter({kClasses, kWidth}),
              exact_parameter({kClasses})};
    targets = classes({kRows}, kClasses);
  }

  static Tensor head(const std::vector<Tensor>& all) { return F::linear(all[0], all[1], all[2]); }
  Tensor loss_of(const Tensor& logits) { return F::cross_entropy(logits.flatten(0, 1), targets); }

  size_t largest_tensor_in_step() {
    const LargestTensor largest;
    backward(loss_of(autocast([&] { return head(leaves); })));
    return LargestTensor::bytes();
  }

  std::vector<Tensor> leaves;
  Tensor targets;
};
MEZZO_TEST_EVERYWHERE(FusedHead);

TEST_P(FusedHead, FollowsFp64WithItsLogitsStoredOrNot) {
  const auto reference = [&](const auto& all) { return loss_of(head(all)); };
  for (const char* mib : {"1024", "0"}) {
    for (const char* request : {"always", "always,-bias", "always,-logits", "always,-loss"}) {
      choose(request, mib);
      SCOPED_TRACE(c10::str(request, " ", mib));
      expect_like_fp64(
          [&](const auto& all) { return loss_of(autocast([&] { return head(all); })); }, reference,
          leaves, tolerance());
      expect_like_fp64(reference, leaves);
    }
    choose("always", mib);
    expect_like_fp64(
        [&](const auto& all) {
          return torch::nll_loss(all[0].flatten(0, 1).mm(all[1]).log_softmax(1), targets);
        },
        {leaves[0], exact_parameter({kWidth, kClasses})});
    for (const Tensor& frozen : leaves) {
      frozen.set_requires_grad(false);
      expect_like_fp64(reference, leaves);
      frozen.set_requires_grad(true);
    }
  }
}

TEST_P(FusedHead, NeedsLessMemoryAtEachLevel) {
  choose("none");
  EXPECT_EQ(largest_tensor_in_step(), kRows * kClasses * 4);
  choose("always");
  EXPECT_EQ(largest_tensor_in_step(), kRows * kClasses * 2);
  choose("always", "0");
  EXPECT_LE(largest_tensor_in_step(), kWidth * kClasses * 4);
}

TEST_P(FusedHead, TakesTheGradientInChunksOnlyWhereThatSavesMemory) {
  for (const int64_t width : {kRows / 4, kRows / 2}) {
    const Tensor input = parameter({2, kRows / 2, width}), weight = parameter({kClasses, width});
    Tensor gradient;
    const Tensor logits = autocast([&] {
      Tensor scores = F::linear(input, weight);
      scores.register_hook([&](const Tensor& given) { gradient = given; });
      return scores;
    });
    // With no loss scale, under which a hook would get a copy.
    loss_of(logits).backward();
    EXPECT_EQ(detail::autocast::graph::is_pending(gradient), width == kRows / 4);
  }
}

TEST_P(FusedHead, LogitsThatAreReadAfterTheStepAreThoseFromBeforeIt) {
  choose("always", "0");
  for (const bool has_16_bit_weights : {false, true}) {
    auto model = on_device(nn::Linear(kWidth, kClasses));
    const Tensor expected = model(leaves[0]);
    if (has_16_bit_weights) lower_weights(*model);
    optim::SGD optimizer(model->parameters(), 100);
    const Tensor logits = autocast([&] { return model(leaves[0]); });
    backward(loss_of(logits));
    ASSERT_TRUE(step(optimizer));
    EXPECT_TRUE(near(logits, expected, tolerance()));
  }
}

TEST_P(FusedHead, HasASecondDerivative) {
  for (const char* mib : {"1024", "0"}) {
    choose("always", mib);
    expect_penalty_like_fp64([&](const auto& all) { return loss_of(head(all)); }, leaves);
    expect_penalty_like_fp64(
        [&](const auto& all) {
          return torch::nll_loss(head(all).flatten(0, 1).log_softmax(1), targets);
        },
        leaves);
  }
}

TEST_P(FusedLoss, HasASecondDerivativeOutsideTheRegion) {
  const Tensor values = exact_parameter({4, kClasses}), targets = classes({4}, kClasses);
  const std::function<Tensor(const Tensor&)> losses[] = {
      [&](auto& logits) { return F::cross_entropy(logits, targets); },
      [&](auto& logits) { return F::nll_loss(logits.log_softmax(1), targets); },
      [&](auto& logits) { return logits.log_softmax(1).gather(1, targets.unsqueeze(1)).mean(); }};
  for (const auto& loss_of : losses) {
    expect_like_fp64(
        [&](const auto& all) {
          return grad({loss_of(from_region(all[0]))}, all, {}, true, true)[0].square().sum();
        },
        [&](const auto& all) {
          return torch::autograd::grad({loss_of(all[0])}, all, {}, true, true)[0].square().sum();
        },
        {values}, tolerance());
  }
}

TEST_P(FusedHead, AModelThatReturnsLogitsAndLossStoresNeither) {
  choose("always", "0");
  const auto train = [&] {
    const auto [logits, loss] = autocast([&] {
      const Tensor scores = head(leaves);
      return std::pair(scores, fp32([&] { return loss_of(scores); }));
    });
    backward(loss);
    return logits;
  };
  train();  // A kernel's first run is compared with LibTorch's ops, which takes memory.
  const LargestTensor largest;
  const Tensor logits = train();
  EXPECT_LE(LargestTensor::bytes(), kWidth * kClasses * 4);
  EXPECT_TRUE(near(logits, head(leaves), tolerance()));
}

TEST_P(FusedHead, AnOverflowSkipsTheStep) {
  choose("always", "0");
  optim::SGD optimizer(leaves, 0.1);
  leaves[0].data()[0][0][0] = INFINITY;
  backward(loss_of(autocast([&] { return head(leaves); })));
  EXPECT_TRUE(step(optimizer).skipped());
}

}  // namespace
}  // namespace mezzo::test
