#include "fixture.h"

namespace mezzo::test {
namespace {

using detail::choose_settings;
using detail::Hardware;
using detail::Processor;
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
