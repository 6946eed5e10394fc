#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/weight_gradient.h"
#include "fused.h"
#include "torch_versions.h"

namespace mezzo::test {
namespace {

class FusedLayers : public Fused {};
MEZZO_TEST_EVERYWHERE(FusedLayers);

Tensor linear_of(const std::vector<Tensor>& all) {
  return nn::functional::linear(all[0], all[1], all[2]);
}

TEST_P(FusedLayers, EveryFormOfLinearFollowsFp64) {
  const std::vector<Tensor> leaves{exact_parameter({3, 5, 7}), exact_parameter({9, 7}),
                                   exact_parameter({9})};
  const Formula forms[] = {
      linear_of,
      [](auto& all) { return torch::linear(all[0], all[1], all[2]); },
      [](auto& all) { return linear_of({all[0][0], all[1], all[2]}); },
      [](auto& all) { return linear_of({all[0].transpose(0, 1), all[1], all[2]}).transpose(1, 2); },
      [](auto& all) { return linear_of({all[0], all[1].slice(0, 3, 6), all[2].slice(0, 3, 6)}); },
      [](auto& all) { return torch::addmm(all[2], all[0][0], all[1].t(), 2, 3); },
      [](auto& all) { return all[0].matmul(all[1].t()).add_(all[2], 2); },
      [](auto& all) { return linear_of(all).add_(all[2]); },
      [](auto& all) { return linear_of({all[0], all[1] * 2, all[2] * 2}); }};
  for (const Formula& form : forms) {
    SCOPED_TRACE(&form - forms);
    expect_like_fp64(form, leaves);
  }
  expect_penalty_like_fp64([](auto& all) { return linear_of(all).sin().mean(); }, leaves);
}

TEST_P(FusedLayers, TheBiasJoinsTheProductAndItsGradientIsNotRounded) {
  const Tensor input = full({1, 2049, 1}, 1), weight = parameter({2, 1}), bias = parameter({2});
  const Tensor result = autocast([&] {
    Tensor sum = linear_of({input, weight, bias});
    EXPECT_TRUE(is_deferred(sum));
    EXPECT_EQ(sum.grad_fn()->name(), "mezzo::LinearBackward");
    return sum;
  });
  backward(result.sum() / 1024);
  EXPECT_TRUE(bias.grad().equal(full({2}, 2049.0 / 1024)));
}

TEST_P(FusedLayers, WhatSawTheProductBeforeItsBiasIsNotMisled) {
  const std::vector<Tensor> leaves{exact_parameter({2, 3, 4}), exact_parameter({4, 5}),
                                   exact_parameter({5})};
  const std::function<Tensor(const Tensor&)> looks[] = {
      [](const Tensor& product) { return product.view({2, 3, 5}); },
      [](const Tensor& product) { return product.view(-1) * 1, product; },
      [](const Tensor& product) { return product.log_softmax(-1); },
      [](const Tensor& product) {
        return product.register_hook([](const Tensor& gradient) { return gradient * 3; }), product;
      }};
  for (const auto& look : looks) {
    SCOPED_TRACE(&look - looks);
    expect_like_fp64(
        [&](auto& all) {
          Tensor product = all[0].matmul(all[1]);
          const Tensor seen = look(product);
          product += all[2];
          return product + seen;
        },
        leaves);
  }
}

TEST_P(FusedLayers, AMaskIsNotTakenForABias) {
  const Tensor mask = full({3}, std::numeric_limits<float>::lowest());
  const Tensor masked = autocast([&] { return randn({2, 4}).mm(parameter({4, 3})) += mask; });
  EXPECT_TRUE(masked.isfinite().all().item<bool>());
}

TEST_P(FusedLayers, ANormTakesTheOther16BitType) {
  const auto other = is_fp16() ? torch::kBFloat16 : torch::kHalf;
  const std::vector<Tensor> leaves{parameter({4, 6}), exact_parameter({6, 3})};
  expect_like_fp64(
      [&](auto& all) {
        const Tensor input = all[0].to(other);
        return autocast([&] { return torch::layer_norm(input, {6}).mm(all[1]); });
      },
      [](auto& all) { return torch::layer_norm(all[0], {6}).mm(all[1]); }, leaves, 4e-2);
}

TEST_P(FusedLayers, AnEmbeddingsTableMayBeLazy) {
  const std::vector<Tensor> leaves{exact_parameter({9, 4}), exact_parameter({4, 4})};
  const Tensor ids = classes({3}, 9);
  const auto picked = [&](const Tensor& table) { return torch::embedding(table, ids); };
  expect_like_fp64([&](auto& all) { return picked(all[0].mm(all[1])); }, leaves);
  expect_like_fp64([&](auto& all) { return picked(torch::layer_norm(all[0], {4})); }, {leaves[0]});
  expect_like_fp64([&](auto& all) { return picked(from_region(all[0])); },
                   [&](auto& all) { return picked(all[0]); }, {leaves[0]}, tolerance());
}

TEST_P(FusedLayers, BadShapesGetLibTorchsErrorsAtOnce) {
  const AutocastGuard region;
  const Tensor input = parameter({2, 3, 4});
  EXPECT_THROW(input.matmul(parameter({5, 2})), c10::Error);
  EXPECT_THROW(input.mm(parameter({4, 2})), c10::Error);
  EXPECT_THROW(linear_of({input, parameter({5, 4}), parameter({4})}), c10::Error);
  EXPECT_THROW(torch::layer_norm(input, {3}), c10::Error);
  EXPECT_THROW(torch::layer_norm(input, {4}, parameter({3})), c10::Error);
}

TEST_P(FusedLayers, NormsHaveTheAccuracyOfFp32) {
  const std::vector<Tensor> leaves{parameter({3, 5, 7}), parameter({5, 7}), parameter({5, 7})};
  const Formula forms[] = {
      [](auto& all) { return torch::layer_norm(all[0], {5, 7}, all[1], all[2], 0.1); },
      [](auto& all) { return torch::layer_norm(all[0], {7}, all[1][0], all[2][1]); },
      [](auto& all) {
        return torch::layer_norm(all[0].transpose(1, 2), {5}).mT() * all[1] + all[2];
      },
      [](auto& all) { return stock_rms_norm(all[0], {5, 7}, all[1], 0.1) + all[2]; },
      [](auto& all) { return stock_rms_norm(all[0], {7}) * all[1] + all[2]; }};
  for (const Formula& form : forms) {
    SCOPED_TRACE(&form - forms);
    expect_like_fp64([&](auto& all) { return autocast([&] { return form(all); }); }, form, leaves,
                     1e-5);
    expect_penalty_like_fp64([&](auto& all) { return form(all).sin().mean(); }, leaves);
  }
}

TEST_P(FusedLayers, ANormBetweenProductsMakesNoFp32Tensor) {
  const std::vector<Tensor> leaves{exact_parameter({8, 9, 2}), exact_parameter({2, 6}),
                                   parameter({6}), parameter({6}), exact_parameter({6, 2})};
  const auto block = [](const std::vector<Tensor>& all) {
    return torch::layer_norm(all[0].matmul(all[1]), {6}, all[2], all[3]).matmul(all[4]);
  };
  expect_like_fp64(block, leaves);
  // The first use of each kernel also runs LibTorch's ops, to compare.
  grad({autocast([&] { return block(leaves); }).mean()}, leaves);
  const LargestTensor largest;
  grad({autocast([&] { return block(leaves); }).mean()}, leaves);
  EXPECT_EQ(LargestTensor::bytes(), 8 * 9 * 6 * 2);
}

TEST_P(FusedLayers, ANormsResultIsExactForOneConsumerAndSharedByTheOthers) {
  const std::vector<Tensor> leaves{parameter({4, 6}), exact_parameter({6, 6})};
  Tensor normed;
  const auto post_norm = [&](const std::vector<Tensor>& all) {
    normed = torch::layer_norm(all[0] * 1, {6});
    normed.retain_grad();
    const Tensor mixed = normed.mm(all[1]) + normed.mm(all[1].t());
    return normed + mixed;
  };
  expect_like_fp64(post_norm, leaves);
  const Tensor expected = normed.to(torch::kFloat), gradient = normed.grad();
  backward(autocast([&] { return post_norm(leaves); }).mean());
  EXPECT_TRUE(near(normed, expected, 1e-6));
  const Tensor weight = leaves[1].detach();
  EXPECT_TRUE(
      near(normed.grad(), ((weight + weight.t()).sum(0) + 1).expand({4, 6}) / 24, tolerance()));
}

TEST_P(FusedLayers, ATiedEmbeddingAddsItsRowsToTheHeadsGradient) {
  const Tensor table = exact_parameter({40, 4});
  Tensor ids = classes({2, 9}, 5);
  for (const int64_t padding : {-1, 3}) {
    const auto picked = [&](auto& all) { return torch::embedding(all[0], ids, padding); };
    expect_like_fp64(picked, {table});
    expect_like_fp64([&](auto& all) { return torch::linear(picked(all), all[0]); }, {table});
    expect_penalty_like_fp64([&](auto& all) { return picked(all).sin().mean(); }, {table});
  }
}

TEST_P(FusedLayers, RowsThatAreRoutedAddTheirGradientsAsAnEmbeddingsDo) {
  const Tensor first = torch::tensor({3, -1, 3}, device()),
               second = torch::tensor({0, 5, 3}, device());
  const Formula routed = [&](const std::vector<Tensor>& all) {
    const Tensor tokens = all[0].sin();
    return tokens.index({first}) * tokens.index_select(0, second) + tokens.mean(0) +
           tokens.index({second});
  };
  expect_like_fp64(routed, {parameter({6, 4})});
  expect_penalty_like_fp64([&](auto& all) { return routed(all).mean(); }, {parameter({6, 4})});
}

TEST_P(FusedLayers, ATiedTableGetsOneGradientOfItsSize) {
  const Tensor table = exact_parameter({40, 4}), ids = classes({2, 3}, 40);
  const void* of_head = nullptr;
  const Tensor logits = autocast([&] {
    const Tensor rows = torch::embedding(table, ids), transposed = table.t();
    transposed.register_hook([&](const Tensor& gradient) { of_head = gradient.const_data_ptr(); });
    return rows.matmul(transposed);
  });
  // With no loss scale, under which a hook would get a copy.
  logits.mean().backward();
  EXPECT_EQ(table.grad().const_data_ptr(), of_head);
}

TEST_P(FusedLayers, AHeadsGradientThatTheProgramKeepsIsNotAddedTo) {
  const Tensor table = exact_parameter({40, 4}), ids = classes({2, 3}, 40);
  Tensor kept, copy;
  const Tensor logits = autocast([&] {
    const Tensor rows = torch::embedding(table, ids), transposed = table.t();
    transposed.register_hook([&](const Tensor& gradient) { copy = (kept = gradient).clone(); });
    return rows.matmul(transposed);
  });
  backward(logits.mean());
  EXPECT_TRUE(kept.equal(copy));
}

TEST_P(FusedLayers, AnEmbeddingsGradientsAddUpOverBatchesInOneBuffer) {
  const Tensor table = parameter({10, 2}), ids = classes({3}, 1);
  for (const int64_t row : {2, 7, 2}) {
    ids.fill_(row);
    backward(autocast([&] { return torch::embedding(table, ids); }).sum());
  }
  const Tensor expected = full({10, 2}, 0);
  expected[2] = 6;
  expected[7] = 3;
  EXPECT_TRUE(table.grad().equal(expected));
}

TEST_P(FusedLayers, AGradientThatIsSentIn16BitsIsRoundedOnceAndNeverWidened) {
  namespace fusion = detail::autocast;
  const Tensor head = randn({6, 4}).to(low()), rows = randn({4, 4});
  const Tensor indices = torch::tensor({5, 1, 5, 5}, device());
  const Tensor sum = head.to(torch::kFloat).index_add(0, indices.repeat(2), rows.repeat({2, 1}));
  const auto lazy_sum = [&] {
    const Tensor gradient = fusion::lazy_weight_gradient(head.clone().t()).t();
    for (int use = 0; use < 2; ++use) fusion::add_rows(gradient, indices, rows);
    return gradient.view(-1);
  };
  EXPECT_TRUE(near(fusion::gradient_to_send(lazy_sum(), torch::kFloat), sum.view(-1), 1e-6));
  const Tensor gradient = lazy_sum(), sent = fusion::gradient_to_send(gradient, low());
  EXPECT_TRUE(sent.equal(sum.view(-1).to(low())));
  EXPECT_NE(fusion::any_expression_of(gradient), nullptr);
}

TEST_P(FusedLayers, ACheckpointedBlockGivesTheSameGradients) {
  auto model =
      on_device(nn::Sequential(nn::LayerNorm(nn::LayerNormOptions({6})), nn::Linear(6, 6),
                               nn::LayerNorm(nn::LayerNormOptions({6})), nn::Linear(6, 9)));
  const Tensor input = parameter({2, 4, 6}), targets = classes({8}, 9);
  const auto gradient_of = [&](const auto& forward) {
    model->zero_grad();
    backward(torch::cross_entropy_loss(autocast(forward).flatten(0, 1), targets));
    return model->parameters().front().grad();
  };
  const auto plain = [&](const Tensor& x) { return model->forward(x); };
  const Tensor expected = gradient_of([&] { return plain(input); });
  EXPECT_TRUE(gradient_of([&] { return checkpoint(plain, input); }).equal(expected));
}

}  // namespace
}  // namespace mezzo::test
