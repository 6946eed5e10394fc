// Each test sets up a case in which DeepSpeed 0.19 goes wrong. docs/deepspeed.md lists them.
#include "configured.h"

namespace mezzo::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class DeepSpeedDefect : public Configured {
 protected:
  /// One weight and one bias.
  Engine<nn::LinearImpl> engine_with(const std::string& keys, double weight = 0) {
    layer = on_device(nn::Linear(1, 1));
    layer->weight.data().fill_(weight);
    layer->bias.data().zero_();
    return initialize(layer, Config::from_json("{" + keys + "}"));
  }

  /// How far one step moves the weight, whose gradient is `gradient`.
  double fall(Engine<nn::LinearImpl>& engine, double gradient = 1) {
    const double before = layer->weight.item<double>();
    engine.backward(engine(full({1, 1}, 1)).sum() * gradient);
    engine.step();
    return before - layer->weight.item<double>();
  }

  static std::string at_stage(int stage) {
    return R"("optimizer": {"type": "SGD", "params": {"lr": 1}}, "zero_optimization": {"stage": )" +
           std::to_string(stage) + "},";
  }

  nn::Linear layer{nullptr};
};
MEZZO_TEST_UNDER_FP16(DeepSpeedDefect);

TEST_P(DeepSpeedDefect, D1StageZeroScalesTheLossThatItUnscales) {
  auto engine = engine_with(at_stage(0) + R"("fp16": {"enabled": true})");
  EXPECT_EQ(fall(engine, 0x1p-30), 0x1p-30) << "unscaled, this gradient is zero in fp16";
}

TEST_P(DeepSpeedDefect, D2TheStepThatGrowsTheScaleIsWhole) {
  auto engine =
      engine_with(at_stage(1) +
                  R"("fp16": {"enabled": true, "initial_scale_power": 4, "loss_scale_window": 3})");
  std::vector<double> scales;
  for (int step = 0; step < 7; ++step) {
    EXPECT_EQ(fall(engine), 1);
    scales.push_back(engine.loss_scale());
  }
  EXPECT_THAT(scales, ElementsAre(16, 16, 16, 32, 32, 32, 64));
}

TEST_P(DeepSpeedDefect, D3WeightsAreNotRoundedAtTheStart) {
  for (int stage = 0; stage <= 3; ++stage) {
    auto engine = engine_with(at_stage(stage) + R"("fp16": {"enabled": true})", 1.0001);
    fall(engine, 0);
    EXPECT_EQ(layer->weight.item<float>(), 1.0001F);
  }
}

TEST_P(DeepSpeedDefect, D4ACheckpointLoadsAtAnyStageAndPrecision) {
  auto saved = engine_with(at_stage(3) + R"("fp16": {"enabled": true, "loss_scale": 8})");
  fall(saved);
  saved.save_checkpoint(folder());
  auto loaded = engine_with(at_stage(0) + R"("bf16": {"enabled": true})");
  loaded.load_checkpoint(folder());
  EXPECT_EQ(layer->weight.item<float>(), -1);
  EXPECT_EQ(loaded.global_steps(), 1);
}

TEST_P(DeepSpeedDefect, D5AnUnusedParameterDoesNotGetItsLastGradientAgain) {
  auto engine = engine_with(at_stage(3) + R"("fp16": {"enabled": true, "loss_scale": 8})");
  fall(engine);
  for (int step = 0; step < 2; ++step) {
    engine.backward(layer->bias.sum());
    engine.step();
    EXPECT_EQ(layer->weight.item<float>(), -1);
  }
}

TEST_P(DeepSpeedDefect, D6NoBf16OverflowReachesTheWeights) {
  for (const std::string& keys : {at_stage(3), std::string(R"("optimizer": {"type": "Adam"},)")}) {
    auto engine = engine_with(keys + R"("bf16": {"enabled": true})");
    EXPECT_EQ(fall(engine, kInfinity), 0);
    EXPECT_EQ(engine.skipped_steps(), 1);
  }
}

TEST_P(DeepSpeedDefect, D7TorchAutocastClipsTrueGradientsAndHoldsTheSchedule) {
  auto engine = engine_with(at_stage(2) + R"("gradient_clipping": 1,
      "torch_autocast": {"enabled": true, "dtype": "float16"},
      "scheduler": {"type": "LRRangeTest", "params": {"lr_range_test_min_lr": 1,
                                                      "lr_range_test_step_size": 1}})");
  EXPECT_EQ(fall(engine, 0.125), 0.125);
  EXPECT_EQ(fall(engine, kInfinity), 0);
  EXPECT_EQ(engine.skipped_steps(), 1);
  EXPECT_EQ(engine.loss_scale(), 32768);
  EXPECT_EQ(fall(engine, 0.125), 0.25);
}

