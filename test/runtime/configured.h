// For tests of what a config does, in a converted program or in an engine.
#pragma once

#include "scratch_folder.h"
#include "twins.h"

namespace mezzo::test {

/// `keys` are a config's, without the braces. With the fixture's precision they make a whole one.
class Configured : public Twins {
 protected:
  static std::string json(const std::string& keys) {
    const std::string precision = precision_name() == "fp32" ? ""
                                  : is_fp16()
                                      ? R"("fp16": {"enabled": true, "initial_scale_power": 10},)"
                                      : R"("bf16": {"enabled": true},)";
    return "{" + precision + keys + "}";
  }
  static Config config(const std::string& keys) { return Config::from_json(json(keys)); }
  static double limit() { return precision_name() == "fp32" ? 1e-4 : 2 * tolerance(); }

  static void convert_with(const std::string& keys) { restart_with_config(json(keys)); }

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

  /// It does not exist yet.
  std::string folder() const { return scratch_.path / "run"; }
  std::string contents_of(const std::string& path) const {
    return read_file(folder() + "/" + path);
  }

  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

 private:
  const ScratchFolder scratch_;
};

#define MEZZO_TEST_AT_EVERY_PRECISION(suite) \
  MEZZO_TEST_ON(suite, "cpu_fp32", "cpu_fp16", "cpu_bf16", "cuda_fp32", "cuda_fp16", "cuda_bf16")

}  // namespace mezzo::test
