// The public training calls: LibTorch's own under fp32, else the default trainer's.
#include "mezzo/training.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/nn/utils/clip_grad.h>

#include <cmath>

#include "mezzo/autocast.h"
#include "support/optimizers.h"
#include "support/settings.h"
#include "training/closure_step.h"
#include "training/gradients.h"
#include "training/trainer.h"

namespace mezzo {
namespace {

using detail::BackwardCall;
using detail::default_trainer;
using detail::settings;
using detail::Trainer;
using Tensors = std::vector<at::Tensor>;

/// A scope guard may span a whole training step, but the op rules are for forward alone.
struct OutsideRegions : detail::RegionGuard {
  OutsideRegions() : RegionGuard(detail::RegionMode::off) {}
};

BackwardCall call_of(const Tensors& roots, const Tensors& seeds, at::TensorList inputs,
                     std::optional<bool> retain_graph, bool create_graph) {
  return {roots, seeds.empty() ? Tensors(roots.size()) : seeds, inputs.vec(),
          retain_graph.value_or(create_graph), create_graph};
}

/// For a call that is wrong, LibTorch's own error is the best one.
bool is_left_to_libtorch(const BackwardCall& call) {
  if (settings().is_fp32() || call.roots.size() != call.seeds.size()) return true;
  for (size_t i = 0; i < call.roots.size(); ++i) {
    const at::Tensor& root = call.roots[i];
    if (!root.defined() || !root.requires_grad()) return true;
    if (!call.seeds[i].defined() && (root.numel() != 1 || root.is_complex())) return true;
  }
  return false;
}

/// Trainer::backward or Trainer::checked_backward.
using Pass = void (Trainer::*)(const BackwardCall&, const Trainer::Backward&);

void run_backward(Pass pass, const BackwardCall& call, const Trainer::Backward& run) {
  if (is_left_to_libtorch(call)) return run(call.seeds, call.retains_graph);
  const OutsideRegions outside;
  // LibTorch would do this later, too late for the hooks to be found.
  for (const at::Tensor& input : call.inputs) {
    if (input.requires_grad()) input.retain_grad();
  }
  std::invoke(pass, *default_trainer(), call, run);
}

void backward_of_one(Pass pass, const at::Tensor& loss, const at::Tensor& gradient,
                     std::optional<bool> retain_graph, bool create_graph,
                     std::optional<at::TensorList> inputs) {
  run_backward(
      pass,
      call_of({loss}, {gradient}, inputs.value_or(at::TensorList()), retain_graph, create_graph),
      [&](const Tensors& seeds, bool retain) {
        loss.backward(seeds[0], retain, create_graph, inputs);
      });
}

void backward_of_many(Pass pass, const Tensors& losses, const Tensors& gradients,
                      std::optional<bool> retain_graph, bool create_graph, const Tensors& inputs) {
  run_backward(pass, call_of(losses, gradients, inputs, retain_graph, create_graph),
               [&](const Tensors& seeds, bool retain) {
                 torch::autograd::backward(losses, seeds, retain, create_graph, inputs);
               });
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
  backward_of_one(&Trainer::backward, loss, gradient, retain_graph, create_graph, inputs);
}

void backward(const Tensors& losses, const Tensors& gradients, std::optional<bool> retain_graph,
              bool create_graph, const Tensors& inputs) {
  backward_of_many(&Trainer::backward, losses, gradients, retain_graph, create_graph, inputs);
}

void checked_backward(const at::Tensor& loss, const at::Tensor& gradient,
                      std::optional<bool> retain_graph, bool create_graph,
                      std::optional<at::TensorList> inputs) {
  backward_of_one(&Trainer::checked_backward, loss, gradient, retain_graph, create_graph, inputs);
}

void checked_backward(const Tensors& losses, const Tensors& gradients,
                      std::optional<bool> retain_graph, bool create_graph, const Tensors& inputs) {
  backward_of_many(&Trainer::checked_backward, losses, gradients, retain_graph, create_graph,
                   inputs);
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs,
             std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
  const BackwardCall call = call_of(outputs, grad_outputs, inputs, retain_graph, create_graph);
  const auto run = [&](const Tensors& seeds, bool retain) {
    return torch::autograd::grad(outputs, inputs, seeds, retain, create_graph, allow_unused);
  };
  if (is_left_to_libtorch(call)) return run(call.seeds, call.retains_graph);
  const OutsideRegions outside;
  // In an autograd function's backward, the seeds already carry the scale of the pass around it.
  if (torch::autograd::get_current_graph_task_id() != -1)
    return run(call.seeds, call.retains_graph);
  return default_trainer()->grad(call, run);
}

const at::Tensor& gradient(const at::Tensor& parameter) { return parameter.grad(); }

at::Tensor& mutable_gradient(const at::Tensor& parameter) { return parameter.mutable_grad(); }

void clip_grad_value_(const Tensors& parameters, double clip_value) {
  torch::nn::utils::clip_grad_value_(parameters, clip_value);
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

at::Tensor step(torch::optim::Optimizer& optimizer,
                const torch::optim::Optimizer::LossClosure& closure) {
  if (settings().is_fp32()) return optimizer.step(closure);
  if (closure) return detail::closure_step(*default_trainer(), optimizer, closure);
  const OutsideRegions outside;
  at::Tensor returned;
  default_trainer()->step(optimizer, std::nullopt, &returned);
  return returned;
}

StepResult step(torch::optim::Optimizer& optimizer, MaxNorm max_norm) {
  if (settings().is_fp32()) {
    torch::nn::utils::clip_grad_norm_(detail::parameters_of(optimizer), max_norm.value);
    return plain_step(optimizer);
  }
  const OutsideRegions outside;
  return default_trainer()->step(optimizer, max_norm.value);
}

double loss_scale() { return default_trainer()->loss_scale(); }

int64_t skipped_steps() { return default_trainer()->skipped_steps(); }

}  // namespace mezzo
