// The public helpers, and ranks with no config.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <map>
#include <sstream>

#include "mezzo/data.h"
#include "mezzo/over_ranks.h"
#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

class Ranks : public OnRanks {};

std::string text_in(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(once::input(file)).rdbuf();
  return text.str();
}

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

TEST_P(Ranks, GlobalFiguresKeepTheirTypeAndTheirOwnGradient) {
  const int ranks = world_size();
  const int all_numbers = ranks * (ranks + 1) / 2;
  constexpr int64_t kBeyondDouble = (int64_t{1} << 54) + 1;
  EXPECT_EQ(global_sum(rank() + 1), all_numbers);
  EXPECT_EQ(global_sum(kBeyondDouble), ranks * kBeyondDouble);
  EXPECT_EQ(global_mean(static_cast<float>(rank() + 1)), static_cast<float>(ranks + 1) / 2);
  static_assert(std::is_same_v<decltype(global_mean(1.0F)), float>);
  if (is_last_rank()) {
    EXPECT_EQ(global_count(size_t{8}), size_t{8} * ranks);
  }

  const Tensor counts = global_sum(torch::full({2}, rank() + 1, torch::dtype(torch::kInt)));
  EXPECT_TRUE(counts.equal(torch::full({2}, all_numbers, torch::dtype(torch::kInt))));
  const Tensor mine = torch::full({}, rank() + 1.0, device()).requires_grad_();
  const Tensor mean = global_mean(2 * mine);
  EXPECT_EQ(mean.item<float>(), static_cast<float>(ranks + 1));
  mean.backward();
  EXPECT_EQ(mine.grad().item<float>(), 2);
}

TEST_P(Ranks, SumOverRanksCountsWhatWasThereOnceAndKeepsTheMemory) {
  const int ranks = world_size();
  unsigned cells[2][2] = {{7, 0}, {0, 0}};
  std::map<std::string, std::vector<double>> by_name{{"old", {0.5}}};
  const Tensor matrix = torch::ones({2, 2}, device());
  const Tensor row = matrix[1];
  SumOverRanks all_cells(cells);
  SumOverRanks all_by_name(by_name);
  SumOverRanks all_matrix(matrix);
  for (int round = 1; round <= 2; ++round) {
    cells[0][0] += rank() + 1;
    by_name["old"][0] += 1;
    by_name[std::to_string(rank())].resize(2);
    by_name[std::to_string(rank())][1] += 2;
    matrix[1][0] += 1;
    all_cells.combine();
    all_by_name.combine();
    all_matrix.combine();

    EXPECT_EQ(cells[0][0], 7U + round * ranks * (ranks + 1) / 2);
    std::map<std::string, std::vector<double>> expected{{"old", {0.5 + round * ranks}}};
    for (int each = 0; each < ranks; ++each) expected[std::to_string(each)] = {0, 2.0 * round};
    EXPECT_EQ(by_name, expected);
    EXPECT_EQ(row[0].item<int>(), 1 + round * ranks);
    EXPECT_EQ(row[1].item<int>(), 1);
  }
}

TEST_P(Ranks, SumOverRanksKeepsApartElementsThatSharedATensor) {
  std::vector<Tensor> sums(world_size() + 1, torch::zeros({2}, device()));
  SumOverRanks all(sums);
  sums[rank()] = sums[rank()] + (rank() + 1);
  all.combine();
  for (int each = 0; each <= world_size(); ++each)
    EXPECT_EQ(sums[each][0].item<int>(), each < world_size() ? each + 1 : 0);
}

TEST_P(Ranks, ExtremesOverRanksAreTakenForEachElement) {
  const int last = world_size() - 1;
  std::array<int, 2> most{rank(), -rank()};
  Tensor least = torch::tensor({rank(), -rank()}, device());
  max_over_ranks(most);
  min_over_ranks(least);
  EXPECT_EQ(most, (std::array{last, 0}));
  EXPECT_TRUE(least.equal(torch::tensor({0, -last}, device())));
}

TEST_P(Ranks, ListsOverRanksAreInTheOrderOfTheGlobalBatches) {
  // The second batch is shorter, and the filter leaves the ranks lists of different lengths.
  const int64_t ranks = world_size();
  const std::vector<Tensor> batches =
      torch::arange(5 * ranks, device()).split_with_sizes({3 * ranks, 2 * ranks});
  using Picked = std::vector<std::pair<int, bool>>;
  const auto pick = [](const Tensor& batch, Picked& into) {
    for (const Tensor& example : batch.unbind()) {
      if (const int value = example.item<int>(); value % 4 < 2) into.emplace_back(value, value % 2);
    }
  };
  Picked picked{{-1, true}};
  Picked expected = picked;
  Tensor rows;
  std::vector<Tensor> by_batch;
  ListOverRanks all_picked(picked);
  ListOverRanks all_rows(rows);
  RowsOverRanks all_by_batch(by_batch);
  for (const Tensor& batch : batches) {
    all_picked.next_batch();
    all_rows.next_batch();
    const Tensor share = batch.chunk(ranks)[rank()];
    pick(share, picked);
    pick(batch, expected);
    rows = rows.defined() ? torch::cat({rows, share}) : share;
    by_batch.push_back(share);
  }
  all_picked.combine();
  all_rows.combine();
  all_by_batch.combine();
  EXPECT_EQ(picked, expected);
  EXPECT_TRUE(rows.equal(torch::cat(batches)));
  ASSERT_EQ(by_batch.size(), 2U);
  EXPECT_TRUE(by_batch[0].equal(batches[0]) && by_batch[1].equal(batches[1]));

  picked.clear();
  if (ranks > 1) {
    EXPECT_THROW(all_picked.combine(), Error);
  }
}

