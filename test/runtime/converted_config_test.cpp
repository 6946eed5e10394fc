// The rest of what MEZZO_CONFIG does to a converted program.
#include <chrono>
#include <csignal>
#include <regex>
#include <thread>

#include "configured.h"
#include "env/hardware.h"

namespace mezzo::test {
namespace {

using testing::ElementsAre;

constexpr const char* kRamp = R"("scheduler": {"type": "WarmupLR", "params":
    {"warmup_type": "linear", "warmup_num_steps": 4}})";

class ConvertedConfig : public Configured {
 protected:
  /// The gradient is 1, so the weight falls by the rate.
  double rate_used(optim::Optimizer& optimizer, double factor = 1) {
    const Tensor weight = optimizer.param_groups()[0].params()[0];
    const double before = weight.item<double>();
    optimizer.zero_grad();
    backward(weight.sum() * factor);
    mezzo::step(optimizer);
    return before - weight.item<double>();
  }

  static Parameters zero() { return {full({1}, 0).requires_grad_()}; }
};
MEZZO_TEST_AT_EVERY_PRECISION(ConvertedConfig);

TEST_P(ConvertedConfig, TheProgramsOptimizerWinsAndOnlyTheFileThatSaysSoClips) {
  convert_with(R"("optimizer": {"type": "Adam", "params": {"lr": 5}})");
  optim::SGD optimizer(zero(), 1);
  EXPECT_EQ(rate_used(optimizer, 8), 8);
  convert_with(R"("gradient_clipping": 2)");
  EXPECT_NEAR(rate_used(optimizer, 8), 2, 1e-5);
}

TEST_P(ConvertedConfig, TheScheduleHoldsOnASkippedStep) {
  convert_with(kRamp);
  optim::SGD optimizer(zero(), 1);
  std::vector<double> rates(8);
  for (int step = 0; step < 8; ++step)
    rates[step] = rate_used(optimizer, step == 3 ? kInfinity : 1);
  EXPECT_THAT(rates, ElementsAre(0, 0, 0.25, 0, 0.5, 0.75, 1, 1));
}

TEST_P(ConvertedConfig, TheScheduleGoesOnWithARebuiltOptimizerAndYieldsToTheProgramsOwn) {
  convert_with(kRamp);
  const Parameters weight = zero();
  optim::SGD first(weight, 1), second(weight, 1);
  for (int step = 0; step < 3; ++step) rate_used(first);
  EXPECT_EQ(rate_used(second), 0.5);
  // As a multiplying scheduler does: from the program's rate, and not the warm-up's.
  optim::OptimizerOptions& options = second.param_groups()[0].options();
  options.set_lr(4 * options.get_lr());
  testing::internal::CaptureStderr();
  EXPECT_EQ(rate_used(second), 4);
  EXPECT_EQ(rate_used(second), 4);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "mezzo: warning: the program sets its own learning rate, so the scheduler in ds.json "
            "stops after 4 updates\n");
}

TEST_P(ConvertedConfig, ARateThatIsSetBeforeTheFirstUpdateWinsFromThatUpdate) {
  convert_with(kRamp);
  optim::SGD optimizer(zero(), 1);
  for (const double rate : {0.5, 0.25}) {
    optimizer.param_groups()[0].options().set_lr(rate);
    EXPECT_EQ(rate_used(optimizer), rate);
  }
}

TEST_P(ConvertedConfig, AScheduleThatIsAllAutoKeepsTheProgramsRates) {
  const std::string warmup = "warmup_min_lr: auto, warmup_max_lr: auto, warmup_num_steps: auto";
  for (const std::string& scheduler :
       {"{type: WarmupLR, params: {" + warmup + "}}",
        "{type: WarmupDecayLR, params: {total_num_steps: auto, " + warmup + "}}"}) {
    for (const std::vector<double>& rates : {std::vector{1.0, 1.0, 1.0}, {1.0, 0.5, 0.25}}) {
      convert_with("scheduler: " + scheduler);
      optim::SGD optimizer(zero(), 1);
      for (const double rate : rates) {
        optimizer.param_groups()[0].options().set_lr(rate);
        EXPECT_EQ(rate_used(optimizer), rate);
      }
    }
  }
}

TEST_P(ConvertedConfig, LogsTheNormFromBeforeTheProgramsOwnClips) {
  const Tensor a = zero()[0], b = zero()[0], other = zero()[0];
  const std::vector<std::function<void()>> clips{
      [&] { clip_grad_norm_({a, b}, 1); }, [&] { clip_grad_norm_({a, b}, 100); },
      [&] { clip_grad_norm_({a, b, other}, 1, kInfinity); },
      [&] {
        clip_grad_norm_(a, 1);
        clip_grad_norm_(b, 2);
        clip_grad_norm_({a, b}, 0.5);
      }};
  for (const int steps : {1, 2}) {
    convert_with("steps_per_print: 1, gradient_accumulation_steps: " + std::to_string(steps));
    optim::SGD optimizer({a, b}, 1);
    for (const auto& clip : clips) {
      const std::string line = printed_by([&] {
        for (int step = 0; step < steps; ++step) {
          optimizer.zero_grad();
          backward((3 * a + 4 * b + 12 * other).sum());
          clip();
          mezzo::step(optimizer);
        }
      });
      EXPECT_NEAR(std::stod(line.substr(line.rfind(' '))), 5, 1e-4) << line;
    }
  }
}

