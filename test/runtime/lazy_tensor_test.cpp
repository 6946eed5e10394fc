// A program must not be able to tell a lazy tensor from an ordinary one.
#include <c10/core/StreamGuard.h>
#include <torch/library.h>

#include <sstream>
#include <thread>

#include "fused.h"
#include "torch_compat/streams.h"

namespace mezzo::test {
namespace {

using testing::HasSubstr;

class Deferred : public Fused {
 protected:
  void SetUp() override {
    Fused::SetUp();
    if (!IsSkipped()) values = exact_parameter({4, 6});
  }

  Tensor lazy() {
    Tensor result = from_region(values);
    EXPECT_TRUE(is_deferred(result));
    return result;
  }

  Tensor values;
};
MEZZO_TEST_EVERYWHERE(Deferred);

TEST_P(Deferred, AnswersQuestionsAndMakesViewsWithoutMaterializing) {
  const Tensor result = lazy();
  EXPECT_EQ(result.scalar_type(), torch::kFloat);
  EXPECT_EQ(result.options().device(), values.device());
  EXPECT_TRUE(result.requires_grad() && result.is_contiguous());
  const auto moved = [](const Tensor& tensor) {
    return tensor.view({2, 2, 6}).slice(1, 1).transpose(0, 2).contiguous().flatten().detach();
  };
  const Tensor copy = moved(result.to(torch::kFloat));
  EXPECT_TRUE(result.argmax(1).equal(values.argmax(1)));
  EXPECT_TRUE(std::get<0>(result.max(1)).equal(std::get<0>(values.max(1))));
  EXPECT_TRUE(is_deferred(result) && is_deferred(copy));
  EXPECT_TRUE(copy.equal(moved(values)));
}

TEST_P(Deferred, GivesItsMemoryToEveryKindOfPointer) {
  const auto holds = [](const void* memory, const Tensor& expected) {
    return torch::from_blob(const_cast<void*>(memory), expected.sizes(), expected.device())
        .equal(expected);
  };
  EXPECT_TRUE(holds(lazy().data_ptr<float>(), values));
  EXPECT_TRUE(holds(lazy().const_data_ptr<float>(), values));
  EXPECT_TRUE(holds(lazy().const_data_ptr(), values));
  EXPECT_TRUE(holds(lazy().storage().data(), values));
  EXPECT_TRUE(holds(lazy()[1].detach().const_data_ptr<float>(), values[1]));
  EXPECT_TRUE(holds(lazy().variable_data().const_data_ptr<float>(), values));
  const Tensor transposed = lazy().t();
  EXPECT_TRUE(holds(transposed.accessor<float, 2>().data(), values));
}

TEST_P(Deferred, CanBeSavedPrintedResizedAndAssigned) {
  std::stringstream file, printed, expected;
  torch::save(lazy(), file);
  Tensor loaded;
  torch::load(loaded, file);
  EXPECT_TRUE(loaded.equal(values));
  printed << lazy();
  expected << values;
  EXPECT_EQ(printed.str(), expected.str());
  EXPECT_TRUE(lazy().detach().clone().resize_({9, 6}).slice(0, 0, 4).equal(values));
  const Tensor target = parameter({1});
  target.set_data(lazy());
  EXPECT_TRUE(target.equal(values) && target.view(-1).equal(values.view(-1)));
  EXPECT_TRUE(torch::cat({lazy(), lazy()}).equal(values.repeat({2, 1})));
  EXPECT_TRUE(lazy().to(torch::kCPU, torch::kDouble).equal(values.cpu().to(torch::kDouble)));
}

TEST_P(Deferred, SharesWritesWithItsViews) {
  const Tensor result = lazy(), row = result[1], column = result.select(1, 2);
  // Not a 16-bit number.
  row.add_(1.0 / 3);
  EXPECT_EQ(column[1].item<float>(), (values[1][2] + 1.0 / 3).item<float>());
  result.mul_(2);
  backward((result.sum() + column.sum()) / 8);
  EXPECT_EQ(values.grad()[0][0].item<float>(), 0.25);
  EXPECT_EQ(values.grad()[0][2].item<float>(), 0.5);
}

TEST_P(Deferred, ResultIsCopiedAtOnceIfTheProgramKeepsItsSource) {
  Tensor kept;
  const Tensor result = autocast([&] { return kept = full({2, 2}, 1).mm(full({2, 2}, 1)); });
  const Tensor of_view = autocast([&] { return kept.view(-1); });
  kept.zero_();
  EXPECT_EQ(result.sum().item<float>(), 8);
  EXPECT_EQ(of_view.sum().item<float>(), 8);
}

TEST_P(Deferred, MemoryThatIsTheProgramsOwnIsCopiedAtOnce) {
  const Tensor buffer = full({4}, 1).to(low());
  const Tensor result = upcast(torch::from_blob(buffer.data_ptr(), {4}, buffer.options()));
  buffer.zero_();
  EXPECT_EQ(result.sum().item<float>(), 4);
}

TEST_P(Deferred, ItsPiecesStayLazyAndHaveTheirGradients) {
  const auto pieces_of = [](const Tensor& whole) {
    return std::vector{whole.chunk(2, 1)[1], whole.split(3)[0], whole.split({1, 3})[1],
                       whole.unbind()[2], whole.expand({2, 4, 6})};
  };
  for (size_t i = 0; i < pieces_of(values).size(); ++i) {
    EXPECT_TRUE(is_deferred(pieces_of(lazy())[i])) << i;
    expect_like_fp64([&](auto& all) { return pieces_of(from_region(all[0]))[i].sin(); },
                     [&](auto& all) { return pieces_of(all[0])[i].sin(); }, {values}, tolerance());
  }
}

TEST_P(Deferred, EntersAnotherRegionAsItIs) {
  const Tensor result = lazy(), weight = exact_parameter({4, 1, 1});
  backward(autocast([&] { return torch::conv1d(result.unsqueeze(1), weight); }).sum() / 64);
  EXPECT_TRUE(is_deferred(result));
  EXPECT_TRUE(near(values.grad(), weight.detach().sum().expand({4, 6}) / 64, tolerance()));
}

TEST_P(Deferred, ThreadsMayMaterializeItTogether) {
  for (int round = 0; round < 20; ++round) {
    const Tensor result = lazy().detach();
    std::vector<Tensor> rows(4);
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) threads.emplace_back([&, i] { rows[i] = result[i] * 1; });
    for (std::thread& thread : threads) thread.join();
    EXPECT_TRUE(torch::stack(rows).equal(values));
  }
}

TEST_P(Deferred, CanBeReadInInferenceMode) {
  const Tensor result = lazy(), other = lazy(), targets = classes({4}, 6);
  const torch::InferenceMode inference;
  EXPECT_TRUE(result.t().reshape(-1).equal(values.t().reshape(-1)));
  EXPECT_TRUE(near(torch::cross_entropy_loss(other, targets),
                   torch::cross_entropy_loss(values, targets), 1e-6));
}

TEST_P(Deferred, IsComputedBeforeARegionWritesItsInput) {
  const Tensor weight = exact_parameter({6, 6}), input = values.detach().clone();
  const auto [normed, product] = autocast([&] {
    const Tensor hidden = input.mm(weight).relu();
    const auto both = std::pair(torch::layer_norm(hidden, {6}), hidden.mm(weight));
    EXPECT_TRUE(is_deferred(both.first) && is_deferred(both.second));
    hidden[0].detach().zero_();
    return both;
  });
  const Tensor hidden = input.mm(weight).relu();
  EXPECT_TRUE(near(normed, torch::layer_norm(hidden, {6}), tolerance()));
  EXPECT_TRUE(near(product, hidden.mm(weight), tolerance()));
}

TEST_P(Deferred, IsComputedBeforeItsRegionEnds) {
  const Tensor expected = torch::layer_norm(values, {6});
  const Tensor input = values * 1;
  const Tensor normed = autocast([&] { return torch::layer_norm(input, {6}); });
  input.data().zero_();
  EXPECT_TRUE(near(normed, expected, 1e-6));
}

TEST_P(Deferred, IsComputedAtOnceFromDataThatTheProgramMayRefill) {
  const Tensor wide = values.detach().clone(), narrow = wide.to(low());
  const Tensor scale = parameter({6}), weight = exact_parameter({6, 2});
  const auto borrowed = [](const Tensor& buffer) {
    return torch::from_blob(buffer.data_ptr(), buffer.sizes(), buffer.options());
  };
  const auto [normed, product] = autocast([&] {
    const auto both = std::pair(torch::layer_norm(wide, {6}, scale), borrowed(narrow).mm(weight));
    borrowed(wide).zero_();
    narrow.zero_();
    return both;
  });
  EXPECT_TRUE(near(normed, torch::layer_norm(values, {6}, scale), 1e-6));
  EXPECT_TRUE(near(product, values.mm(weight), tolerance()));
}

TEST_P(Deferred, HasItsDeprecatedType) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  EXPECT_EQ(&lazy().type(), &values.type());
#pragma GCC diagnostic pop
}

