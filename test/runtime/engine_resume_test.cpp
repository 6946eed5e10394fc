#include "configured.h"

namespace mezzo::test {
namespace {

class EngineResume : public Configured {
 protected:
  static Engine<nn::SequentialImpl> start_run(const std::string& optimizer, int seed) {
    torch::manual_seed(seed);
    const nn::Sequential network(nn::Linear(4, 6), nn::BatchNorm1d(6), nn::Dropout(0.3),
                                 nn::Linear(6, 1));
    Config source = config(R"("gradient_accumulation_steps": 3, "train_batch_size": 24,
        "gradient_clipping": 1, "optimizer": {"type": ")" +
                           optimizer + R"(", "params": {"lr": 0.01}},
        "scheduler": {"type": "WarmupCosineLR",
                      "params": {"warmup_num_steps": 3, "total_num_steps": 12}})");
    if (is_fp16()) source.set("fp16.loss_scale_window", 2);
    return initialize(network, source);
  }

  /// Returns all that a program can see of each step. Two updates overflow.
  static std::vector<double> run_steps(Engine<nn::SequentialImpl>& engine, int first, int last) {
    std::vector<double> seen;
    for (int step = first; step < last; ++step) {
      const Tensor input = torch::randn({8, 4});
      const Tensor loss = torch::mse_loss(engine(input), input.sum(1, true));
      engine.backward(loss * (step == 4 || step == 19 ? kInfinity : 1));
      engine.step();
      seen.insert(seen.end(), {loss.item<double>(), engine.loss_scale(), engine.learning_rate(),
                               static_cast<double>(engine.skipped_steps()),
                               static_cast<double>(engine.global_samples().value())});
    }
    return seen;
  }
};
MEZZO_TEST_ON(EngineResume, "cpu_fp32", "cpu_fp16", "cpu_bf16");

TEST_P(EngineResume, IsBitIdenticalAtABoundaryAndInsideAGroup) {
  for (const char* optimizer : {"Adam", "SGD", "Adagrad", "Lion", "Lamb"}) {
    for (const int stop : {12, 14}) {
      auto whole = start_run(optimizer, 1);
      run_steps(whole, 0, stop);
      whole.save_checkpoint(folder());
      const std::vector<double> expected = run_steps(whole, stop, 30);

      auto resumed = start_run(optimizer, 2);
      EXPECT_EQ(resumed.load_checkpoint(folder()).tag,
                stop == 12 ? "global_step4" : "global_step4_micro2");
      EXPECT_EQ(run_steps(resumed, stop, 30), expected) << optimizer << ' ' << stop;
      EXPECT_TRUE(masters_of(resumed.module()).equal(masters_of(whole.module())));
      EXPECT_TRUE(flat(resumed.module().buffers()).equal(flat(whole.module().buffers())));
      EXPECT_EQ(resumed.skipped_steps(), 2);
    }
  }
}

TEST_P(EngineResume, SaysSoIfItKeepsTheOldRateAndTakesANewOne) {
  auto saved = start_run("SGD", 1);
  run_steps(saved, 6, 18);
  saved.save_checkpoint(folder());
  auto unscheduled = initialize(saved.module(), config(R"("gradient_accumulation_steps": 3,
      "optimizer": {"type": "SGD", "params": {"lr": 0.5}})"));
  EXPECT_THAT(printed_by([&] { unscheduled.load_checkpoint(folder()); }),
              testing::HasSubstr("not the 0.5"));
  EXPECT_EQ(unscheduled.learning_rate(), 0.01);

  auto resumed = start_run("SGD", 2);
  resumed.load_checkpoint(folder());
  resumed.optimizer().param_groups()[0].options().set_lr(0.02);
  run_steps(saved, 21, 24);
  run_steps(resumed, 21, 24);
  EXPECT_DOUBLE_EQ(resumed.learning_rate(), 2 * saved.learning_rate());
}

TEST_P(EngineResume, GoesBackInTheSameProcessAndExportsForTorchLoad) {
  auto engine = start_run("Adam", 1);
  run_steps(engine, 0, 9);
  engine.save_checkpoint(folder(), "best");
  const std::vector<double> expected = run_steps(engine, 9, 23);
  engine.load_checkpoint(folder(), "best");
  EXPECT_EQ(run_steps(engine, 9, 23), expected);

  engine.export_weights(folder() + "/weights.pt");
  nn::Sequential plain(nn::Linear(4, 6), nn::BatchNorm1d(6), nn::Dropout(0.3), nn::Linear(6, 1));
  torch::load(plain, folder() + "/weights.pt");
  EXPECT_TRUE(masters_of(*plain).equal(masters_of(engine.module())));
}

}  // namespace
}  // namespace mezzo::test
