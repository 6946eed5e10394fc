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
#include "api/context.h"
#include "audit/steps.h"
#include "autocast/region.h"
#include "mezzo/error.h"
#include "optim/parameters.h"
#include "optim/step_outcome.h"
#include "session/session.h"
#include "zero/backward_call.h"
#include "zero/registration.h"

namespace mezzo {
namespace {

namespace audit = detail::audit;
using detail::amp::Trainer;
using detail::autocast::OutsideRegions;
using detail::zero::BackwardCall;
using Tensors = std::vector<at::Tensor>;

BackwardCall call_of(const Tensors& roots, const Tensors& seeds, at::TensorList inputs,
                     std::optional<bool> retain_graph, bool create_graph) {
  return {roots, seeds.empty() ? Tensors(roots.size()) : seeds, inputs.vec(),
          retain_graph.value_or(create_graph), create_graph};
}

/// For a call that is wrong, LibTorch's own error is the best one.
bool is_left_to_libtorch(detail::Context& context, const BackwardCall& call) {
  if (context.is_plain() || call.roots.size() != call.seeds.size()) return true;
  for (size_t i = 0; i < call.roots.size(); ++i) {
    const at::Tensor& root = call.roots[i];
    if (!root.defined() || !root.requires_grad()) return true;
    if (!call.seeds[i].defined() && (root.numel() != 1 || root.is_complex())) return true;
  }
  return false;
}

void warn_that_no_step_follows(detail::Context& context, const detail::session::Session& session) {
  if (session.step_keys().empty()) return;
  context.no_step_warning.print(
      session.config().name + " sets " + session.step_keys() +
      ", which act in mezzo::step. An update that is written by hand, after "
      "mezzo::checked_backward, goes without them.");
}

/// Trainer::backward or Trainer::checked_backward.
using Pass = void (Trainer::*)(const BackwardCall&, const Trainer::Backward&);

void run_pass(detail::Context& context, Pass pass, BackwardCall& call,
              const Trainer::Backward& run) {
  if (is_left_to_libtorch(context, call)) return run(call.seeds, call.retains_graph);
  const OutsideRegions outside(context);
  // LibTorch would do this later, too late for the hooks to be found.
  for (const at::Tensor& input : call.inputs) {
    if (input.requires_grad()) input.retain_grad();
  }
  if (detail::default_context().session()) {
    detail::default_context().session()->before_backward();
    call.accumulates = detail::default_context().session()->config().batch.accumulation_steps > 1;
    if (pass == &Trainer::checked_backward)
      warn_that_no_step_follows(context, *detail::default_context().session());
  }
  std::invoke(pass, detail::default_context().trainer(), call, run);
}

void run_backward(detail::Context& context, Pass pass, BackwardCall call,
                  const Trainer::Backward& run) {
  audit::note_losses(context, call.roots);
  if (pass == &Trainer::backward) return run_pass(context, pass, call, run);
  audit::watch_checked_backward(context, call, [&] { run_pass(context, pass, call, run); });
}

void backward_of_one(detail::Context& context, Pass pass, const at::Tensor& loss,
                     const at::Tensor& gradient, std::optional<bool> retain_graph,
                     bool create_graph, std::optional<at::TensorList> inputs) {
  run_backward(
      context, pass,
      call_of({loss}, {gradient}, inputs.value_or(at::TensorList()), retain_graph, create_graph),
      [&](const Tensors& seeds, bool retain) {
        loss.backward(seeds[0], retain, create_graph, inputs);
      });
}

void backward_of_many(detail::Context& context, Pass pass, const Tensors& losses,
                      const Tensors& gradients, std::optional<bool> retain_graph, bool create_graph,
                      const Tensors& inputs) {
  run_backward(context, pass, call_of(losses, gradients, inputs, retain_graph, create_graph),
               [&](const Tensors& seeds, bool retain) {
                 torch::autograd::backward(losses, seeds, retain, create_graph, inputs);
               });
}

Tensors run_grad(detail::Context& context, const BackwardCall& call,
                 const detail::amp::GradientSource& run) {
  if (is_left_to_libtorch(context, call)) return run(call.seeds, call.retains_graph);
  const OutsideRegions outside(context);
  // In an autograd function's backward, the seeds already carry the scale of the pass around it.
  if (torch::autograd::get_current_graph_task_id() != -1)
    return run(call.seeds, call.retains_graph);
  return detail::default_context().trainer().grad(call, run);
}

void refuse_an_engines_step(detail::Context& context, const torch::optim::Optimizer& optimizer) {
  const auto owner = context.owners.of(detail::optim::first_parameter_of(optimizer));
  if (!owner || !owner->awaits_step()) return;
  throw Error(
      "mezzo::step was given an engine's optimizer after Engine::backward.\nCall Engine::step, "
      "which also counts micro-batches and moves the scale and the schedule.");
}

StepResult plain_step(detail::Context& context, torch::optim::Optimizer& optimizer,
                      std::optional<double> max_norm) {
  refuse_an_engines_step(context, optimizer);
  const bool was_applied = audit::watch_plain_step(context, optimizer, [&] {
    if (max_norm)
      torch::nn::utils::clip_grad_norm_(detail::optim::parameters_of(optimizer), *max_norm);
    optimizer.step();
  });
  return StepResult([was_applied] { return !was_applied; });
}

StepResult configured_step(detail::Context& context, torch::optim::Optimizer& optimizer,
                           std::optional<double> max_norm, at::Tensor* returned = nullptr) {
  refuse_an_engines_step(context, optimizer);
  const OutsideRegions outside(context);
  detail::zero::prepare_step(context, optimizer, context.zero_options());
  const auto update = [&](std::optional<double> files_norm) {
    if (files_norm) max_norm = std::min(*files_norm, max_norm.value_or(*files_norm));
    return audit::watched_step(context, detail::default_context().trainer(), optimizer, max_norm,
                               returned);
  };
  if (detail::default_context().session())
    return detail::default_context().session()->step(optimizer, update);
  return detail::amp::result_of(update(std::nullopt));
}

StepResult any_step(detail::Context& context, torch::optim::Optimizer& optimizer,
                    std::optional<double> max_norm) {
  return context.is_plain() ? plain_step(context, optimizer, max_norm)
                            : configured_step(context, optimizer, max_norm);
}

at::Tensor configured_closure_step(detail::Context& context, torch::optim::Optimizer& optimizer,
                                   const torch::optim::Optimizer::LossClosure& closure) {
  Trainer& trainer = detail::default_context().trainer();
  if (detail::amp::evaluates_once(optimizer)) {
    const detail::amp::Evaluation evaluation = detail::amp::evaluate_closure(trainer, closure);
    if (!evaluation.failed) configured_step(context, optimizer, std::nullopt);
    return evaluation.loss;
  }
  detail::zero::prepare_step(context, optimizer, context.zero_options());
  detail::session::Session* session = detail::default_context().session().get();
  if (session == nullptr) return detail::amp::closure_step(context, trainer, optimizer, closure);
  if (!session->step_keys().empty()) {
    throw Error(session->config().name + " sets " + session->step_keys() +
                ", which need one gradient a step, but this optimizer may call its closure many "
                "times.\nRemove those keys.");
  }
  at::Tensor loss;
  session->step(optimizer, [&](std::optional<double> /*max_norm*/) {
    loss = detail::amp::closure_step(context, trainer, optimizer, closure);
    return std::shared_ptr<detail::optim::StepOutcome>();
  });
  return loss;
}

}  // namespace

void backward(const at::Tensor& loss, const at::Tensor& gradient, std::optional<bool> retain_graph,
              bool create_graph, std::optional<at::TensorList> inputs) {
  detail::Context& context = detail::current_context();
  backward_of_one(context, &Trainer::backward, loss, gradient, retain_graph, create_graph, inputs);
}

void backward(const Tensors& losses, const Tensors& gradients, std::optional<bool> retain_graph,
              bool create_graph, const Tensors& inputs) {
  detail::Context& context = detail::current_context();
  backward_of_many(context, &Trainer::backward, losses, gradients, retain_graph, create_graph,
                   inputs);
}

void checked_backward(const at::Tensor& loss, const at::Tensor& gradient,
                      std::optional<bool> retain_graph, bool create_graph,
                      std::optional<at::TensorList> inputs) {
  detail::Context& context = detail::current_context();
  backward_of_one(context, &Trainer::checked_backward, loss, gradient, retain_graph, create_graph,
                  inputs);
}

void checked_backward(const Tensors& losses, const Tensors& gradients,
                      std::optional<bool> retain_graph, bool create_graph, const Tensors& inputs) {
  detail::Context& context = detail::current_context();
  backward_of_many(context, &Trainer::checked_backward, losses, gradients, retain_graph,
                   create_graph, inputs);
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs,
             std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
  detail::Context& context = detail::current_context();
  const BackwardCall call = call_of(outputs, grad_outputs, inputs, retain_graph, create_graph);
  const auto run = [&](const Tensors& seeds, bool retain) {
    return torch::autograd::grad(outputs, inputs, seeds, retain, create_graph, allow_unused);
  };
  return audit::watch_grad(context, call, [&] { return run_grad(context, call, run); });
}

const at::Tensor& gradient(const at::Tensor& parameter) { return parameter.grad(); }

at::Tensor& mutable_gradient(const at::Tensor& parameter) { return parameter.mutable_grad(); }

StepResult step(torch::optim::Optimizer& optimizer) {
  detail::Context& context = detail::current_context();
  return any_step(context, optimizer, std::nullopt);
}

at::Tensor step(torch::optim::Optimizer& optimizer,
                const torch::optim::Optimizer::LossClosure& closure) {
  detail::Context& context = detail::current_context();
  return audit::watch_closure_step(context, optimizer, closure, [&](const audit::Closure& watched) {
    if (context.is_plain()) return optimizer.step(watched);
    if (watched) return configured_closure_step(context, optimizer, watched);
    at::Tensor returned;
    configured_step(context, optimizer, std::nullopt, &returned);
    return returned;
  });
}

StepResult step(torch::optim::Optimizer& optimizer, MaxNorm max_norm) {
  detail::Context& context = detail::current_context();
  return any_step(context, optimizer, max_norm.value);
}

double loss_scale() { return detail::default_context().trainer().loss_scale(); }

int64_t skipped_steps() { return detail::default_context().trainer().skipped_steps(); }

}  // namespace mezzo
