// Traces recorded from DeepSpeed 0.19.6 at stages 1 to 3, and from torch.amp.GradScaler.
#include "reading.h"

namespace mezzo::config::test {
namespace {

/// The scale after each step: `.` is clean, and `X` overflows.
std::string scale_trace(const kernels::LossScalePolicy& policy, const std::string& steps) {
  kernels::ScaleWindow window;
  window.current = kernels::initial_loss_scale(policy);
  std::string trace;
  for (const char step : steps) {
    if (!trace.empty()) trace += ' ';
    if (kernels::record_step(window, policy, true, step == 'X')) return trace + "error";
    trace += std::to_string(static_cast<int64_t>(window.current.scale));
  }
  return trace;
}

kernels::LossScalePolicy fp16_policy(const std::string& keys, int stage = 0) {
  return load("{zero_optimization: {stage: " + std::to_string(stage) +
              "}, fp16: {enabled: true, loss_scale_window: 3, " + keys + "}}")
      .loss_scale;
}

TEST(ScalerTrace, EveryStageFollowsDeepSpeedsStagesOneToThree) {
  for (int stage = 0; stage <= 3; ++stage) {
    const auto trace = [&](const std::string& keys, const std::string& steps) {
      return scale_trace(fp16_policy(keys, stage), steps);
    };
    EXPECT_EQ(trace("initial_scale_power: 4, hysteresis: 1", ".........."),
              "16 16 16 32 32 32 64 64 64 128");
    EXPECT_EQ(trace("initial_scale_power: 8", "X.XX....XX"), "256 256 128 64 64 64 64 128 128 64");
    EXPECT_EQ(trace("initial_scale_power: 8, consecutive_hysteresis: true", "X.XX.X.XXX"),
              "256 256 256 128 128 128 128 128 64 32");
    EXPECT_EQ(trace("initial_scale_power: 4", "..X....X"), "16 16 16 16 16 16 32 32");
    EXPECT_EQ(trace("initial_scale_power: 3, min_loss_scale: 3", "XXXXX"), "8 4 3 error");
  }
}

TEST(ScalerTrace, AutocastFollowsGradScaler) {
  auto policy = load("{torch_autocast: {enabled: true, dtype: float16}}").loss_scale;
  EXPECT_EQ(policy.initial_scale, 65536);
  EXPECT_EQ(policy.growth_interval, 2000);
  policy.growth_interval = 3;
  policy.initial_scale = 16;
  EXPECT_EQ(scale_trace(policy, ".........."), "16 16 32 32 32 64 64 64 128 128");
  EXPECT_EQ(scale_trace(policy, "..X....X"), "16 16 8 8 8 16 16 8");
  policy.initial_scale = 256;
  EXPECT_EQ(scale_trace(policy, "X.XX....XX"), "128 128 64 32 32 32 64 64 32 16");
}

TEST(ScalerTrace, NoHysteresisStillLowersTheScale) {
  EXPECT_EQ(scale_trace(fp16_policy("initial_scale_power: 4, hysteresis: 0"), "XX"), "8 4");
}

TEST(ScalerTrace, AFixedScaleNeverMoves) {
  EXPECT_EQ(scale_trace(fp16_policy("loss_scale: 8"), "XXX....."), "8 8 8 8 8 8 8 8");
}

TEST(ScalerTrace, TheCeilingIsFarAboveCommonStarts) {
  EXPECT_EQ(fp16_policy("initial_scale_power: 32").max_scale, 0x1p64F);
  EXPECT_EQ(fp16_policy("initial_scale_power: 127").max_scale, 0x1p127F);
}

}  // namespace
}  // namespace mezzo::config::test