TEST(EndOfAProgram, AnUncaughtErrorGivesItsMessageAndStatus1) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // On a thread, since GoogleTest would catch it.
  const auto uncaught = [](const std::function<void()>& call) { std::thread(call).join(); };
  EXPECT_EXIT(uncaught([] { restart("half"); }), testing::ExitedWithCode(1),
              "^mezzo: MEZZO_PRECISION is 'half'");
  EXPECT_EXIT(uncaught([] { restart_with_config("{fp16: 7}"); }), testing::ExitedWithCode(1),
              "^mezzo: ds.json:1: fp16");
  EXPECT_EXIT(uncaught([] { throw std::runtime_error("the program's own"); }),
              testing::KilledBySignal(SIGABRT), "the program's own");
}

TEST(EndOfAProgram, MicroBatchesThatNoUpdateFollowedAreNamed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto train_and_exit = [] {
    restart_with_config("{gradient_accumulation_steps: 4}");
    for (int run = 0; run < 2; ++run) {
      const Tensor weight = torch::zeros({1}, torch::requires_grad());
      optim::SGD optimizer({weight}, 1);
      for (int step = 0; step < (run == 0 ? 7 : 4); ++step) {
        backward(weight.sum());
        mezzo::step(optimizer);
      }
    }
    std::exit(0);
  };
  EXPECT_EXIT(train_and_exit(), testing::ExitedWithCode(0), "ended after 3 of the 4 micro-batches");
}

TEST_P(ConvertedConfig, PrintsAndRecordsEachUpdate) {
  convert_with(std::string(kRamp) + R"(, "steps_per_print": 2, "train_batch_size": 6,
      "gradient_accumulation_steps": 2,
      "csv_monitor": {"enabled": true, "job_name": "job", "output_path": ")" +
               folder() + "\"}");
  optim::SGD optimizer(zero(), 1);
  testing::internal::CaptureStderr();
  for (int step = 0; step < 6; ++step) rate_used(optimizer, 3);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            std::string("mezzo: step 2: skipped 0, lr 0.25, ") +
                (is_fp16() ? "loss scale 1024, " : "") + "gradient norm 3\n");
  EXPECT_EQ(contents_of("job/Train_Samples_lr.csv"), "step,lr\n6,0\n12,0.25\n18,0.5\n");
  EXPECT_EQ(contents_of("job/Train_Samples_loss_scale.csv").empty(), !is_fp16());
}

void sleep_milliseconds(int count) {
  std::this_thread::sleep_for(std::chrono::milliseconds(count));
}

struct SleepingSgd : optim::SGD {
  using SGD::SGD;
  Tensor step(LossClosure closure) override {
    sleep_milliseconds(1);
    return SGD::step(closure);
  }
};

// A tiny phase may round to 0.00 ms, but one that sleeps takes at least that long on any machine.
TEST_P(ConvertedConfig, TimesEachPhase) {
  convert_with(R"("wall_clock_breakdown": true)");
  SleepingSgd optimizer(model->parameters(), optim::SGDOptions(0.1));
  const std::string line = printed_by([&] {
    const Tensor output = autocast([&] {
      sleep_milliseconds(9);
      return model->forward(x);
    });
    output.register_hook([](const Tensor& /*gradient*/) { sleep_milliseconds(3); });
    backward(torch::mse_loss(output, y));
    mezzo::step(optimizer);
  });
  const std::regex form("forward ([0-9.]+) ms, backward ([0-9.]+) ms, step ([0-9.]+) ms");
  std::smatch times;
  ASSERT_TRUE(std::regex_search(line, times, form)) << line;
  EXPECT_GE(std::stod(times[1]), 9);
  EXPECT_GE(std::stod(times[2]), 3);
  EXPECT_GE(std::stod(times[3]), 1);
}

TEST(ConfiguredPrecision, TheVariableOverridesTheFileAndAutoAsksTheHardware) {
  const auto chosen = [](const char* variable, const std::string& text,
                         const detail::env::Hardware& hardware) {
    const config::Config read = config::read_text("ds.json", text, {});
    return detail::env::choose_settings(variable, hardware, &read).precision;
  };
  const detail::env::Processor plain{"plain"}, newer{"newer", true, true},
      older{"older", true, false};
  const std::string fp16 = R"({"fp16": {"enabled": true}})";
  const std::string both = R"({"fp16": {"enabled": "auto"}, "bf16": {"enabled": "auto"}})";
  const std::string only_bf16 = R"({"bf16": {"enabled": "auto"}})";
  const std::string autocast = R"({"torch_autocast": {"enabled": true}})";
  EXPECT_EQ(chosen("", fp16, {plain, {}}), Precision::fp16);
  EXPECT_EQ(chosen("auto", fp16, {plain, newer}), Precision::fp16);
  EXPECT_EQ(chosen("bf16", fp16, {plain, {}}), Precision::bf16);
  EXPECT_EQ(chosen("", "{}", {plain, newer}), Precision::fp32);
  EXPECT_EQ(chosen("", both, {plain, newer}), Precision::bf16);
  EXPECT_EQ(chosen("", both, {plain, older}), Precision::fp16);
  EXPECT_EQ(chosen("", both, {plain, {}}), Precision::fp32);
  EXPECT_EQ(chosen("", only_bf16, {plain, older}), Precision::fp32);
  EXPECT_EQ(chosen("", autocast, {plain, newer}), Precision::fp16);
  EXPECT_EQ(chosen("", autocast, {plain, {}}), Precision::bf16);
}

}  // namespace
}  // namespace mezzo::test
