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

class LargeSaves : public StoreOptions {
 protected:
  static constexpr int64_t kWidth = 2048;

  void SetUp() override {
    StoreOptions::SetUp();
    engine.emplace(engine_of(kWidth));
  }

  /// Takes a step, and marks the weights with `number`.
  fs::path save(int number) {
    engine->backward(engine->forward(torch::zeros({1, kWidth})).sum());
    engine->step();
    engine->module().bias.data().fill_(number);
    return engine->save_checkpoint(folder);
  }
  int load(const fs::path& from) {
    engine->load_checkpoint(from);
    return engine->module().bias[0].item<int>();
  }
  static bool goes_on() { return test_context().background_save.is_uncollected(); }

  std::optional<Engine<nn::LinearImpl>> engine;
  const fs::path fallback = scratch.path / ".run.mezzo-previous";
};

TEST_F(LargeSaves, AreWholeOnReturnAndSyncedInTheBackground) {
  const fs::path first = save(1);
  EXPECT_FALSE(goes_on()) << "there is nothing to fall back on";
  save(2);
  EXPECT_TRUE(goes_on());
  fs::remove_all(first);
  EXPECT_THAT(names(), ElementsAre("global_step2", "latest"));
  fs::copy(folder, scratch.path / "copy", fs::copy_options::recursive);
  EXPECT_TRUE(fs::exists(fallback));
  EXPECT_EQ(load(scratch.path / "copy"), 2);
  EXPECT_FALSE(fs::exists(fallback));

  engine->save_checkpoint(folder, "named");
  EXPECT_FALSE(goes_on());
  save(3);
  EXPECT_TRUE(goes_on());
  engine.reset();
  EXPECT_FALSE(fs::exists(fallback));
}

TEST_F(LargeSaves, OutlastAKillOrAPowerCutAfterTheOlderOneIsRemoved) {
  const fs::path first = save(1), second = save(2), aside = scratch.path / "aside";
  fs::remove_all(first);
  // A process that is killed leaves its fallback.
  fs::rename(fallback, aside);
  engine->wait_for_checkpoint();
  fs::rename(aside, fallback);
  EXPECT_EQ(load(folder), 2);

  for (const auto& file : fs::directory_iterator(second)) {
    if (file.path().extension() == ".safetensors") fs::resize_file(file, 0);
  }
  EXPECT_EQ(load(folder), 1);
  EXPECT_THAT(refusal_of([&] { engine->load_checkpoint(folder, "global_step2"); }),
              HasSubstr("global_step2"));
  EXPECT_EQ(save(3), second);
  EXPECT_FALSE(goes_on()) << "the damaged checkpoint must not become the fallback";
  EXPECT_FALSE(fs::exists(fallback));
  EXPECT_EQ(load(folder), 3);
}

// No less: LLVM's OpenMP makes a file of this size, named after the process id. If that file stays
// empty, a later process with the same id dies of SIGBUS.
constexpr rlim_t kTooFewBytes = 1024;

/// Runs `work` in a process that can write no file of more than `bytes`, and then exits.
template <class Work>
int exit_status_of(rlim_t bytes, Work work) {
  std::fflush(nullptr);
  const pid_t child = fork_with_one_thread();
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
