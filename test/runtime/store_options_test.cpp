// SaveOptions: frozen weights, old checkpoints, and saves in the background.
#include <sys/resource.h>

#include "store_fixture.h"

namespace mezzo::test::store {
namespace {

using testing::ElementsAre;

constexpr SaveOptions kWithoutFrozen{/*frozen=*/false};
constexpr SaveOptions kLastTwo{true, /*keep_last=*/2};
constexpr SaveOptions kInBackground{true, 0, /*background=*/true};

class StoreOptions : public InScratchFolder {
 protected:
  std::vector<std::string> names() const {
    std::vector<std::string> found;
    for (const auto& entry : fs::directory_iterator(folder))
      found.push_back(entry.path().filename());
    std::sort(found.begin(), found.end());
    return found;
  }

  size_t bytes() const {
    size_t sum = 0;
    for (const auto& file : tree_of(folder)) sum += file.second.size();
    return sum;
  }

  static Engine<nn::LinearImpl> engine_of(int64_t width) {
    return initialize(nn::Linear(width, width),
                      Config::from_json(R"({"optimizer": {"type": "SGD", "params": {"lr": 1}}})"));
  }
};

TEST_F(StoreOptions, FrozenWeightsAreLeftOutAndMustBeTheSame) {
  const Job saved = adapted_job(/*base=*/1, /*adapter=*/2);
  saved.save(folder, "", {}, kWithoutFrozen);
  EXPECT_LT(bytes(), 10000U);
  Job other = adapted_job(4, 3);
  EXPECT_THAT(refusal_to_load(other), HasSubstr("with other values: base"));
  other.load(folder, "", {/*strict=*/false});

  // Neither the layout nor the precision is part of the base.
  restart("bf16");
  Job loaded = adapted_job(1, 3);
  const Tensor base = loaded.model->parameters()[1];
  base.set_data(base.t().contiguous().t());
  lower_weights(loaded.model);
  loaded.load(folder);
  EXPECT_TRUE(loaded.weight_bits() == saved.weight_bits());
  EXPECT_TRUE(loaded.optimizer_bits() == saved.optimizer_bits());
}

TEST_F(StoreOptions, AWeightThatWasFrozenAfterItLearnedIsKept) {
  const Job saved = adapted_job(1, 2);
  saved.model->parameters()[0].set_requires_grad(false);
  saved.save(folder, "", {}, kWithoutFrozen);
  Job loaded = adapted_job(1, 3);
  loaded.load(folder);
  EXPECT_TRUE(loaded.weight_bits() == saved.weight_bits());
}

TEST_F(StoreOptions, KeepLastRemovesOnlyItsOwnOldest) {
  const Job job = small_job(1);
  job.save(folder, "best");
  for (const char* tag : {"z", "y", "z", "x"}) job.save(folder, tag, {}, kLastTwo);
  EXPECT_THAT(names(), ElementsAre("best", "latest", "x", "z"));
  write_file(folder / "z" / "notes", "the user's");
  job.save(folder, "w", {}, {true, 1});
  EXPECT_THAT(names(), ElementsAre("best", "latest", "w", "z"));
  EXPECT_EQ(tree_of(folder / "z").size(), 1U);
  EXPECT_THAT(refusal_of([&] { job.save(folder, "", {}, {true, -1}); }),
              HasSubstr("keep_last is -1"));
}

TEST_F(StoreOptions, AKillWhileOldOnesAreRemovedLeavesWholeOnes) {
  Job job = small_job(1);
  const auto save = [&](const char* tag) { job.save(folder, tag, {}, {true, 1}); };
  const auto start_over = [&] {
    const FaultyDisk no_fsync;
    fs::remove_all(folder);
    save("old");
  };
  start_over();
  size_t calls = 0;
  {
    const FaultyDisk disk;
    save("new");
    calls = disk.calls.size();
  }
  for (size_t call = calls - 24; call < calls; ++call) {
    SCOPED_TRACE(call);
    start_over();
    ASSERT_TRUE(is_killed_at(call, [&] { save("new"); }));
    EXPECT_NO_THROW(job.load(folder));
    const FaultyDisk no_fsync;
    save("old");
    EXPECT_THAT(names(), ElementsAre("latest", "old"));
  }
}

TEST_F(StoreOptions, ABackgroundSaveHoldsTheValuesOfItsMoment) {
  Job job = small_job(1);
  for (int round = 0; round < 5; ++round) {
    const std::string bits = job.weight_bits() + job.optimizer_bits();
    const Tensor order = torch::arange(4);
    job.save(folder, "tag", {{"order", order}}, kInBackground);
    job.step();
    order.zero_();
    EXPECT_TRUE(has_checkpoint(folder));
    job.save(folder, "next", {}, kInBackground);
    EXPECT_TRUE(job.load(folder, "tag").client_state.get<Tensor>("order").equal(torch::arange(4)));
    EXPECT_TRUE(job.weight_bits() + job.optimizer_bits() == bits);
    job.step();
  }
}

TEST_F(StoreOptions, OnlyALargeSaveWithNoTagReturnsEarlyAndItsPathWaits) {
  const auto goes_on = [] { return test_context().background_save.is_uncollected(); };
  engine_of(4).save_checkpoint(folder);
  EXPECT_FALSE(goes_on());
  const auto engine = engine_of(2048);
  engine.save_checkpoint(folder, "named");
  EXPECT_FALSE(goes_on());
  fs::remove_all(folder);

  const auto path = engine.save_checkpoint(folder);
  EXPECT_TRUE(goes_on());
  EXPECT_TRUE(fs::exists(fs::path(path) / kManifest));
  const std::string text = path;
  EXPECT_EQ(path, text);
  EXPECT_EQ(path + "/x", std::string(path) + "/x");
  engine.wait_for_checkpoint();
  EXPECT_FALSE(goes_on());
}

// No less: LLVM's OpenMP makes a file of this size, named after the process id. If that file stays
// empty, a later process with the same id dies of SIGBUS.
constexpr rlim_t kTooFewBytes = 1024;

/// Runs `work` in a process that can write no file of more than `bytes`, and then exits.
template <class Work>
int exit_status_of(rlim_t bytes, Work work) {
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child == 0) {
    const rlimit limit{bytes, bytes};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
    work();
    std::exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_F(StoreOptions, AnExitWaitsAndAFailureIsNeverSilent) {
  Job job = small_job(1);
  const auto save = [&](const char* tag) { job.save(folder, tag, {}, kInBackground); };
  EXPECT_EQ(exit_status_of(RLIM_INFINITY, [&] { save("first"); }), 0);
  const auto before = tree_of(folder);
  EXPECT_EQ(exit_status_of(kTooFewBytes, [&] { save("second"); }), 1);
  const auto caught_by_load = [&] {
    save("second");
    if (refusal_of([&] { job.load(folder); }).find("too large") == std::string::npos) ::_exit(2);
    job.load(folder);
  };
  EXPECT_EQ(exit_status_of(kTooFewBytes, caught_by_load), 0);
  EXPECT_TRUE(tree_of(folder) == before);
  EXPECT_EQ(job.load(folder).tag, "first");
}

}  // namespace
}  // namespace mezzo::test::store