TEST_P(Deferred, ReachesAnOpThatWasDefinedAfterIt) {
  const Tensor result = lazy();
  torch::Library library(torch::Library::DEF, "mezzo_late", std::nullopt, __FILE__, __LINE__);
  library.def("copy", [](const Tensor& input) {
    return torch::from_blob(input.data_ptr(), input.sizes(), input.device()).clone();
  });
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("mezzo_late::copy", "");
  EXPECT_TRUE(op.typed<Tensor(const Tensor&)>().call(result).equal(values));
}

TEST_P(Deferred, AWriteThatCouldNotBeSeenIsReported) {
  const Tensor input = values * 1;
  const AutocastGuard region;
  const Tensor normed = torch::layer_norm(input, {6});
  std::thread([&] { input.detach().zero_(); }).join();
  EXPECT_THAT(thrown_by([&] { normed.sum().item(); }), HasSubstr("was changed in place"));
}

class DeferredOnStreams : public Deferred {};
MEZZO_TEST_ON(DeferredOnStreams, "cuda_fp16");

TEST_P(DeferredOnStreams, AStreamThatWaitedBeforeItWasMaterializedWaitsAgain) {
  const c10::Stream side = detail::compat::side_stream(values.device());
  const Tensor result = lazy(), square = full({8192, 8192}, 1);
  torch::cuda::synchronize();
  // The copy queues behind a long product.
  square.mm(square);
  result.sum();
  const c10::StreamGuard on_side(side);
  EXPECT_TRUE(result.equal(values));
}

