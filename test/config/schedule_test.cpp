// The golden values were recorded from DeepSpeed 0.19.6, with an optimizer whose rate is 1.
#include "config/schedule.h"

#include "reading.h"

namespace mezzo::config::test {
namespace {

Schedule schedule_of(const std::string& type, const std::string& params,
                     const std::vector<double>& base_rates = {1}) {
  return {*load(typed("scheduler", type, params)).scheduler, base_rates};
}

void expect_rates(const Schedule& schedule, const std::vector<double>& rates, size_t group = 0) {
  for (size_t n = 0; n < rates.size(); ++n) {
    EXPECT_NEAR(schedule.at(static_cast<int64_t>(n), group).rate, rates[n], 1e-6) << "update " << n;
  }
}

TEST(Schedule, WarmupIsLogarithmicByDefault) {
  expect_rates(schedule_of("WarmupLR", "warmup_min_lr: 0.1, warmup_max_lr: 1, warmup_num_steps: 4"),
               {0.1, 0.1, 0.55, 0.813233, 1, 1, 1});
}

TEST(Schedule, LinearWarmupRisesToEachGroupsOwnRate) {
  const Schedule schedule =
      schedule_of("WarmupLR", "warmup_type: linear, warmup_num_steps: 4", {1, 4});
  expect_rates(schedule, {0, 0, 0.25, 0.5, 0.75, 1, 1});
  expect_rates(schedule, {0, 0, 1, 2, 3, 4, 4}, 1);
  EXPECT_FALSE(schedule.at(3, 0).beta1);
}

TEST(Schedule, NoWarmupStepsCountAsTwo) {
  expect_rates(schedule_of("WarmupLR", "warmup_type: linear, warmup_num_steps: 0"), {0, 0, 0.5, 1});
}

TEST(Schedule, WarmupDecay) {
  expect_rates(schedule_of("WarmupDecayLR",
                           "warmup_type: linear, warmup_min_lr: 0.1, warmup_max_lr: 1, "
                           "warmup_num_steps: 4, total_num_steps: 8"),
               {0.1, 0.1, 0.325, 0.55, 0.775, 1, 0.775, 0.55, 0.325, 0.1, 0.1});
}

TEST(Schedule, WarmupDecayPeaksAtItsOwnDefaultUnlessAuto) {
  const std::string steps = "warmup_num_steps: 4, total_num_steps: 8";
  EXPECT_EQ(schedule_of("WarmupDecayLR", steps).at(5, 0).rate, 0.001);
  EXPECT_EQ(schedule_of("WarmupDecayLR", steps + ", warmup_max_lr: auto", {0.5}).at(5, 0).rate,
            0.5);
}

TEST(Schedule, WarmupCosine) {
  expect_rates(schedule_of("WarmupCosineLR",
                           "warmup_type: linear, warmup_min_ratio: 0.1, cos_min_ratio: 0.01, "
                           "warmup_num_steps: 4, total_num_steps: 8"),
               {0, 0.1, 0.325, 0.55, 0.775, 0.855018, 0.505, 0.154982, 0.01, 0.01, 0.01});
}

TEST(Schedule, OneCycle) {
  const Schedule schedule =
      schedule_of("OneCycle",
                  "cycle_min_lr: 0.1, cycle_max_lr: 1, cycle_first_step_size: 2, "
                  "cycle_second_step_size: 4, decay_step_size: 2, decay_lr_rate: 1");
  expect_rates(schedule, {0.1, 0.55, 1, 0.775, 0.55, 0.325, 0.1, 0.0666667, 0.05, 0.04});
  // DeepSpeed starts at 0.8, against its own formula.
  int64_t n = 0;
  for (const double beta1 : {0.9, 0.85, 0.8, 0.825, 0.85, 0.875, 0.9, 0.9}) {
    EXPECT_NEAR(*schedule.at(n, 0).beta1, beta1, 1e-12) << n;
    EXPECT_EQ(schedule.at(n++, 0).beta2, 0.99);
  }
}

TEST(Schedule, OneCycleWithStairs) {
  expect_rates(schedule_of("OneCycle",
                           "cycle_min_lr: 0.1, cycle_max_lr: 1, cycle_first_step_size: 4, "
                           "cycle_first_stair_count: 2"),
               {0.1, 0.1, 0.55, 0.55, 1, 0.55, 0.55, 0.1, 0.1, 0.1});
}

TEST(Schedule, OneCycleMomentumDecaysOrIsLeftAlone) {
  const std::string cycle = "cycle_min_lr: 0.1, cycle_max_lr: 1, cycle_first_step_size: 2, ";
  EXPECT_FALSE(schedule_of("OneCycle", cycle + "cycle_momentum: false").at(1, 0).beta1);
  const Schedule decaying = schedule_of(
      "OneCycle", cycle + "cycle_second_step_size: 0, decay_step_size: 2, decay_mom_rate: 0.1");
  expect_rates(decaying, {0.1, 0.55, 0.1, 0.1});
  EXPECT_NEAR(*decaying.at(3, 0).beta1, 0.9 * 1.05, 1e-12);
}

TEST(Schedule, RangeTest) {
  const std::string params = "lr_range_test_min_lr: 0.1, lr_range_test_step_size: 2";
  expect_rates(schedule_of("LRRangeTest", params), {0.1, 0.15, 0.2, 0.25, 0.3, 0.35});
  expect_rates(schedule_of("LRRangeTest", params + ", lr_range_test_staircase: true"),
               {0.1, 0.1, 0.2, 0.2, 0.3, 0.3});
}

TEST(Schedule, LastBatchIterationIsWhereItStarts) {
  expect_rates(
      schedule_of("WarmupLR", "warmup_type: linear, warmup_num_steps: 4, last_batch_iteration: 2"),
      {0.5, 0.75, 1});
}

TEST(Schedule, AListHasOneRateForEachGroup) {
  const std::string params = "warmup_num_steps: 2,\nwarmup_max_lr: [3, 5]";
  expect_rates(schedule_of("WarmupLR", params, {1, 1}), {0, 0, 5}, 1);
  EXPECT_THAT(error_of([&] { schedule_of("WarmupLR", params, {1, 1, 1}); }),
              HasSubstr("ds.json:2: scheduler.params.warmup_max_lr: the list's length is 2, but "
                        "the number of parameter groups is 3"));
  EXPECT_THROW(schedule_of("LRRangeTest", "lr_range_test_min_lr: [1]", {1, 1}), Error);
  EXPECT_THROW(
      schedule_of("OneCycle", "cycle_min_lr: 0, cycle_max_lr: 1, cycle_max_mom: [0.9, 0.9]"),
      Error);
}

}  // namespace
}  // namespace mezzo::config::test
