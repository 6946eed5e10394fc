#include <cstdlib>
#include <sstream>

#include "fixture.h"

namespace mezzo::test {
namespace {

using detail::env::choose_settings;
using detail::env::Hardware;
using detail::env::Processor;
using testing::HasSubstr;
using testing::Not;

const Processor kPlainCpu{"plain CPU"};
const Processor kBf16Cpu{"new CPU", false, true};
const Processor kFp16Gpu{"old GPU", true, false};
const Processor kBf16Gpu{"new GPU", true, true};

TEST(Settings, AutoTakesBf16ThenFp16OnAGpuThenFp32) {
  for (const char* request : {"", "auto"}) {
    EXPECT_EQ(choose_settings(request, {kBf16Cpu, {}}).precision, Precision::bf16);
    EXPECT_EQ(choose_settings(request, {kPlainCpu, kBf16Gpu}).precision, Precision::bf16);
    EXPECT_EQ(choose_settings(request, {kBf16Cpu, kFp16Gpu}).precision, Precision::fp16);
    EXPECT_EQ(choose_settings(request, {kPlainCpu, {}}).precision, Precision::fp32);
  }
}

TEST(Settings, AutoNeverMakesTheCpuEmulate) {
  const Hardware hardware{kPlainCpu, kBf16Gpu};
  EXPECT_FALSE(choose_settings("auto", hardware).lowers_on(torch::kCPU));
  EXPECT_TRUE(choose_settings("auto", hardware).lowers_on(torch::kCUDA));
  EXPECT_TRUE(choose_settings("bf16", hardware).lowers_on(torch::kCPU));
}

TEST(Settings, OneLineNamesTheChoiceAndWarnsOfEmulation) {
  const std::string emulated = choose_settings("fp16", {kBf16Cpu, {}}).announcement;
  EXPECT_THAT(emulated, HasSubstr("precision fp16"));
  EXPECT_THAT(emulated, HasSubstr("new CPU only emulates"));
  EXPECT_THAT(emulated, Not(HasSubstr("\n")));
  EXPECT_THAT(choose_settings("bf16", {kPlainCpu, kFp16Gpu}).announcement, HasSubstr("emulates"));
  EXPECT_THAT(choose_settings("bf16", {kBf16Cpu, {}}).announcement, Not(HasSubstr("emulates")));
  EXPECT_THAT(choose_settings("fp32", {kPlainCpu, {}}).announcement, Not(HasSubstr("emulates")));
}

TEST(Settings, ABadValueIsRefusedWithTheValidOnes) {
  EXPECT_EQ(thrown_by([] { choose_settings("half", {}); }),
            "mezzo: MEZZO_PRECISION is 'half'; the valid values are auto, fp32, fp16 and bf16");
}

TEST(Settings, ABadEvaluationPrecisionIsRefusedWithTheValidOnes) {
  EXPECT_TRUE(detail::env::asks_for_fp32_evaluation("fp32"));
  EXPECT_FALSE(detail::env::asks_for_fp32_evaluation("auto"));
  EXPECT_EQ(
      thrown_by([] { detail::env::asks_for_fp32_evaluation("fp16"); }),
      "mezzo: MEZZO_EVAL_PRECISION is 'fp16'; the valid values are auto (as in training) and fp32");
}

TEST(Settings, UnderAutoTheProgramsFirstTypeWinsEvenLate) {
  restart("auto");
  const nn::Linear layer(2, 2);
  backward(autocast([&] { return layer.ptr()->forward(torch::ones({2})); }).sum());
  lower_weights(layer, torch::kHalf);
  EXPECT_EQ(precision(), Precision::fp16);
  EXPECT_EQ(loss_scale(), 65536);
  EXPECT_EQ(layer->weight.scalar_type(), torch::kHalf);
  EXPECT_EQ(mezzo::dtype(torch::kBFloat16), torch::kHalf);

  restart("auto");
  EXPECT_EQ(mezzo::dtype(torch::kBFloat16), torch::kBFloat16);
  restart("bf16");
  EXPECT_EQ(mezzo::dtype(torch::kHalf), torch::kBFloat16);
}

TEST(Settings, WeightsOfTheRunsTypeFixItAndLowerOnTheCpuIfTheyAreThere) {
  restart("bf16");
  test_context().settings() = choose_settings("auto", {kPlainCpu, kBf16Gpu});
  const nn::Linear layer(2, 2);
  lower_weights(layer);
  EXPECT_EQ(lower(torch::ones({2})).scalar_type(), layer->weight.scalar_type());
  EXPECT_EQ(mezzo::dtype(torch::kHalf), torch::kBFloat16);
}

TEST(SettingsDeathTest, AProgramThatNamesItsTypeFirstGetsOneLine) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [] {
    unsetenv("MEZZO_PRECISION");
    setenv("MEZZO_EVAL_PRECISION", "fp32", /*overwrite=*/1);
    const nn::Linear layer(2, 2);
    attach(layer);
    lower_weights(layer, torch::kHalf);
    autocast([] {});
    std::_Exit(0);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0),
              "^mezzo: precision fp16 .auto, the program's own type.[^\n]*evaluation in fp32\n$");
}