TEST_P(Ranks, AFileThatAllNameIsChangedOnceAndAllGetTheResult) {
  const std::filesystem::path run = folder() / "run";
  EXPECT_TRUE(once::create_directory(run));
  EXPECT_FALSE(once::create_directory(run));
  for (int step = 1; step <= 3; ++step) {
    mezzo::save(torch::full({2}, step), (run / "draft").string());
    once::rename(run / "draft", run / "saved");
    Tensor loaded;
    torch::load(loaded, (run / "saved").string());
    EXPECT_TRUE(loaded.equal(torch::full({2}, step)));
  }
  EXPECT_TRUE(once::copy_file(run / "saved", run / "best"));
  once::create_symlink("best", run / "latest");
  EXPECT_EQ(once::c::rename((run / "best").c_str(), (run / "old").c_str()), 0);
  EXPECT_EQ(once::remove_all(run), 4U);
  EXPECT_FALSE(once::remove(run));
}

TEST_P(Ranks, AllGetTheErrorOfAFileThatCannotBeChanged) {
  const std::filesystem::path missing = folder() / "no" / "file";
  std::error_code code;
  try {
    once::rename(missing, "other");
  } catch (const std::filesystem::filesystem_error& error) {
    EXPECT_EQ(error.path1(), missing);
    code = error.code();
  }
  EXPECT_EQ(code, std::errc::no_such_file_or_directory);
  EXPECT_FALSE(once::remove(missing, code));
  EXPECT_FALSE(code);
  EXPECT_FALSE(once::copy_file(missing, "other", code));
  EXPECT_EQ(code, std::errc::no_such_file_or_directory);
  errno = 0;
  EXPECT_EQ(once::c::unlink(missing.c_str()), -1);
  EXPECT_EQ(errno, ENOENT);
  errno = 0;
  EXPECT_EQ(once::c::fopen(missing.c_str(), "w"), nullptr);
  EXPECT_EQ(errno, ENOENT);
}

TEST_P(Ranks, OneWritesAStreamAndAllReadItWhole) {
  const std::filesystem::path log = folder() / "log";
  {
    std::ofstream stream(once::output(log));
    if (rank() == 0) usleep(20'000);
    stream << "a";
  }
  EXPECT_EQ(text_in(log), "a");
  std::ofstream(once::output(log), std::ios::app) << "b";

  FILE* file = once::c::fopen(log.c_str(), "a+");
  std::fputs("c", file);
  EXPECT_EQ(std::fseek(file, 0, SEEK_SET), 0);
  EXPECT_EQ(std::fgetc(file), 'a');
  EXPECT_EQ(fsync(fileno(file)), 0);
  std::fclose(file);
  {
    std::fstream stream(once::update(log));
    std::string before;
    stream >> before;
    EXPECT_EQ(before, "abc");
    stream.clear();
    stream << "d";
  }
  EXPECT_EQ(text_in(log), "abcd");

  const std::string lock = log.string() + ".lock";
  const int descriptor = once::c::open(lock.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  EXPECT_EQ(write(descriptor, "e", 1), 1);
  close(descriptor);
  EXPECT_EQ(text_in(lock), "e");
}

TEST_P(Ranks, EachHandlesTheFilesThatOnlyItNames) {
  const std::filesystem::path shared = folder();
  const std::filesystem::path own = shared / std::to_string(rank());
  if (is_last_rank()) {
    EXPECT_TRUE(once::create_directory(own));
  }
  barrier();
  // Their results differ, and yet the ranks meet again at the next file.
  EXPECT_EQ(once::create_directory(own), !is_last_rank());
  std::ofstream(once::output(own / "log")) << rank();
  std::ofstream(once::output(shared / "log"), std::ios::app) << "once";
  EXPECT_EQ(text_in(own / "log"), std::to_string(rank()));
  EXPECT_EQ(text_in(shared / "log"), "once");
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

TEST_P(Ranks, TheyDrawAlikeAfterLeavingAPassEarly) {
  start();
  const auto loader = mezzo::make_data_loader(
      torch::data::datasets::TensorDataset(torch::arange(36)), /*options=*/2);
  const auto draw_alike = [] { return static_cast<bool>(same_on_all_ranks(torch::randperm(50))); };
  const bool is_alone = world_size() == 1;
  for (const int last : {0, 2}) {
    int steps = 0;
    for ([[maybe_unused]] const auto& batch : batches_of(*loader)) {
      if (steps == last) break;
      job->train(steps, steps + 1);
      ++steps;
      EXPECT_EQ(draw_alike(), is_alone);
    }
    EXPECT_TRUE(draw_alike());
  }
  EXPECT_EQ((*batches_of(*loader).begin()).size(), 2U);
  EXPECT_TRUE(draw_alike());
  {
    auto iterator = batches_of(*loader).begin();
    iterator = batches_of(*loader).begin();
    EXPECT_EQ(iterator->size(), 2U);
    EXPECT_EQ(draw_alike(), is_alone);
  }
  EXPECT_TRUE(draw_alike());
}

TEST_P(Ranks, TheyDrawTheirOwnNoiseForBatchesThatOutliveThePass) {
  start();
  const auto loader = mezzo::make_data_loader(
      torch::data::datasets::TensorDataset(torch::arange(36)), /*options=*/2);
  for (int step = 0; step < 3; ++step) {
    EXPECT_EQ((*batches_of(*loader).begin()).size(), 2U);
    EXPECT_EQ(static_cast<bool>(same_on_all_ranks(torch::rand({9}))),
              step == 0 || world_size() == 1);
    job->train(step, step + 1);
  }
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
