// For tests of what a config does, in a converted program or in an engine.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "twins.h"

namespace mezzo::test {

/// `keys` are a config's, without the braces. With the fixture's precision they make a whole one.
class Configured : public Twins {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder()); }

  static std::string json(const std::string& keys) {
    const std::string precision = precision_name() == "fp32" ? ""
                                  : is_fp16()
                                      ? R"("fp16": {"enabled": true, "initial_scale_power": 10},)"
                                      : R"("bf16": {"enabled": true},)";
    return "{" + precision + keys + "}";
  }
  static Config config(const std::string& keys) { return Config::from_json(json(keys)); }
  static double limit() { return precision_name() == "fp32" ? 1e-4 : 2 * tolerance(); }

  /// Starts the runtime afresh, as a new process with this MEZZO_CONFIG would.
  void convert_with(const std::string& keys) {
    detail::default_session() = nullptr;
    config::Context context;
    context.has_optimizer = true;
    static config::Config read;
    read = config::read_text("ds.json", json(keys), context);
    detail::settings() = detail::choose_settings("", detail::detect_hardware(), &read);
    detail::default_trainer() =
        std::make_unique<detail::Trainer>(detail::policy_for(detail::settings(), &read));
    detail::default_session() = std::make_unique<detail::Session>(
        read, *detail::default_trainer(), detail::Session::Caller::converted_program,
        detail::settings().stopwatch);
  }

  /// The loss on one of `parts` equal parts of the batch.
  template <class Forward>
  Tensor part_loss(Forward&& forward, int64_t part, int64_t parts) {
    return torch::mse_loss(forward(x.chunk(parts)[part]), y.chunk(parts)[part]);
  }

  void step_original(optim::Optimizer& optimizer, double max_norm = 0) {
    optimizer.zero_grad();
    original_loss().backward();
    if (max_norm > 0) nn::utils::clip_grad_norm_(original->parameters(), max_norm);
    optimizer.step();
  }

  template <class Call>
  static std::string printed_by(const Call& call) {
    testing::internal::CaptureStderr();
    call();
    return testing::internal::GetCapturedStderr();
  }

  static std::string folder() {
    return testing::TempDir() + "mezzo_configured_" + std::to_string(getpid());
  }
  static std::string contents_of(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream(folder() + "/" + path).rdbuf();
    return text.str();
  }

  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
};

#define MEZZO_TEST_AT_EVERY_PRECISION(suite) \
  MEZZO_TEST_ON(suite, "cpu_fp32", "cpu_fp16", "cpu_bf16", "cuda_fp32", "cuda_fp16", "cuda_bf16")

}  // namespace mezzo::test
