// The public helpers, and ranks with no config.
#include <unistd.h>

#include "mezzo/data.h"
#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

class Ranks : public OnRanks {};

TEST_P(Ranks, AverageIsTheMeanOverAllAndHasNoHistory) {
  const double mean_rank = (world_size() - 1) / 2.0;
  EXPECT_DOUBLE_EQ(average(static_cast<double>(rank())), mean_rank);

  const Tensor ramp = torch::arange(1.0, 7.0, device()).view({2, 3});
  const Tensor mine = (ramp + rank()).requires_grad_();
  const Tensor mean = average(mine.t());
  EXPECT_TRUE(near(mean, (ramp + mean_rank).t(), 1e-6));
  EXPECT_FALSE(mean.requires_grad());
  EXPECT_TRUE(near(mine, ramp + rank(), 0));
}

TEST_P(Ranks, ABarrierWaitsForAll) {
  const std::filesystem::path shared = folder();
  if (is_last_rank()) usleep(50'000);
  std::filesystem::create_directory(shared / std::to_string(rank()));
  barrier();
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(shared), {}), world_size());
}

TEST_P(Ranks, ALoaderDealsOutEveryExampleOnceWhateverTheSeeds) {
  constexpr int64_t kExamples = 36;
  torch::manual_seed(rank());
  const auto loader = mezzo::make_data_loader(
      torch::data::datasets::TensorDataset(torch::arange(kExamples)), /*options=*/3);
  const Tensor seen = torch::zeros({kExamples});
  for (const auto& batch : *loader) {
    for (const auto& example : batch) seen[example.data.item<int64_t>()] += world_size();
  }
  EXPECT_TRUE(near(average(seen), torch::ones({kExamples}), 1e-6));
}

TEST_P(Ranks, WithNoConfigTheyTrainTogetherOnFp32Weights) {
  start([] { return make_net(device(), normed_layer, /*seed=*/1 + rank()); });
  on_both([](Job& each) {
    each.train(0, 2);
    each.backward(each.loss(2));
  });
  const double expected = reference->clip(0.5);
  EXPECT_NEAR(job->clip(0.5), expected, limit() * expected);
  on_both([](Job& each) { each.step(); });
  EXPECT_TRUE(followed());
  EXPECT_EQ(job->model->input->weight.scalar_type(), torch::kFloat);
}

MEZZO_TEST_VARIANTS(Ranks, variants({"fp32", "fp16"}, {"stage0"}, {"unconfigured"}),
                    variants({"bf16"}, {"stage0"}, {"unconfigured"}));

}  // namespace
}  // namespace mezzo::test::zero
