// Saves and resumes, at one rank count. test_jobs.py resumes at others.
#include <sys/resource.h>

#include <csignal>

#include "checkpoint/manifest.h"
#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

constexpr SaveOptions kInBackground{true, 0, /*background=*/true};

class Checkpoints : public OnRanks {
 protected:
  void SetUp() override {
    OnRanks::SetUp();
    make_optimizer = adam;
    accumulation_steps = 2;
  }

  void rebuild(const std::string& layout = GetParam()) {
    barrier();
    job.reset();
    job = make_job(make_net(device(), make_middle, /*seed=*/7), layout);
  }

  void expect_to_resume_in_each_layout(int stop) {
    start();
    reference->train(0, 8);
    job->train(0, stop);
    job->engine->save_checkpoint(folder(), "", {{"next", stop}});
    const Tensor saved = values_of(job->model);
    for (const std::string& layout : kStages + Words{"stage3_offload"}) {
      SCOPED_TRACE("resumed at " + layout);
      rebuild(layout);
      EXPECT_EQ(job->engine->load_checkpoint(folder()).client_state.get<int>("next"), stop);
      EXPECT_TRUE(near(values_of(job->model), saved, 0));
      job->train(stop, 8);
      EXPECT_EQ(job->engine->global_steps(), 4);
      EXPECT_TRUE(followed());
    }
  }
};

TEST_P(Checkpoints, ResumeAtEveryStage) { expect_to_resume_in_each_layout(4); }

TEST_P(Checkpoints, ResumeAtEveryStageInTheMiddleOfAnAccumulation) {
  expect_to_resume_in_each_layout(3);
}

TEST_P(Checkpoints, AResumedRunHasTheSameBitsWithEachRanksOwnRandomNumbers) {
  make_middle = [] { return nn::Sequential(nn::Linear(kWidth, kWidth), nn::Dropout(0.5)); };
  start();
  torch::manual_seed(100 + rank());
  job->train(0, 4);
  job->engine->save_checkpoint(folder());
  job->train(4, 8);
  const Tensor unbroken = values_of(job->model);

  rebuild();
  job->engine->load_checkpoint(folder());
  job->train(4, 8);
  EXPECT_TRUE(near(values_of(job->model), unbroken, 0));
}

TEST_P(Checkpoints, ALoadRewindsAnEngineThatHasGoneOn) {
  start();
  job->train(0, 2);
  job->engine->save_checkpoint(folder());
  job->train(50, 53);
  job->engine->load_checkpoint(folder());
  job->train(2, 6);
  reference->train(0, 6);
  EXPECT_TRUE(followed());
}

TEST_P(Checkpoints, ARefusedLoadFailsOnAllRanksAndChangesNothing) {
  start();
  train_both(0, 3);
  const std::string empty = folder();
  EXPECT_THAT(thrown_by([&] { job->engine->load_checkpoint(empty); }), HasSubstr(empty));
  train_both(3, 6);
  EXPECT_TRUE(followed());
}

TEST_P(Checkpoints, AFailedSaveFailsOnAllRanks) {
  start();
  train_both(0, 2);
  const std::string file = folder() / "file";
  if (rank() == 0) torch::save(initial, file);
  barrier();
  EXPECT_THAT(thrown_by([&] { job->engine->save_checkpoint(file + "/run"); }), HasSubstr(file));
  train_both(2, 4);
  EXPECT_TRUE(followed());
}

TEST_P(Checkpoints, AWriteSinceTheLastUpdateIsSaved) {
  start();
  lower_weights(job->model);
  job->train(0, 2);
  job->model->input->weight.data().fill_(0.5);
  job->engine->save_checkpoint(folder());
  rebuild();
  job->engine->load_checkpoint(folder());
  EXPECT_TRUE(
      near(values_of(job->model->input->weight), torch::full({kFeatures * kWidth}, 0.5), 0));
}

TEST_P(Checkpoints, AnExportHoldsWholeFp32Weights) {
  start();
  job->train(0, 2);
  const std::string file = folder() / "model.pt";
  job->engine->export_weights(file);
  barrier();
  Net loaded = make_model();
  torch::load(loaded, file);
  EXPECT_TRUE(near(values_of(loaded), values_of(job->model), 0));
}

MEZZO_TEST_EACH_LAYOUT(Checkpoints, "engine");

class CheckpointParts : public Checkpoints {};

