#pragma once

#include <gmock/gmock.h>
#include <torch/torch.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "api/context.h"
#include "env/hardware.h"
#include "env/settings.h"
#include "mezzo/mezzo.h"
#include "optim/step_outcome.h"
#include "torch_compat/dispatch_keys.h"

namespace mezzo::test {

using torch::Tensor;
namespace nn = torch::nn;
namespace optim = torch::optim;

inline detail::Context& test_context() { return detail::default_context(); }

/// Gives the runtime a fresh context, as a new process with these settings would have.
inline void restart(std::optional<config::Config> config, const std::string& precision,
                    const char* lowering) {
  // An engine reads the variable itself.
  setenv("MEZZO_LOWER", lowering, /*replace=*/1);
  auto settings = detail::env::choose_settings(precision, detail::env::detect_hardware(),
                                               config ? &*config : nullptr);
  settings.lowers_all = detail::env::asks_to_lower_all(lowering);
  detail::replace_default_context(std::make_shared<detail::Context>(detail::Context::Origin{
      nullptr, test_context().connection(), std::move(config), std::move(settings)}));
}

/// With this MEZZO_PRECISION. Most tests' models are too small to be lowered unasked.
inline void restart(const std::string& precision, const kernels::LossScalePolicy& policy = {},
                    const char* lowering = "all") {
  restart(std::nullopt, precision, lowering);
  if (precision == "fp16") test_context().trainer().set_policy(policy);
  torch::manual_seed(0);
}

/// With this text in the file that MEZZO_CONFIG names.
inline void restart_with_config(const std::string& json, const char* lowering = "all") {
  config::Context reading;
  reading.has_optimizer = true;
  reading.world_size = world_size();
  restart(config::read_text("ds.json", json, reading), "", lowering);
}

/// Parameters are "device_precision". Tests start at a scale that their small models can bear.
class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  static constexpr float kScale = 1024;

  void SetUp() override {
    if (device().is_cuda() && !torch::cuda::is_available()) GTEST_SKIP() << "no CUDA device";
    restart(precision_name(), {kScale});
  }

  static torch::Device device() { return {GetParam().substr(0, GetParam().find('_'))}; }
  static std::string precision_name() { return GetParam().substr(GetParam().find('_') + 1); }
  static bool is_fp16() { return precision_name() == "fp16"; }
  static torch::Dtype low() { return is_fp16() ? torch::kHalf : torch::kBFloat16; }
  static double tolerance() { return is_fp16() ? 5e-3 : 4e-2; }

  static Tensor randn(torch::IntArrayRef sizes) { return torch::randn(sizes).to(device()); }
  static Tensor full(torch::IntArrayRef sizes, double value) {
    return torch::full(sizes, value, device());
  }
  static Tensor parameter(torch::IntArrayRef sizes) { return randn(sizes).requires_grad_(); }

  template <class Holder>
  static Holder on_device(Holder module) {
    module->to(device());
    return module;
  }
};

#define MEZZO_TEST_ON(suite, ...)                                 \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), \
                           [](const auto& instance) { return instance.param; })
#define MEZZO_TEST_EVERYWHERE(suite) \
  MEZZO_TEST_ON(suite, "cpu_fp16", "cpu_bf16", "cuda_fp16", "cuda_bf16")
#define MEZZO_TEST_UNDER_FP16(suite) MEZZO_TEST_ON(suite, "cpu_fp16", "cuda_fp16")

/// Compares by relative L2 distance, and by type and shape.
inline testing::AssertionResult near(const Tensor& actual, const Tensor& expected, double limit) {
  // A check would take the difference for the program's own, and mend it.
  const c10::impl::ExcludeDispatchKeyGuard unchecked(detail::compat::kCheckKey);
  if (!actual.defined()) return testing::AssertionFailure() << "the tensor is undefined";
  if (actual.scalar_type() != expected.scalar_type() || actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure() << actual.toString() << actual.sizes() << ", expected "
                                       << expected.toString() << expected.sizes();
  }
  const auto wide = [](const Tensor& tensor) {
    return (tensor.is_sparse() ? tensor.to_dense() : tensor).to(torch::kDouble);
  };
  const double distance = (wide(actual) - wide(expected)).norm().item<double>();
  const double size = wide(expected).norm().item<double>();
  if (distance <= limit * size) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "distance " << distance << " from a norm of " << size;
}

/// As from a GPU that the host is ahead of.
struct OutcomeInFlight : detail::optim::StepOutcome {
  using StepOutcome::StepOutcome;
  bool has_arrived() const override { return false; }
};

using Parameters = std::vector<Tensor>;
using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(const Parameters&)>;

template <class Optimizer, class Options>
MakeOptimizer maker(const Options& options) {
  return [options](const Parameters& all) { return std::make_unique<Optimizer>(all, options); };
}

template <class Call>
std::string thrown_by(const Call& call) {
  try {
    call();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "(did not throw)";
}

}  // namespace mezzo::test
