// The engine's checkpoints, at one rank count. test_jobs.py resumes them at others.
#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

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

}  // namespace
}  // namespace mezzo::test::zero
