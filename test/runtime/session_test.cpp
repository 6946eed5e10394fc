// A session alone, with outcomes that arrive late, as they do from a GPU.
#include "session/session.h"

#include "env/device_value.h"
#include "fixture.h"
#include "session/accumulator.h"
#include "session/progress.h"
#include "session/session_state.h"

namespace mezzo::test {
namespace {

class LateSession : public testing::Test {
 protected:
  void start(const std::string& text) {
    restart_with_config(text);
    session = test_context().session();
  }

  /// Returns the rate that the update saw.
  double update(bool skipped) {
    double rate = -1;
    session->step(optimizer, [&](std::optional<double> /*max_norm*/) {
      rate = optimizer.param_groups()[0].options().get_lr();
      kernels::GradientSummary summary;
      summary.culprit = skipped ? 0 : -1;
      summary.norm = 7;
      return std::make_shared<OutcomeInFlight>(detail::env::DeviceSummary(summary));
    });
    return rate;
  }

  detail::session::Session* session = nullptr;
  optim::SGD optimizer{{torch::zeros({1}, torch::requires_grad())}, 1};
};

TEST_F(LateSession, WithNoScheduleNothingWaitsUntilItIsAsked) {
  start("{}");
  for (const bool skipped : {true, false, true}) update(skipped);
  const detail::session::Progress early = session->progress(optimizer, /*wait=*/false);
  EXPECT_EQ(early.global_steps, 3);
  EXPECT_EQ(early.in_flight.size(), 3);
  const detail::session::SessionState saved = session->state(optimizer);
  EXPECT_EQ(saved.skipped_steps, 2);
  EXPECT_EQ(saved.scheduled_updates, 1);
  EXPECT_EQ(session->progress(optimizer, /*wait=*/false).gradient_norm, 7);
}

TEST_F(LateSession, AScheduleLearnsOfASkipBeforeItsNextRate) {
  start(R"({"scheduler": {"type": "LRRangeTest",
      "params": {"lr_range_test_min_lr": 2, "lr_range_test_step_size": 1}}})");
  EXPECT_EQ(update(false), 2);
  EXPECT_EQ(update(true), 4);
  EXPECT_EQ(update(false), 4);
  EXPECT_EQ(session->rate(optimizer, 0), 6);
  EXPECT_EQ(optimizer.param_groups()[0].options().get_lr(), 1);
}

TEST(Accumulator, NeverAddsInPlaceToMemoryThatGradientsShare) {
  const Parameters both{torch::zeros({2}, torch::requires_grad()),
                        torch::zeros({2}, torch::requires_grad())};
  detail::session::Accumulator accumulator(test_context(), /*divisor=*/2);
  for (const double value : {1, 5}) {
    const Tensor shared = torch::full({2}, value);
    for (const Tensor& parameter : both) parameter.mutable_grad() = shared.view({2});
    value == 1 ? accumulator.add(both, /*takes=*/true) : accumulator.complete(both);
    EXPECT_EQ(shared[0].item<double>(), value);
  }
  for (const Tensor& parameter : both) {
    EXPECT_TRUE(parameter.grad().equal(torch::full({2}, 3.0)));
    EXPECT_FALSE(accumulator.sum_of(parameter).defined());
  }
}

}  // namespace
}  // namespace mezzo::test