TEST(FusionsVariables, ChooseEachFusionAndItsSize) {
  using detail::autocast::Fusion;
  EXPECT_FALSE(detail::autocast::choose_fusions("", "").apply(Fusion::general, 100));
  EXPECT_TRUE(detail::autocast::choose_fusions("auto", "").apply(Fusion::norm, 1 << 20));
  EXPECT_FALSE(detail::autocast::choose_fusions("none", "").apply(Fusion::embedding, 1 << 20));
  const detail::autocast::Fusions chosen =
      detail::autocast::choose_fusions("-head,always, -bias", "3");
  EXPECT_TRUE(chosen.apply(Fusion::norm, 1) && chosen.apply(Fusion::logits, 1));
  EXPECT_FALSE(chosen.apply(Fusion::head, 1) || chosen.apply(Fusion::bias, 1));
  EXPECT_EQ(chosen.max_logits_bytes, 3 << 20);
  EXPECT_THAT(thrown_by([] { detail::autocast::choose_fusions("always,nrom", ""); }),
              testing::AllOf(HasSubstr("'nrom'"), HasSubstr("-norm")));
  for (const char* bad : {"-1", "1.5", "1G", "99999999999"}) {
    EXPECT_THAT(thrown_by([&] { detail::autocast::choose_fusions("", bad); }),
                HasSubstr("whole number"));
  }
}

}  // namespace
}  // namespace mezzo::test