TEST(Settings, UnderFp32TheCallsFor16BitWeightsChangeNothing) {
  const auto train = [](bool converted) {
    restart("fp32");
    nn::Linear model(3, 1);
    const Tensor x = torch::randn({5, 3}).requires_grad_(), mask = torch::full({5, 1}, -1e9);
    if (converted) lower_weights(model, torch::kCPU, torch::kHalf);
    optim::LBFGS optimizer(model->parameters(), optim::LBFGSOptions().max_iter(3));
    const auto closure = [&] {
      optimizer.zero_grad();
      const Tensor input = converted ? lower(x).to(mezzo::dtype(torch::kHalf)) : x;
      const Tensor fit = (model(input) + 1e-9 * (converted ? saturate(mask) : mask)).sin().sum();
      const auto slope =
          (converted ? mezzo::grad : torch::autograd::grad)({fit}, {x}, {}, true, true, false);
      Tensor loss =
          fit + slope[0].norm() + (converted ? weight(model->weight) : model->weight).norm();
      converted ? checked_backward(loss) : loss.backward();
      return loss;
    };
    const Tensor loss = converted ? step(optimizer, closure) : optimizer.step(closure);
    std::stringstream file;
    converted ? mezzo::save(model, file) : torch::save(model, file);
    converted ? mezzo::load(model, file) : torch::load(model, file);
    return torch::cat({loss.view(1), nn::utils::parameters_to_vector(model->parameters())});
  };
  EXPECT_TRUE(train(true).equal(train(false)));
}

TEST(Settings, Fp32IsBitIdenticalToLibTorch) {
  const auto train = [](bool converted) {
    restart("fp32");
    nn::Sequential model(nn::Linear(6, 9), nn::Dropout(), nn::GELU(), nn::Linear(9, 1));
    optim::AdamW optimizer(model->parameters(), 1e-2);
    Tensor history = torch::zeros({5});
    for (int i = 0; i < 5; ++i) {
      optimizer.zero_grad();
      const auto forward = [&] { return model->forward(torch::randn({7, 6})); };
      const Tensor loss = (converted ? autocast(forward) : forward()).square().mean();
      if (converted) {
        backward(loss);
        history[i] = mezzo::clip_grad_norm_(model->parameters(), 0.1).value();
        EXPECT_TRUE(step(optimizer));
      } else {
        loss.backward();
        history[i] = nn::utils::clip_grad_norm_(model->parameters(), 0.1);
        optimizer.step();
      }
    }
    return torch::cat({history, nn::utils::parameters_to_vector(model->parameters())});
  };
  EXPECT_TRUE(train(true).equal(train(false)));
}

}  // namespace
}  // namespace mezzo::test
