#include "mezzo/kernels/loss_scale.h"

#include <string>
#include <vector>

#include "support/kernel_test.h"

namespace mezzo::kernels::test {
namespace {

using Scales = std::vector<float>;

/// Stands in a trace for a step that overflowed at the lowest scale.
constexpr float kAtFloor = -1;

LossScalePolicy policy_with(float initial_scale, int32_t hysteresis) {
  LossScalePolicy policy;
  policy.initial_scale = initial_scale;
  policy.hysteresis = hysteresis;
  policy.growth_interval = 3;
  return policy;
}

class LossScaleTest : public KernelTest {
 protected:
  /// The scale after each step. '.' is a clean step and 'X' an overflow, each in a new window.
  /// ',' and 'x' are the same, in the window that is already open.
  Scales trace(const LossScalePolicy& policy, const std::string& steps) {
    ScaleWindow* window = place(ScaleWindow{initial_loss_scale(policy), {}, 0});
    GradientSummary* summary = place(GradientSummary{});
    Scales scales;
    for (const char step : steps) {
      summary->culprit = step == 'X' || step == 'x' ? 0 : -1;
      backend()->advance_scale(window, policy, step == '.' || step == 'X', summary);
      scales.push_back(summary->at_floor != 0 ? kAtFloor : window->current.scale);
    }
    return scales;
  }
};

// Recorded from DeepSpeed at ZeRO stages 1 to 3.
TEST_P(LossScaleTest, FollowsDeepSpeed) {
  EXPECT_EQ(trace(policy_with(16, 1), ".........."),
            (Scales{16, 16, 16, 32, 32, 32, 64, 64, 64, 128}));
  EXPECT_EQ(trace(policy_with(256, 2), "X.XX....XX"),
            (Scales{256, 256, 128, 64, 64, 64, 64, 128, 128, 64}));
  EXPECT_EQ(trace(policy_with(16, 2), "..X....X"), (Scales{16, 16, 16, 16, 16, 16, 32, 32}));
  LossScalePolicy policy = policy_with(8, 2);
  policy.min_scale = 3;
  EXPECT_EQ(trace(policy, "XXXX"), (Scales{8, 4, 3, kAtFloor}));
}

TEST_P(LossScaleTest, SpendsItsCreditBeforeItReportsTheFloor) {
  EXPECT_EQ(trace(policy_with(1, 2), "XX."), (Scales{1, kAtFloor, 1}));
}

TEST_P(LossScaleTest, StopsAtTheCeiling) {
  LossScalePolicy policy = policy_with(16, 1);
  policy.max_scale = 48;
  EXPECT_EQ(trace(policy, ".........."), (Scales{16, 16, 16, 32, 32, 32, 48, 48, 48, 48}));
}

TEST_P(LossScaleTest, TakesAHigherStartAsItsCeiling) {
  LossScalePolicy policy = policy_with(64, 1);
  policy.max_scale = 8;
  EXPECT_EQ(trace(policy, "....X......."),
            (Scales{64, 64, 64, 64, 32, 32, 32, 32, 64, 64, 64, 64}));
}

TEST_P(LossScaleTest, MovesOnceAWindow) {
  const LossScalePolicy policy = policy_with(16, 1);
  EXPECT_EQ(trace(policy, "Xxx,X"), (Scales{8, 8, 8, 8, 4}));
  EXPECT_EQ(trace(policy, ".,.,.,.,"), (Scales{16, 16, 16, 16, 16, 16, 32, 32}));
  // A later overflow in the window takes back its growth.
  EXPECT_EQ(trace(policy, "....x"), (Scales{16, 16, 16, 32, 8}));
  // The floor is judged by the scale that the window's gradients had.
  EXPECT_EQ(trace(policy_with(2, 1), "XxX"), (Scales{1, 1, kAtFloor}));
}

INSTANTIATE_TEST_SUITE_P(, LossScaleTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