TEST_P(DeepSpeedDefect, D8AccumulationIsInFp32) {
  auto engine =
      engine_with(at_stage(2) + R"("bf16": {"enabled": true}, "gradient_accumulation_steps": 512)");
  for (int step = 0; step < 512; ++step) fall(engine);
  EXPECT_EQ(layer->weight.item<float>(), -1);
}

TEST_P(DeepSpeedDefect, D9ALossTermOfParametersAloneCountsOnce) {
  auto engine = engine_with(at_stage(1) + R"("gradient_accumulation_steps": 4,
      "fp16": {"enabled": true, "loss_scale": 8})");
  for (int step = 0; step < 4; ++step) {
    engine.backward(engine(full({1, 1}, 1)).sum() + layer->weight.sum());
    engine.step();
  }
  EXPECT_EQ(layer->weight.item<float>(), -2);
}

TEST_P(DeepSpeedDefect, D10AZeroOrInfiniteGradientDoesNotAbort) {
  auto engine = engine_with(at_stage(1) + R"("bf16": {"enabled": true}, "gradient_clipping": 10,
      "data_types": {"grad_accum_dtype": "fp32"})");
  EXPECT_EQ(fall(engine, 0), 0);
  EXPECT_EQ(fall(engine, kInfinity), 0);
  EXPECT_EQ(fall(engine), 1);
  EXPECT_EQ(engine.skipped_steps(), 1);
}

// The store's own tests kill a save while it replaces `latest`.
TEST_P(DeepSpeedDefect, D11ClientKeysAreApartAndAMissingLatestIsAnError) {
  auto engine = engine_with(at_stage(0));
  fall(engine);
  engine.save_checkpoint(folder(), "", {{"global_steps", 99}});
  const ClientState client = engine.load_checkpoint(folder()).client_state;
  EXPECT_EQ(engine.global_steps(), 1);
  EXPECT_EQ(client.size(), 1);
  EXPECT_EQ(client.get<int>("global_steps"), 99);
  std::filesystem::remove(folder() + "/latest");
  EXPECT_THAT(thrown_by([&] { engine.load_checkpoint(folder()); }), HasSubstr("latest"));
}

TEST_P(DeepSpeedDefect, D12HysteresisZeroLowersTheScaleAndOneCycleStartsAtItsHighMomentum) {
  auto engine = engine_with(R"("fp16": {"enabled": true, "hysteresis": 0},
      "optimizer": {"type": "Adam"},
      "scheduler": {"type": "OneCycle", "params": {"cycle_min_lr": 0.1, "cycle_max_lr": 1,
                                                   "cycle_max_mom": 0.95}})");
  fall(engine, kInfinity);
  EXPECT_EQ(engine.loss_scale(), 32768);
  const auto [beta1, beta2] =
      dynamic_cast<optim::AdamWOptions&>(engine.optimizer().param_groups()[0].options()).betas();
  EXPECT_DOUBLE_EQ(beta1, 0.95);
  EXPECT_DOUBLE_EQ(beta2, 0.99);
}

TEST_P(DeepSpeedDefect, D13AdamWModeOffMeansL2Decay) {
  auto engine = engine_with(R"("optimizer": {"type": "Adam", "params":
      {"lr": 0.1, "weight_decay": 0.5, "adam_w_mode": false}})",
                            /*weight=*/1);
  EXPECT_NEAR(fall(engine, 0), 0.1, 1e-6);
}

TEST_P(DeepSpeedDefect, AFixedScaleSkipsAndStopsARunThatCannotLearn) {
  auto engine = engine_with(at_stage(0) + R"("fp16": {"enabled": true, "loss_scale": 1000})");
  for (int step = 0; step < 5; ++step) EXPECT_EQ(fall(engine, 100), 0);
  EXPECT_EQ(engine.loss_scale(), 1000);
  EXPECT_NEAR(fall(engine), 1, 1e-6);
  EXPECT_THAT(thrown_by([&] {
                for (int step = 0; step < 25; ++step) fall(engine, 100);
              }),
              testing::AllOf(HasSubstr("'weight'"), HasSubstr("Lower fp16.loss_scale")));
}

}  // namespace
}  // namespace mezzo::test
