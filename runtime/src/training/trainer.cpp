#include "training/trainer.h"

#include <ATen/ops/ones_like.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <limits>

#include "mezzo/error.h"
#include "region/unscaled_backward.h"
#include "region/weight_copies.h"
#include "support/backends.h"
#include "support/buffer_journal.h"
#include "support/settings.h"
#include "training/fused_update.h"
#include "training/graph_survey.h"
#include "training/true_scale_hooks.h"

namespace mezzo::detail {
namespace {

void scale_seeds(const std::vector<at::Tensor>& roots, const at::Tensor& scale,
                 std::vector<at::Tensor>& seeds) {
  for (size_t i = 0; i < roots.size(); ++i) {
    const at::Tensor seed = seeds[i].defined() ? seeds[i] : at::ones_like(roots[i]);
    seeds[i] = seed * scale.to(seed.device());
  }
}

std::vector<at::Tensor> parameters_with_gradients(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      if (is_16_bit(parameter.scalar_type())) {
        throw Error(describe_parameter(parameter, parameters.size()) +
                    " has 16-bit weights, in which small updates vanish.\nKeep the model in fp32: "
                    "regions make their own 16-bit copies.");
      }
      parameters.push_back(parameter);
    }
  }
  return parameters;
}

}  // namespace

Trainer::Trainer(const std::optional<kernels::LossScalePolicy>& policy)
    : ledger_(policy ? policy->min_scale : 0) {
  if (policy) scaler_.emplace(*policy);
}

std::unique_lock<std::recursive_mutex> Trainer::take_turn(const char* caller) {
  if (ScaledBackwardScope::is_active() && torch::autograd::get_current_graph_task_id() != -1) {
    throw Error(std::string(caller) +
                " was called from inside mezzo::backward, where gradients are incomplete and "
                "scaled.\nMove the call out of the hook or autograd function.");
  }
  return std::unique_lock(mutex_);
}

void Trainer::backward(const std::vector<at::Tensor>& roots, std::vector<at::Tensor> seeds,
                       const std::function<void(const std::vector<at::Tensor>&)>& run) {
  const auto turn = take_turn("mezzo::backward");
  buffer_journal().start_update();
  const GraphSurvey graph = survey_graph(roots);
  const c10::Device home = home_device_of(graph.leaves);
  at::Tensor scale;
  if (scaler_) {
    scale = scaler_->begin_backward(home);
    scale_seeds(roots, scale, seeds);
  }

  // Earlier gradients join the scale and leave it with the new ones. The scale is a power of two,
  // so this is exact, and unlike setting them aside it needs no memory and keeps their identity.
  marks_.before_backward(graph.leaves, home).rescale(scale, /*divide=*/false);
  const auto unscale = [&] {
    marks_.after_backward(graph.leaves, home).rescale(scale, /*divide=*/true);
  };
  try {
    const ScaledBackwardScope scope;
    const TrueScaleHooks hooks(graph.hooked, scale);
    run(seeds);
  } catch (...) {
    unscale();
    throw;
  }
  unscale();
}

StepResult Trainer::step(torch::optim::Optimizer& optimizer, std::optional<double> max_norm) {
  const auto turn = take_turn("mezzo::step");
  const std::vector<at::Tensor> parameters = parameters_with_gradients(optimizer);
  if (parameters.empty()) {
    optimizer.step();
    return StepResult([] { return false; });
  }

  const c10::Device home = home_device_of(parameters);
  const Gradients gradients = marks_.at_step(parameters, home);
  const DeviceSummary summary =
      gradients.measure(max_norm.value_or(std::numeric_limits<double>::infinity()));
  if (scaler_) scaler_->record_step(summary);
  const auto outcome = std::make_shared<StepOutcome>(summary);
  ledger_.add(outcome, parameters);
  buffer_journal().judge(parameters, summary);

  const kernels::UpdateGate gate{summary.get(), /*clips=*/max_norm.has_value()};
  if (!try_fused_update(optimizer, home, gate, outcome) && !outcome->skipped()) {
    if (max_norm) gradients.clip(summary);
    optimizer.step();
  }
  WeightCopies::weights_changed();
  ledger_.collect(/*wait=*/false);
  return StepResult([outcome] { return outcome->skipped(); });
}

double Trainer::loss_scale() {
  const auto turn = take_turn("mezzo::loss_scale");
  return scaler_ ? scaler_->scale() : 1;
}

int64_t Trainer::skipped_steps() {
  const auto turn = take_turn("mezzo::skipped_steps");
  ledger_.collect(/*wait=*/true);
  return ledger_.skipped_steps();
}

std::unique_ptr<Trainer>& default_trainer() {
  static auto* instance = new std::unique_ptr<Trainer>(std::make_unique<Trainer>(
      settings().scales_loss() ? std::optional(kernels::LossScalePolicy()) : std::nullopt));
  return *instance;
}

}  // namespace mezzo::detail
