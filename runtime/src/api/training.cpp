// The public backward and step: LibTorch's own under plain fp32, else the default trainer's, inside
// the default session if there is a config.
#include "mezzo/training.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/nn/utils/clip_grad.h>

#include <algorithm>

#include "amp/checked_pass.h"
#include "amp/closure_step.h"
#include "amp/trainer.h"
#include "audit/steps.h"
#include "autocast/region.h"
#include "env/settings.h"
#include "env/warnings.h"
#include "mezzo/error.h"
#include "optim/parameters.h"
#include "optim/step_outcome.h"
#include "session/owners.h"
#include "session/session.h"
#include "zero/backward_call.h"
#include "zero/registration.h"

namespace mezzo {
namespace {

namespace audit = detail::audit;
using detail::amp::default_trainer;
using detail::amp::Trainer;
using detail::autocast::OutsideRegions;
using detail::env::settings;
using detail::session::default_session;
using detail::zero::BackwardCall;
using Tensors = std::vector<at::Tensor>;

BackwardCall call_of(const Tensors& roots, const Tensors& seeds, at::TensorList inputs,
                     std::optional<bool> retain_graph, bool create_graph) {
  return {roots, seeds.empty() ? Tensors(roots.size()) : seeds, inputs.vec(),
          retain_graph.value_or(create_graph), create_graph};
}

/// For a call that is wrong, LibTorch's own error is the best one.
bool is_left_to_libtorch(const BackwardCall& call) {
  if (settings().is_plain() || call.roots.size() != call.seeds.size()) return true;
  for (size_t i = 0; i < call.roots.size(); ++i) {
    const at::Tensor& root = call.roots[i];
    if (!root.defined() || !root.requires_grad()) return true;
    if (!call.seeds[i].defined() && (root.numel() != 1 || root.is_complex())) return true;
  }
  return false;
}

void warn_that_no_step_follows(const detail::session::Session& session) {
  static detail::env::WarningOnce warning;
  if (session.step_keys().empty()) return;
  warning.print(session.config().name + " sets " + session.step_keys() +
                ", which act in mezzo::step. An update that is written by hand, after "
                "mezzo::checked_backward, goes without them.");
}

/// Trainer::backward or Trainer::checked_backward.
using Pass = void (Trainer::*)(const BackwardCall&, const Trainer::Backward&);

void run_pass(Pass pass, BackwardCall& call, const Trainer::Backward& run) {
  if (is_left_to_libtorch(call)) return run(call.seeds, call.retains_graph);
  const OutsideRegions outside;
  // LibTorch would do this later, too late for the hooks to be found.
  for (const at::Tensor& input : call.inputs) {
    if (input.requires_grad()) input.retain_grad();
  }
  if (default_session()) {
    default_session()->before_backward();
    call.accumulates = default_session()->config().batch.accumulation_steps > 1;
    if (pass == &Trainer::checked_backward) warn_that_no_step_follows(*default_session());
  }
  std::invoke(pass, *default_trainer(), call, run);
}

void run_backward(Pass pass, BackwardCall call, const Trainer::Backward& run) {
  audit::note_losses(call.roots);
  if (pass == &Trainer::backward) return run_pass(pass, call, run);
  audit::watch_checked_backward(call, [&] { run_pass(pass, call, run); });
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

Tensors run_grad(const BackwardCall& call, const detail::amp::GradientSource& run) {
  if (is_left_to_libtorch(call)) return run(call.seeds, call.retains_graph);
  const OutsideRegions outside;
  // In an autograd function's backward, the seeds already carry the scale of the pass around it.
  if (torch::autograd::get_current_graph_task_id() != -1)
    return run(call.seeds, call.retains_graph);
  return default_trainer()->grad(call, run);
}

void refuse_an_engines_step(const torch::optim::Optimizer& optimizer) {
  const auto owner = detail::session::owners().of(detail::optim::first_parameter_of(optimizer));
  if (!owner || !owner->awaits_step()) return;
  throw Error(
      "mezzo::step was given an engine's optimizer after Engine::backward.\nCall Engine::step, "
      "which also counts micro-batches and moves the scale and the schedule.");
}

StepResult plain_step(torch::optim::Optimizer& optimizer, std::optional<double> max_norm) {
  refuse_an_engines_step(optimizer);
  const bool was_applied = audit::watch_plain_step(optimizer, [&] {
    if (max_norm)
      torch::nn::utils::clip_grad_norm_(detail::optim::parameters_of(optimizer), *max_norm);
    optimizer.step();
  });
  return StepResult([was_applied] { return !was_applied; });
}

StepResult configured_step(torch::optim::Optimizer& optimizer, std::optional<double> max_norm,
                           at::Tensor* returned = nullptr) {
  refuse_an_engines_step(optimizer);
  const OutsideRegions outside;
  detail::zero::prepare_step(optimizer, detail::session::default_zero_options());
  const auto update = [&](std::optional<double> files_norm) {
    if (files_norm) max_norm = std::min(*files_norm, max_norm.value_or(*files_norm));
    return audit::watched_step(*default_trainer(), optimizer, max_norm, returned);
  };
  if (default_session()) return default_session()->step(optimizer, update);
  return detail::amp::result_of(update(std::nullopt));
}

StepResult any_step(torch::optim::Optimizer& optimizer, std::optional<double> max_norm) {
  return settings().is_plain() ? plain_step(optimizer, max_norm)
                               : configured_step(optimizer, max_norm);
}

at::Tensor configured_closure_step(torch::optim::Optimizer& optimizer,
                                   const torch::optim::Optimizer::LossClosure& closure) {
  Trainer& trainer = *default_trainer();
  if (detail::amp::evaluates_once(optimizer)) {
    const detail::amp::Evaluation evaluation = detail::amp::evaluate_closure(trainer, closure);
    if (!evaluation.failed) configured_step(optimizer, std::nullopt);
    return evaluation.loss;
  }
  detail::zero::prepare_step(optimizer, detail::session::default_zero_options());
  detail::session::Session* session = default_session().get();
  if (session == nullptr) return detail::amp::closure_step(trainer, optimizer, closure);
  if (!session->step_keys().empty()) {
    throw Error(session->config().name + " sets " + session->step_keys() +
                ", which need one gradient a step, but this optimizer may call its closure many "
                "times.\nRemove those keys.");
  }
  at::Tensor loss;
  session->step(optimizer, [&](std::optional<double> /*max_norm*/) {
    loss = detail::amp::closure_step(trainer, optimizer, closure);
    return std::shared_ptr<detail::optim::StepOutcome>();
  });
  return loss;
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
  return audit::watch_grad(call, [&] { return run_grad(call, run); });
}

const at::Tensor& gradient(const at::Tensor& parameter) { return parameter.grad(); }

at::Tensor& mutable_gradient(const at::Tensor& parameter) { return parameter.mutable_grad(); }

StepResult step(torch::optim::Optimizer& optimizer) { return any_step(optimizer, std::nullopt); }

at::Tensor step(torch::optim::Optimizer& optimizer,
                const torch::optim::Optimizer::LossClosure& closure) {
  return audit::watch_closure_step(optimizer, closure, [&](const audit::Closure& watched) {
    if (settings().is_plain()) return optimizer.step(watched);
    if (watched) return configured_closure_step(optimizer, watched);
    at::Tensor returned;
    configured_step(optimizer, std::nullopt, &returned);
    return returned;
  });
}

StepResult step(torch::optim::Optimizer& optimizer, MaxNorm max_norm) {
  return any_step(optimizer, max_norm.value);
}

double loss_scale() { return default_trainer()->loss_scale(); }

int64_t skipped_steps() { return default_trainer()->skipped_steps(); }

}  // namespace mezzo
