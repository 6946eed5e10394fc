#include "mezzo/data.h"

#include <gmock/gmock.h>
#include <torch/torch.h>

#include <numeric>
#include <random>
#include <set>

#include "data_fixture.h"

namespace mezzo::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// It never ends, cannot be copied, and no seed of LibTorch's reaches it.
struct EndlessSampler : torch::data::samplers::Sampler<> {
  explicit EndlessSampler(size_t size) : pick(0, size - 1) {}
  void reset(std::optional<size_t> = {}) override {}
  std::optional<Indices> next(size_t batch_size) override {
    Indices batch(batch_size);
    for (size_t& index : batch) index = pick(*noise);
    drawn->push_back(batch);
    return batch;
  }
  void save(torch::serialize::OutputArchive&) const override {}
  void load(torch::serialize::InputArchive&) override {}

  std::uniform_int_distribution<size_t> pick;
  std::unique_ptr<std::random_device> noise = std::make_unique<std::random_device>();
  std::shared_ptr<Batches> drawn = std::make_shared<Batches>();
};

/// Each rank's batches, with a seed of its own.
template <class Sampler>
std::vector<Batches> shares(size_t ranks, size_t examples, DataLoaderOptions options) {
  RanksInTurn job(ranks);
  std::vector<Batches> all;
  for (size_t rank = 0; rank < ranks; ++rank) {
    torch::manual_seed(rank);
    auto loader = job.loader(rank, examples, Sampler(examples), options);
    all.push_back(pass_over(loader));
  }
  return all;
}

/// Each step's batches, joined in the order of the ranks.
Batches joined(const std::vector<Batches>& ranks) {
  Batches steps(ranks.front().size());
  for (const Batches& own : ranks) {
    EXPECT_EQ(own.size(), steps.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      EXPECT_EQ(own.at(i).size(), ranks.front()[i].size());
      steps[i].insert(steps[i].end(), own[i].begin(), own[i].end());
    }
  }
  return steps;
}

TEST(DataLoader, OnOneRankItIsLibTorchs) {
  for (const DataLoaderOptions options : {DataLoaderOptions(5), DataLoaderOptions(5).workers(2),
                                          DataLoaderOptions(5).drop_last(true)}) {
    torch::manual_seed(3);
    auto theirs = torch::data::make_data_loader(Numbers(23), options);
    const std::vector expected{pass_over(theirs), pass_over(theirs)};
    const torch::Tensor next_draw = torch::rand(4);

    torch::manual_seed(3);
    auto ours = mezzo::make_data_loader(Numbers(23), options);
    static_assert(std::is_same_v<decltype(ours), decltype(theirs)>);
    EXPECT_EQ((std::vector{pass_over(ours), pass_over(ours)}), expected);
    EXPECT_TRUE(torch::rand(4).equal(next_draw));
  }
}

TEST(DataLoader, TakesEachFormOfLibTorchsArguments) {
  auto single = mezzo::make_data_loader<SequentialSampler>(Numbers(2));
  EXPECT_EQ(pass_over(single), (Batches{{0}, {1}}));
  auto with_sampler = mezzo::make_data_loader(Numbers(9), SequentialSampler(3), 2);
  EXPECT_EQ(pass_over(with_sampler), (Batches{{0, 1}, {2}}));
}

TEST(DataLoader, RanksSplitTheBatchesOfOneProcess) {
  for (const size_t ranks : {2, 3, 4}) {
    for (const size_t workers : {0, 2}) {
      torch::manual_seed(0);
      auto alone = torch::data::make_data_loader(Numbers(60), 4 * ranks);
      const Batches expected = pass_over(alone);
      EXPECT_EQ(joined(shares<RandomSampler>(ranks, 60, DataLoaderOptions(4).workers(workers))),
                expected);
    }
  }
}

TEST(DataLoader, SharesAreEqualAndCoverAnyNumberOfExamples) {
  for (const size_t ranks : {2, 3, 7}) {
    for (size_t examples = 0; examples <= 45; ++examples) {
      SCOPED_TRACE(c10::str(examples, " examples on ", ranks, " ranks"));
      Indices seen;
      for (const Indices& step : joined(shares<RandomSampler>(ranks, examples, 3))) {
        seen.insert(seen.end(), step.begin(), step.end());
      }
      ASSERT_EQ(seen.size(), (examples + ranks - 1) / ranks * ranks);
      seen.resize(examples);
      std::sort(seen.begin(), seen.end());
      Indices all(examples);
      std::iota(all.begin(), all.end(), 0);
      EXPECT_EQ(seen, all);
    }
  }
}

TEST(DataLoader, AShortLastBatchWrapsAround) {
  EXPECT_THAT(
      shares<SequentialSampler>(3, 10, 3),
      ElementsAre(Batches{{0, 1, 2}, {9}}, Batches{{3, 4, 5}, {0}}, Batches{{6, 7, 8}, {1}}));
}

TEST(DataLoader, DropLastKeepsOnlyStepsThatAreFullOnEveryRank) {
  const auto options = DataLoaderOptions(2).drop_last(true);
  EXPECT_THAT(shares<SequentialSampler>(2, 7, options),
              ElementsAre(Batches{{0, 1}}, Batches{{2, 3}}));
  EXPECT_THAT([&] { shares<SequentialSampler>(2, 3, options); },
              ThrowsMessage<Error>(HasSubstr("3 examples do not make one batch of 2 for each")));
}