TEST_P(CheckpointParts, EachRankWritesItsOwnPartWhileTrainingGoesOn) {
  make_middle = [] { return deep_layers(4, 64); };
  start();
  job->train(0, 3);
  const auto path = job->engine->save_checkpoint(folder(), "", {}, kInBackground);
  job->train(3, 6);
  const Tensor unbroken = values_of(job->model);
  job->engine->wait_for_checkpoint();
  const auto manifest = detail::checkpoint::read_manifest(path);
  EXPECT_EQ(manifest.files.size(), 2 * world_size());
  EXPECT_EQ(manifest.shards.empty(), !is_sharded() || world_size() == 1);
  // The weights, two moments and the pending gradient.
  const uint64_t share = 4 * sizeof(float) * parameter_count(job->model) / world_size();
  for (const auto& file : manifest.files) EXPECT_LT(file.second.bytes, share + 40000);

  rebuild();
  job->engine->load_checkpoint(folder());
  job->train(3, 6);
  EXPECT_TRUE(near(values_of(job->model), unbroken, 0));
}

TEST_P(CheckpointParts, ALargeSaveIsWholeOnEveryRanksReturn) {
  start();
  const std::filesystem::path run = folder() / "run", fallback = folder() / ".run.mezzo-previous";
  const ClientState large{{"ballast", torch::zeros({1 << 22})}};
  job->engine->save_checkpoint(run, "first");
  job->train(0, 2);
  const Tensor saved = values_of(job->model);
  const std::filesystem::path path = job->engine->save_checkpoint(run, "", large);
  EXPECT_TRUE(test_context().background_save.is_uncollected());
  for (const auto& [name, digest] : detail::checkpoint::read_manifest(path).files)
    EXPECT_EQ(std::filesystem::file_size(path / name), digest.bytes);
  if (rank() == 0) {
    EXPECT_TRUE(std::filesystem::exists(fallback / "first"));
  }
  rebuild();
  job->engine->load_checkpoint(run);
  EXPECT_TRUE(near(values_of(job->model), saved, 0));
  EXPECT_FALSE(std::filesystem::exists(fallback));
}

TEST_P(CheckpointParts, ShardsKeepTheirPlacesInAnyMemoryOrder) {
  make_model = [] {
    Net model = make_net(device());
    model->input->weight.set_data(model->input->weight.t().contiguous().t());
    return model;
  };
  start();
  job->train(0, 2);
  job->engine->save_checkpoint(folder());
  const Tensor saved = values_of(job->model);
  rebuild("stage0");
  job->engine->load_checkpoint(folder());
  EXPECT_TRUE(near(values_of(job->model), saved, 0));
}

TEST_P(CheckpointParts, OneRanksFailedWriteIsAnErrorOnAllAndKeepsTheLastCheckpoint) {
  start();
  job->train(0, 2);
  job->engine->save_checkpoint(folder(), "good");
  for (const bool is_first : {false, true}) {
    for (const SaveOptions& options : {SaveOptions(), kInBackground}) {
      rlimit before{};
      getrlimit(RLIMIT_FSIZE, &before);
      const rlimit tiny{64, before.rlim_max};
      const auto handler = std::signal(SIGXFSZ, SIG_IGN);
      if (is_first ? rank() == 0 : is_last_rank()) setrlimit(RLIMIT_FSIZE, &tiny);
      const std::string error = thrown_by([&] {
        job->engine->save_checkpoint(folder(), "bad", {}, options);
        job->engine->wait_for_checkpoint();
      });
      setrlimit(RLIMIT_FSIZE, &before);
      std::signal(SIGXFSZ, handler);
      std::clearerr(stderr);
      EXPECT_THAT(error, HasSubstr("File too large"));
      EXPECT_EQ(job->engine->load_checkpoint(folder()).tag, "good");
      EXPECT_FALSE(std::filesystem::exists(folder() / ".mezzo-saving"));
    }
  }
}

TEST_P(CheckpointParts, TheFirstRankWritesAloneInAFolderThatOnlyItHas) {
  start();
  job->train(0, 2);
  const Tensor saved = values_of(job->model);
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::create_directory(folder() / std::to_string(rank()));
  std::filesystem::current_path(folder() / std::to_string(rank()));
  job->engine->save_checkpoint("run", "", {}, kInBackground);
  std::filesystem::current_path(before);
  rebuild();
  job->engine->load_checkpoint(folder() / "0" / "run");
  EXPECT_TRUE(near(values_of(job->model), saved, 0));
}

