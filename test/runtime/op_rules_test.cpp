#include "autocast/op_rules.h"

#include "fixture.h"

namespace mezzo::test {
namespace {

namespace F = nn::functional;
using Op = std::function<Tensor(const Tensor&)>;
#define OP(...) {#__VA_ARGS__, [&](const Tensor& h) -> Tensor { return __VA_ARGS__; }}

class OpRules : public OnDevice {
 protected:
  /// Feeds each op a [4, 4] activation as a layer would: 16-bit in a region, fp32 outside.
  static void expect_like_fp32(std::optional<torch::Dtype> type,
                               const std::vector<std::pair<const char*, Op>>& ops) {
    const Tensor identity = torch::eye(4, device());
    const Tensor input = (randn({4, 4}) + 2 * identity).to(low()).to(torch::kFloat);
    for (const auto& [text, op] : ops) {
      SCOPED_TRACE(text);
      const Tensor x = input.clone().requires_grad_();
      const Tensor expected = op(x.mm(identity));
      const Tensor seed = torch::randn_like(expected);
      const Tensor actual = autocast([&, &op = op] {
        const Tensor result = op(x.mm(identity));
        if (type) EXPECT_EQ(result.scalar_type(), *type);
        return result;
      });
      EXPECT_TRUE(near(actual, expected, tolerance()));
      if (!expected.requires_grad()) continue;
      const Tensor gradient = torch::autograd::grad({expected}, {x}, {seed})[0];
      backward(actual, seed);
      EXPECT_TRUE(near(x.grad(), gradient, 3 * tolerance()));
    }
  }
};
MEZZO_TEST_EVERYWHERE(OpRules);

TEST(RuleTable, NamesOnlyRealOps) {
  std::set<std::string> names;
  for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
    names.insert({op.name, op.name + "." + op.overload_name});
  }
  for (const auto& [name, rule] : detail::autocast::rule_table()) {
    EXPECT_EQ(names.count("aten::" + std::string(name)), 1) << name;
  }
}

TEST_P(OpRules, ProductsRunIn16Bits) {
  const Tensor w = randn({4, 4}), b = randn({4}), w3 = randn({1, 4, 4});
  const Tensor k1 = randn({1, 1, 3}), k2 = randn({1, 1, 3, 3}), k3 = randn({1, 1, 1, 3, 3});
  auto linear = on_device(nn::Linear(4, 4));
  auto attention = on_device(nn::MultiheadAttention(4, 2));
  // clang-format off
  expect_like_fp32(low(), {
      OP(h.matmul(w)), OP(torch::addmm(b, h, w)), OP(torch::linear(h, w, b)), OP(h.mv(b)),
      OP(torch::addmv(b, h, b)), OP(h.unsqueeze(0).bmm(w3)), OP(w3.baddbmm(h.unsqueeze(0), w3)),
      OP(w.addbmm(h.unsqueeze(0), w3)), OP(torch::einsum("ij,jk->ik", {h, w})),
      OP(torch::tensordot(h, w, {1}, {0})), OP(torch::linalg_multi_dot({h, w, w})),
      OP(torch::bilinear(h, w, w3)), OP(linear(h)), OP(linear(h.view({2, 2, 4}))),
      OP(torch::conv1d(h.view({1, 1, 16}), k1)), OP(torch::conv2d(h.view({1, 1, 4, 4}), k2)),
      OP(torch::conv3d(h.view({1, 1, 1, 4, 4}), k3)),
      OP(torch::conv2d(h.view({1, 1, 4, 4}), k2, {}, 1, 2, 2)),
      OP(torch::conv_transpose1d(h.view({1, 1, 16}), k1)),
      OP(torch::conv_transpose2d(h.view({1, 1, 4, 4}), k2)),
      OP(torch::conv_transpose3d(h.view({1, 1, 1, 4, 4}), k3)),
      OP(torch::scaled_dot_product_attention(h.view({1, 1, 4, 4}), w3.unsqueeze(0), w3.unsqueeze(0), w)),
      OP(std::get<0>(attention(h.unsqueeze(1), h.unsqueeze(1), h.unsqueeze(1))))});
  // clang-format on
}

TEST_P(OpRules, RecurrentLayersTakeFp32Input) {
  auto lstm = on_device(nn::LSTM(nn::LSTMOptions(2, 3).num_layers(2).bidirectional(true)));
  auto gru = on_device(nn::GRU(2, 3));
  auto rnn = on_device(nn::RNN(2, 3));
  auto lstm_cell = on_device(nn::LSTMCell(4, 3));
  auto gru_cell = on_device(nn::GRUCell(4, 3));
  const auto sequence = [](const Tensor& h) { return h.view({4, 2, 2}).to(torch::kFloat); };
  const auto packed = [&](const Tensor& h) {
    return nn::utils::rnn::pack_padded_sequence(sequence(h), torch::tensor({4, 3}));
  };
  expect_like_fp32(
      low(), {OP(std::get<0>(lstm(sequence(h)))), OP(std::get<0>(gru(sequence(h)))),
              OP(std::get<0>(rnn(sequence(h)))), OP(std::get<0>(lstm_cell(h))), OP(gru_cell(h)),
              OP(std::get<0>(lstm->forward_with_packed_input(packed(h))).data())});
}

TEST_P(OpRules, CheapOpsStayIn16Bits) {
  const Tensor mask = torch::eye(4, device()).to(torch::kBool), ones = full({4}, 1);
  const auto image = [](const Tensor& h) { return h.view({1, 1, 4, 4}); };
  const Tensor bias = full({4}, 1).requires_grad_();
  const std::vector<double> twice{2, 2};
  // clang-format off
  expect_like_fp32(low(), {
      OP(h.relu()), OP(torch::gelu(h)), OP(torch::silu(h)),
      OP(torch::mish(h)), OP(torch::glu(h)), OP(torch::hardswish(h)),
      OP(torch::hardtanh(h)), OP(torch::relu6(h)), OP(torch::leaky_relu(h)), OP(h.relu_()),
      OP(h + h.t()), OP(h * 0.5), OP(h / 8), OP(-h), OP(h * mask), OP(h.add_(bias)),
      OP(torch::cat({h, h})), OP(torch::stack({h, h})), OP(h.t().contiguous()), OP(h.flip(0)),
      OP(h.roll(1)), OP(h.tril()), OP(h.masked_fill(mask, -1e4)), OP(torch::where(mask, h, h.t())),
      OP(torch::max_pool1d(h, 2)), OP(torch::max_pool2d(image(h), 2)),
      OP(torch::max_pool3d(h.view({1, 2, 2, 4}), 2)), OP(torch::avg_pool1d(h, 2)),
      OP(torch::avg_pool2d(image(h), 2)), OP(torch::adaptive_avg_pool2d(image(h), {3, 3})),
      OP(std::get<0>(torch::adaptive_max_pool2d(image(h), {3, 3}))),
      OP(F::interpolate(image(h), F::InterpolateFuncOptions().scale_factor(twice))),
      OP(torch::pad(image(h), {1, 1, 1, 1}, "reflect")), OP(torch::pad(image(h), {1, 1, 1, 1}, "replicate")),
      OP(torch::pad(h, {1, 1})), OP(torch::pixel_shuffle(h.view({1, 4, 2, 2}), 2)),
      OP(torch::batch_norm(h, ones, ones, ones.clone(), ones.clone(), true, 0.1, 1e-5, true))});
  // clang-format on
}

TEST_P(OpRules, SensitiveAndUnlistedOpsRunInFp32) {
  const Tensor w = randn({4, 4}), labels = torch::arange(4, device());
  const Tensor probabilities = w.sigmoid();
  // clang-format off
  expect_like_fp32(torch::kFloat, {
      OP(h.softmax(1)), OP(h.log_softmax(1)), OP(h.sum()), OP(h.mean(0)), OP(h.cumsum(0)),
      OP(h.exp()), OP(h.pow(2)), OP(h * h), OP(h.norm()), OP(h.var()), OP(h.sigmoid()), OP(h.tanh()),
      OP(1 - h), OP(h * labels), OP(torch::layer_norm(h, {4})), OP(torch::group_norm(h, 1)),
      OP(torch::mse_loss(h, w)), OP(torch::cross_entropy_loss(h, labels)),
      OP(torch::binary_cross_entropy(h.sigmoid(), probabilities)),
      OP(h.det()), OP(std::get<1>(h.slogdet())), OP(h.inverse()),
      OP(h[0].dot(w[0])), OP(torch::view_as_real(torch::view_as_complex(h.view({8, 2})))),
      OP(torch::cdist(h, w)), OP(torch::fft::rfft(h).abs()),
      OP(torch::lerp(w, h, 0.5)), OP(torch::cat({w, h})), OP(h.index_select(0, labels))});
  // clang-format on
}

TEST_P(OpRules, IndexedWritesMixTypesBothWays) {
  const Tensor w = randn({4, 4}), rows = torch::arange(4, device()).flip(0);
  const Tensor grid = rows.unsqueeze(1).expand({4, 4}), mask = w > 0;
  // clang-format off
  expect_like_fp32(torch::kFloat, {
      OP(w.index_add(0, rows, h)), OP(w.clone().index_add_(0, rows, h)),
      OP(w.clone().index_put_({rows}, h)), OP(w.clone().index_copy_(0, rows, h)),
      OP(w.clone().scatter_(0, grid, h)), OP(w.scatter_add(0, grid, h)),
      OP(w.clone().masked_scatter_(mask, h)), OP(w.clone().lerp_(h, 0.5)), OP(w.clone().addmm_(h, w))});
  expect_like_fp32(torch::kFloat, {OP(h.index_add_(0, rows, w)), OP(h.lerp_(w, 0.5)), OP(h.add_(w))});
  // A view's base must keep its type.
  expect_like_fp32(low(), {
      OP(h.t().index_add_(0, rows, w)), OP(h.t().index_put_({rows.slice(0, 2)}, w.slice(0, 2))),
      OP(h.t().scatter_add_(0, grid, w)), OP(h.t().lerp_(w, 0.5)), OP(h.t().addcmul_(w, w))});
  // clang-format on
}

TEST_P(OpRules, MasksAndEpsilonsKeepTheirMeaning) {
  const Tensor all = torch::ones({4, 4}, device()).to(torch::kBool), some = all.triu(1);
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  // clang-format off
  expect_like_fp32(std::nullopt, {
      OP(h.masked_fill(all, -1e9).softmax(1)), OP(h.masked_fill_(all, -1e9).softmax(1)),
      OP(h.masked_fill(some, kLowest).softmax(1)), OP(h.masked_fill_(some, kLowest).softmax(1)),
      OP(h.masked_fill(some, -INFINITY).softmax(1)), OP(torch::where(all, -1e9, h).softmax(1)),
      OP(torch::full_like(h, -1e9)), OP(torch::ones_like(h) * -(1 << 20)),
      OP(torch::log(h.detach() * 0 + 1e-8)), OP(h.detach().relu().clamp_min(1e-10).log())});
  // clang-format on
}

TEST_P(OpRules, TensorsMadeInARegionAreFp32) {
  const Tensor positions = torch::arange(4100, device());
  expect_like_fp32(
      torch::kFloat,
      {OP(torch::arange(4100, h.options()).diff()), OP(positions.to(h.dtype()).diff()),
       OP(positions.type_as(h.detach()).diff()), OP(torch::ones({3}, h.options())),
       OP(positions.to(h.detach()).diff()), OP((positions + 0.5).to(h.options()).diff()),
       OP(h.new_full({3}, 4099)), OP(torch::zeros_like(h) + 4099)});
}

TEST_P(OpRules, NormsTake16BitWeightsAndFp32Input) {
  const Tensor input = randn({8, 4, 3}) + 1;
  for (nn::AnyModule norm :
       {nn::AnyModule(nn::LayerNorm(nn::LayerNormOptions({3}))), nn::AnyModule(nn::GroupNorm(2, 4)),
        nn::AnyModule(nn::BatchNorm1d(4)),
        nn::AnyModule(nn::InstanceNorm1d(
            nn::InstanceNorm1dOptions(4).affine(true).track_running_stats(true)))}) {
    SCOPED_TRACE(norm.ptr()->name());
    norm.ptr()->to(device());
    nn::AnyModule narrow = norm.clone();
    narrow.ptr()->to(low());
    EXPECT_TRUE(near(autocast([&] { return narrow.forward(input); }), norm.forward(input), 1e-5));
    if (const auto buffers = norm.ptr()->buffers(); !buffers.empty()) {
      EXPECT_TRUE(near(narrow.ptr()->buffers()[0], buffers[0].to(low()), tolerance()));
    }
  }
}

TEST_P(OpRules, SparseProductsStayInFp32) {
  const Tensor adjacency = torch::eye(4, device()).flip(0).to_sparse();
  expect_like_fp32(torch::kFloat,
                   {OP(torch::mm(adjacency, h)), OP(torch::_sparse_mm(adjacency, h))});
}

TEST_P(OpRules, ViewsStillAliasTheirBase) {
  autocast([&] {
    const Tensor h = full({2, 2}, 1).mm(full({2, 2}, 1));
    h.view(-1)[0].zero_();
    h.unsafe_chunk(2)[1].fill_(5);
    EXPECT_EQ(h.sum().item<float>(), 12);
  });
}

}  // namespace
}  // namespace mezzo::test
