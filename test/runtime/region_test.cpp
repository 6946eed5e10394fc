#include <thread>

#include "fixture.h"
#include "torch_versions.h"

namespace mezzo::test {
namespace {

class Region : public OnDevice {
 protected:
  static Tensor product() { return full({2, 2}, 0.5).mm(full({2, 2}, 3)); }
  static torch::Dtype product_type() { return product().scalar_type(); }
};
MEZZO_TEST_EVERYWHERE(Region);

TEST_P(Region, OnlyTheOutermostUpcasts) {
  const Tensor result = autocast([&] {
    const Tensor inner = autocast(product);
    EXPECT_EQ(inner.scalar_type(), low());
    EXPECT_EQ(product_type(), low());
    return inner;
  });
  EXPECT_TRUE(near(result, full({2, 2}, 3), 0));
  EXPECT_EQ(product_type(), torch::kFloat);
}

TEST_P(Region, AroundNeedsNoLambda) {
  const auto [result, type] = autocast().around(std::pair(product(), product_type()));
  EXPECT_TRUE(near(result, full({2, 2}, 3), 0));
  EXPECT_EQ(type, low());
  EXPECT_EQ(autocast().around(fp32().around(product_type())), torch::kFloat);
  // The region ends with its call, though the statement goes on.
  const std::array types{autocast().around(product_type()), product_type()};
  EXPECT_EQ(types, (std::array{low(), torch::kFloat}));
  EXPECT_THROW(autocast().around(product().view({3})), std::exception);
  EXPECT_EQ(product_type(), torch::kFloat);
}

// mezzo-constant-range relies on this, and writes no upcast for such results.
TEST_P(Region, AnInPlaceOpWidensTheResultOfALayerOrProduct) {
  const Tensor x = randn({3, 4, 4}), weight = parameter({4, 4});
  auto linear = on_device(nn::Linear(4, 4));
  auto conv = on_device(nn::Conv1d(4, 4, 1));
  auto norm = on_device(nn::BatchNorm1d(4));
  const std::map<std::string, std::function<Tensor()>> producers{
      {"linear", [&] { return linear(x); }},
      {"linear of a vector", [&] { return linear(x[0][0]); }},
      {"conv", [&] { return conv(x); }},
      {"unbatched conv", [&] { return conv(x[0]); }},
      {"norm", [&] { return norm(conv(x)); }},
      {"matmul", [&] { return x.matmul(weight); }},
      {"batched matmul", [&] { return (x * weight).matmul(x.transpose(1, 2)); }},
      {"einsum", [&] { return torch::einsum("bij,jk->kbi", {x, weight}); }},
      {"tensordot", [&] { return torch::tensordot(x, weight, {2}, {0}); }}};
  for (const bool trains : {true, false}) {
    const torch::AutoGradMode mode(trains);
    for (const auto& [name, producer] : producers) {
      const Tensor filled = autocast().around(producer().fill_(1e-9).add_(1e-9));
      EXPECT_TRUE(near(filled, torch::full_like(filled, 2e-9), 1e-6)) << name << " " << trains;
    }
  }
}

TEST_P(Region, UpcastsInsideContainers) {
  using Map = std::map<std::string, std::vector<std::optional<Tensor>>>;
  const auto [pair, map, table, array, flags, empty] = autocast([&] {
    return std::tuple(std::pair(product(), 7), Map{{"a", {product(), std::nullopt}}},
                      std::unordered_map<int, Tensor>{{1, product()}},
                      std::array<std::variant<int, Tensor>, 1>{product()}, std::vector<bool>{true},
                      Tensor());
  });
  for (const Tensor& tensor : {pair.first, *map.at("a")[0], table.at(1), std::get<1>(array[0])}) {
    EXPECT_TRUE(near(tensor, full({2, 2}, 3), 0));
  }
  EXPECT_EQ(pair.second, 7);
  EXPECT_FALSE(empty.defined());
}

TEST_P(Region, UpcastsInsideLibTorchTypes) {
  const auto [value, dictionary, packed] = autocast([&] {
    c10::Dict<std::string, c10::List<Tensor>> lists;
    lists.insert("a", c10::List<Tensor>({product()}));
    return std::tuple(c10::IValue(c10::ivalue::Tuple::create(lists, 1)),
                      torch::OrderedDict<std::string, Tensor>{{"b", product()}},
                      nn::utils::rnn::pack_sequence({product()}));
  });
  const auto list = value.toTupleRef().elements()[0].toGenericDict().at("a").toTensorList();
  EXPECT_EQ(list.get(0).scalar_type(), torch::kFloat);
  EXPECT_EQ(dictionary["b"].scalar_type(), torch::kFloat);
  EXPECT_EQ(packed.data().scalar_type(), torch::kFloat);
}

TEST_P(Region, LeavesOtherTypesAndIdentitiesAlone) {
  const Tensor input = randn({2});
  const auto other = is_fp16() ? torch::kBFloat16 : torch::kHalf;
  const auto results = autocast([&] {
    const Tensor wide = full({2, 2}, 1).to(torch::kDouble);
    return std::vector{input, wide.mm(wide), product().argmax(), input.to(other)};
  });
  EXPECT_TRUE(results[0].is_same(input));
  EXPECT_EQ(results[1].scalar_type(), torch::kDouble);
  EXPECT_EQ(results[2].scalar_type(), torch::kLong);
  EXPECT_EQ(results[3].scalar_type(), other);
}

TEST_P(Region, SurvivesExceptions) {
  autocast([&] {
    EXPECT_THROW(fp32([] { throw std::logic_error("inner"); }), std::logic_error);
    EXPECT_THROW(randn({2, 3}).mm(randn({2, 3})), c10::Error);
    EXPECT_EQ(product_type(), low());
  });
  EXPECT_THROW(autocast([] { throw std::logic_error("outer"); }), std::logic_error);
  EXPECT_EQ(product_type(), torch::kFloat);
}

TEST_P(Region, BelongsToOneThread) {
  const AutocastGuard region;
  std::thread([&] {
    EXPECT_EQ(product_type(), torch::kFloat);
    EXPECT_EQ(autocast(product_type), low());
    EXPECT_EQ(autocast(product).scalar_type(), torch::kFloat);
  }).join();
  EXPECT_EQ(product_type(), low());
}

TEST_P(Region, Fp32WidensWhatItCaptures) {
  autocast([&] {
    Tensor narrow = product();
    EXPECT_EQ(fp32(product_type), torch::kFloat);
    EXPECT_EQ(fp32([&] { return (narrow - narrow.relu()).scalar_type(); }), torch::kFloat);
    EXPECT_EQ(fp32([&] { return narrow; }).scalar_type(), torch::kFloat);
    const Fp32Guard island;
    EXPECT_EQ(autocast(product_type), low());
    EXPECT_EQ(autocast(product).scalar_type(), torch::kFloat);
  });
}

TEST_P(Region, AGuardMaySpanTheWholeTraining) {
  const Tensor weight = full({1, 1}, 1).requires_grad_();
  optim::SGD optimizer({weight}, 0.25);
  const AutocastGuard region;
  for (const float expected : {1.0F, 0.75F, 0.5F}) {
    optimizer.zero_grad();
    const Tensor output = full({1, 1}, 1).mm(weight);
    EXPECT_EQ(output.scalar_type(), low());
    EXPECT_EQ(upcast(output).item<float>(), expected);
    backward(output.sum());
    step(optimizer);
  }
}

TEST_P(Region, LeavesStockAutocastAlone) {
  autocast([&] { EXPECT_FALSE(is_stock_autocast_on(device())); });
  switch_stock_autocast(device(), true);
  const auto stock_type = product_type();
  autocast(product);
  const auto stock_type_after = product_type();
  switch_stock_autocast(device(), false);
  EXPECT_EQ(stock_type, stock_autocast_type(device()));
  EXPECT_EQ(stock_type_after, stock_type);
}

TEST_P(Region, WorksInInferenceMode) {
  auto model = on_device(nn::Sequential(nn::Linear(3, 4), nn::BatchNorm1d(4)));
  attach(model);
  model->eval();
  const Tensor input = randn({5, 3});
  const Tensor expected = model->forward(input);
  const c10::InferenceMode inference;
  EXPECT_TRUE(near(autocast([&] { return model->forward(input); }), expected, tolerance()));
}

TEST(Upcast, OfATypeIsThatOfItsTensors) {
  EXPECT_EQ(upcast(torch::kHalf), torch::kFloat);
  EXPECT_EQ(upcast(torch::kBFloat16), torch::kFloat);
  EXPECT_EQ(upcast(torch::kDouble), torch::kDouble);
}

}  // namespace
}  // namespace mezzo::test