TEST_P(CheckpointParts, AdaptersComeBackOnTheirBaseAtAnyStage) {
  const auto frozen_net = [this](int seed) {
    Net model = make_net(device(), make_middle, seed);
    model->input->weight.set_requires_grad(false);
    return model;
  };
  start([&] { return frozen_net(1); });
  const std::string base = folder() / "base.safetensors", tuned = folder() / "tuned.safetensors";
  export_weights(job->model, base);
  job->train(0, 2);
  job->engine->save_checkpoint(folder(), "", {}, {/*frozen=*/false});
  export_weights(job->model, tuned, {torch::kFloat, /*frozen=*/false});
  const Tensor saved = values_of(job->model);
  for (const std::string& layout : kStages) {
    barrier();
    job.reset();
    job = make_job(frozen_net(7), layout);
    EXPECT_THAT(thrown_by([&] { job->engine->load_checkpoint(folder()); }),
                HasSubstr("with other values: input.weight"));
    load_safetensors(job->model, base);
    EXPECT_TRUE(near(values_of(job->model), initial, 0));
    load_safetensors(job->model, tuned);
    EXPECT_TRUE(near(values_of(job->model), saved, 0));
    load_safetensors(job->model, base);
    job->engine->load_checkpoint(folder());
    EXPECT_TRUE(near(values_of(job->model), saved, 0));
  }
}

MEZZO_TEST_VARIANTS(CheckpointParts, variants({"fp32"}, {"stage0", "stage3"}, {"engine"}),
                    all_variants({"engine"}));

class SavedFiles : public OnRanks {
 protected:
  void SetUp() override {
    OnRanks::SetUp();
    make_middle = [] { return nn::Sequential(nn::Linear(kWidth, kWidth), nn::Dropout(0.5)); };
    accumulation_steps = 3;
    keys = R"("scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 5}},)";
  }

  /// Trains over a shared loader, with noise. Returns each step's first noise.
  std::vector<double> train_over_loader(int steps) {
    const auto loader = mezzo::make_data_loader(
        torch::data::datasets::TensorDataset(torch::arange(5 * world_size())), /*options=*/1);
    std::vector<double> noises;
    while (steps > 0) {
      for (const auto& batch : *loader) {
        Batch rows = job->batch(batch.front().data.item<int>());
        const Tensor noise = torch::randn_like(rows.x);
        rows.x = rows.x + noise;
        noises.push_back(noise.flatten()[0].item<double>());
        job->backward(job->loss_on(rows));
        job->step_and_clear();
        if (--steps == 0) break;
      }
    }
    return noises;
  }

  void save() {
    mezzo::save(job->model, folder() / "model.pt");
    mezzo::save(*job->optimizer, folder() / "optimizer.pt");
  }

  void resume() {
    start();
    mezzo::load(job->model, folder() / "model.pt");
    mezzo::load(*job->optimizer, folder() / "optimizer.pt");
  }
};

TEST_P(SavedFiles, AConvertedProgramResumesInsideAnEpochAndAnAccumulation) {
  start();
  const std::vector<double> noises = train_over_loader(15);
  const Tensor unbroken = values_of(job->model);
  for (const double noise : noises) EXPECT_EQ(average(noise) == noise, world_size() == 1);

  start();
  train_over_loader(8);
  save();
  resume();
  EXPECT_EQ(train_over_loader(7), std::vector(noises.begin() + 8, noises.end()));
  // Stage 1's file has its sum reduced, which changes the rounding.
  EXPECT_TRUE(
      near(values_of(job->model) - initial, unbroken - initial, is("stage1") ? limit() : 0));
}

TEST_P(SavedFiles, OneRankMaySaveAloneInsideAnAccumulation) {
  make_middle = normed_layer;
  start();
  folder();
  job->train(0, 5);
  if (is_last_rank()) save();
  job->train(5, 9);
  const Tensor unbroken = values_of(job->model);
  EXPECT_TRUE(same_on_all_ranks(unbroken));

  resume();
  barrier();
  if (rank() == 0) save();
  resume();
  job->train(5, 9);
  EXPECT_EQ(test_context().session()->progress(*job->optimizer, /*wait=*/true).global_steps, 3);
  EXPECT_TRUE(
      near(values_of(job->model) - initial, unbroken - initial, is("stage1") ? limit() : 0));
}

MEZZO_TEST_VARIANTS(SavedFiles, variants({"fp32"}, {"stage0", "stage1", "stage3"}, {"converted"}),
                    all_variants({"converted"}));

}  // namespace
}  // namespace mezzo::test::zero