TEST(DataLoader, EachPassIsShuffledAnewAlsoAfterOneThatWasLeft) {
  RanksInTurn job(2);
  std::vector<Batches> first, second;
  for (const size_t rank : {0, 1}) {
    torch::manual_seed(rank);
    auto loader = job.loader(rank, 40, RandomSampler(40), 20);
    first.push_back({*loader->begin()});
    second.push_back(pass_over(loader));
  }
  const Indices before = joined(first).at(0), after = joined(second).at(0);
  EXPECT_NE(before, after);
  EXPECT_THAT(before, testing::UnorderedElementsAreArray(after));
}

/// What each of three ranks draws for each batch of two epochs, and then after them.
std::vector<std::vector<double>> draws_of_ranks(const std::function<void(int epoch)>& at_epoch,
                                                const std::function<void(int step)>& at_step) {
  const torch::NoGradGuard evaluation;
  RanksInTurn job(3);
  std::vector<std::vector<double>> draws(3);
  for (size_t rank = 0; rank < 3; ++rank) {
    torch::manual_seed(5);
    auto loader = job.loader(rank, 12, RandomSampler(12), 2);
    for (int epoch = 0, step = 0; epoch < 2; ++epoch) {
      at_epoch(epoch);
      for ([[maybe_unused]] const Indices& batch : *loader) {
        at_step(step++);
        draws[rank].push_back(torch::rand({}, torch::kDouble).item<double>());
      }
    }
    draws[rank].push_back(torch::rand({}, torch::kDouble).item<double>());
  }
  return draws;
}

TEST(DataLoader, RanksDrawTheirOwnNoiseInAPassAndAreInStepAfterIt) {
  const std::function<void(int)> nothing = [](int) {};
  const std::function<void(int)> seed = [](int number) { torch::manual_seed(number); };
  for (const auto& [at_epoch, at_step] :
       {std::pair(nothing, nothing), std::pair(seed, nothing), std::pair(nothing, seed)}) {
    const auto draws = draws_of_ranks(at_epoch, at_step);
    EXPECT_EQ(draws, draws_of_ranks(at_epoch, at_step));
    std::set<double> in_passes, after;
    for (const std::vector<double>& own : draws) {
      in_passes.insert(own.begin(), own.end() - 1);
      after.insert(own.back());
    }
    EXPECT_EQ(in_passes.size(), 12U);
    EXPECT_EQ(after.size(), 1U);
  }
}

TEST(DataLoader, RanksAreInStepOnceTheIteratorIsDropped) {
  for (const size_t workers : {0, 2}) {
    RanksInTurn job(3);
    std::set<double> inside, after;
    for (size_t rank = 0; rank < 3; ++rank) {
      torch::manual_seed(5);
      auto loader = job.loader(rank, 60, RandomSampler(60), DataLoaderOptions(2).workers(workers));
      for ([[maybe_unused]] const Indices& batch : batches_of(*loader)) {
        inside.insert(torch::rand({}, torch::kDouble).item<double>());
        break;
      }
      after.insert(torch::rand({}, torch::kDouble).item<double>());
    }
    EXPECT_EQ(inside.size(), 3U);
    EXPECT_EQ(after.size(), 1U);
  }
}

TEST(DataLoader, AnIteratorMayOutliveItsLoader) {
  RanksInTurn job(2);
  {
    const auto iterator = batches_of(*job.loader(0, 8, SequentialSampler(8), 2)).begin();
  }
  EXPECT_EQ(job.messages(), 1U);
}

TEST(DataLoader, BatchesOfTakesLibTorchsLoadersAndOtherRanges) {
  const auto loader = torch::data::make_data_loader(Numbers(4), SequentialSampler(4), 2);
  Batches seen;
  for (const Indices& batch : batches_of(*loader)) seen.push_back(batch);
  EXPECT_THAT(seen, ElementsAre(Indices{0, 1}, Indices{2, 3}));
  EXPECT_EQ(&batches_of(seen), &seen);
  EXPECT_EQ(batches_of(Batches(seen)), seen);
}

TEST(DataLoader, TheFirstRankKeepsItsStream) {
  torch::manual_seed(5);
  auto alone = torch::data::make_data_loader(Numbers(12), 6);
  std::vector<double> expected;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for ([[maybe_unused]] const Indices& batch : *alone)
      expected.push_back(torch::rand({}, torch::kDouble).item<double>());
  }
  expected.push_back(torch::rand({}, torch::kDouble).item<double>());
  EXPECT_EQ(draws_of_ranks([](int) {}, [](int) {}).front(), expected);
}

TEST(DataLoader, ALongPassNeedsFewMessages) {
  RanksInTurn job(2);
  auto loader = job.loader(0, 20000, SequentialSampler(20000), 1);
  const Batches batches = pass_over(loader);
  ASSERT_EQ(batches.size(), 10000);
  for (size_t i = 0; i < batches.size(); ++i) ASSERT_EQ(batches[i], Indices{2 * i});
  EXPECT_LE(job.messages(), 4);
}

TEST(DataLoader, AProgramsOwnSamplerIsSharedAndNotReadAhead) {
  RanksInTurn job(2);
  EndlessSampler deciding(1000);
  const std::shared_ptr<Batches> drawn = deciding.drawn;
  const Indices first = *job.loader(0, 1000, std::move(deciding), 8)->begin();
  const Indices second = *job.loader(1, 1000, EndlessSampler(1000), 8)->begin();
  EXPECT_THAT(*drawn, ElementsAre(first, second));
}

TEST(DataLoader, DatasetsOfDifferentSizesAreRefused) {
  RanksInTurn job(2);
  job.loader(0, 8, SequentialSampler(8), 2)->begin();
  EXPECT_THAT(
      [&] { job.loader(1, 7, SequentialSampler(7), 2)->begin(); },
      ThrowsMessage<Error>(HasSubstr("rank 1's dataset has 7 examples, but rank 0's has 8")));
}

}  // namespace
}  // namespace mezzo::test
