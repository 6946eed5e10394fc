// The public training calls: LibTorch's own under fp32, else the default trainer's.
#include "mezzo/training.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/utils/clip_grad.h>

#include <cmath>

#include "mezzo/autocast.h"
#include "support/settings.h"
#include "training/gradients.h"
#include "training/trainer.h"

namespace mezzo {
namespace {

using detail::default_trainer;
using detail::settings;
using Tensors = std::vector<at::Tensor>;

/// A scope guard may span a whole training step, but the op rules are for forward alone.
struct OutsideRegions : detail::RegionGuard {
  OutsideRegions() : RegionGuard(detail::RegionMode::off) {}
};

bool libtorch_accepts(const Tensors& roots, const Tensors& seeds) {
  if (roots.size() != seeds.size()) return false;
  for (size_t i = 0; i < roots.size(); ++i) {
    if (!roots[i].defined() || !roots[i].requires_grad()) return false;
    if (!seeds[i].defined() && (roots[i].numel() != 1 || roots[i].is_complex())) return false;
  }
  return true;
}

void run_backward(const Tensors& roots, const Tensors& seeds, at::TensorList inputs,
                  const std::function<void(const Tensors&)>& run) {
  // For a call that is wrong, LibTorch's own error is the best one.
  if (settings().is_fp32() || !libtorch_accepts(roots, seeds)) return run(seeds);
  const OutsideRegions outside;
  // LibTorch would do this later, too late for the hooks to be found.
  for (const at::Tensor& input : inputs) {
    if (input.requires_grad()) input.retain_grad();
  }
  default_trainer()->backward(roots, seeds, run);
}

GradientNorm known_norm(double norm) {
  return GradientNorm([norm] { return norm; });
}

StepResult plain_step(torch::optim::Optimizer& optimizer) {
  optimizer.step();
  return StepResult([] { return false; });
}

}  // namespace

void backward(const at::Tensor& loss, const at::Tensor& gradient, std::optional<bool> retain_graph,
              bool create_graph, std::optional<at::TensorList> inputs) {
  run_backward({loss}, {gradient}, inputs.value_or(at::TensorList()), [&](const Tensors& seeds) {
    loss.backward(seeds[0], retain_graph, create_graph, inputs);
  });
}

void backward(const Tensors& losses, const Tensors& gradients, std::optional<bool> retain_graph,
              bool create_graph, const Tensors& inputs) {
  run_backward(losses, gradients.empty() ? Tensors(losses.size()) : gradients, inputs,
               [&](const Tensors& seeds) {
                 torch::autograd::backward(losses, seeds, retain_graph, create_graph, inputs);
               });
}

GradientNorm clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type,
                             bool error_if_nonfinite) {
  const OutsideRegions outside;
  const bool must_be_finite = error_if_nonfinite && !settings().scales_loss();
  if (settings().is_fp32() || norm_type != 2 || must_be_finite) {
    const double norm =
        torch::nn::utils::clip_grad_norm_(parameters, max_norm, norm_type, must_be_finite);
    // An infinite norm has made the finite gradients zero. The kernel makes them NaN.
    if (!settings().is_fp32() && std::isinf(norm)) {
      for (const at::Tensor& parameter : parameters) {
        if (parameter.grad().defined()) parameter.grad().data().mul_(std::nan(""));
      }
    }
    return known_norm(norm);
  }

  detail::Gradients gradients(detail::home_device_of(parameters));
  for (const at::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) gradients.add(parameter);
  }
  const detail::DeviceSummary summary = gradients.measure(max_norm);
  gradients.clip(summary);
  return GradientNorm([summary] { return summary.read().norm; });
}

StepResult step(torch::optim::Optimizer& optimizer) {
  if (settings().is_fp32()) return plain_step(optimizer);
  const OutsideRegions outside;
  return default_trainer()->step(optimizer, std::nullopt);
}

StepResult step(torch::optim::Optimizer& optimizer, MaxNorm max_norm) {
  if (settings().is_fp32()) {
    Tensors parameters;
    for (const auto& group : optimizer.param_groups()) {
      parameters.insert(parameters.end(), group.params().begin(), group.params().end());
    }
    torch::nn::utils::clip_grad_norm_(parameters, max_norm.value);
    return plain_step(optimizer);
  }
  const OutsideRegions outside;
  return default_trainer()->step(optimizer, max_norm.value);
}

double loss_scale() { return default_trainer()->loss_scale(); }

int64_t skipped_steps() { return default_trainer()->skipped_steps(); }

}  // namespace mezzo
