#include "api/steps.h"

#include <torch/nn/utils/clip_grad.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "amp/closure_step.h"
#include "amp/observer.h"
#include "amp/trainer.h"
#include "autocast/region.h"
#include "mezzo/error.h"
#include "optim/parameters.h"
#include "optim/step_outcome.h"
#include "session/session.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/plain_ops.h"
#include "zero/registration.h"

namespace mezzo::detail {
namespace {

using Closure = torch::optim::Optimizer::LossClosure;
using Watch = std::unique_ptr<amp::StepWatch>;

/// Inside an engine's call there may be 16-bit tensors, whatever the default context has chosen.
bool is_plain(Context& context) { return &current_context() == &context && context.is_plain(); }

/// For a call that is wrong, LibTorch's own error is the best one.
bool is_left_to_libtorch(Context& context, const zero::BackwardCall& call) {
  if (is_plain(context) || call.roots.size() != call.seeds.size()) return true;
  for (size_t i = 0; i < call.roots.size(); ++i) {
    const at::Tensor& root = call.roots[i];
    if (!root.defined() || !root.requires_grad()) return true;
    if (!call.seeds[i].defined() && (root.numel() != 1 || root.is_complex())) return true;
  }
  return false;
}

void warn_that_no_step_follows(Context& context, const session::Session& session) {
  if (session.step_keys().empty()) return;
  context.no_step_warning.print(
      session.config().name + " sets " + session.step_keys() +
      ", which act in mezzo::step. An update that is written by hand, after "
      "mezzo::checked_backward, goes without them.");
}

void run_pass(Context& context, Pass pass, zero::BackwardCall& call, const amp::RunBackward& run) {
  if (is_left_to_libtorch(context, call)) return run(call.seeds, call.retains_graph);
  const autocast::OutsideRegions outside(context);
  // LibTorch would do this later, too late for the hooks to be found.
  for (const at::Tensor& input : call.inputs) {
    if (input.requires_grad()) input.retain_grad();
  }
  if (session::Session* session = context.session()) {
    session->own_clips().clear();
    session->before_backward(call);
    if (pass == Pass::checked) warn_that_no_step_follows(context, *session);
  }
  pass == Pass::checked ? context.trainer().checked_backward(call, run)
                        : context.trainer().backward(call, run);
}

Watch watch_step(Context& context, const torch::optim::Optimizer& optimizer, bool may_skip) {
  return context.observer ? context.observer->on_step(context, optimizer, may_skip) : nullptr;
}

StepResult plain_step(Context& context, torch::optim::Optimizer& optimizer,
                      std::optional<double> max_norm) {
  const Watch watch = watch_step(context, optimizer, /*may_skip=*/true);
  const bool skips = watch && !watch->on_gradients();
  if (!skips && max_norm)
    torch::nn::utils::clip_grad_norm_(optim::parameters_of(optimizer), *max_norm);
  if (!skips) optimizer.step();
  if (watch) watch->on_end({});
  return StepResult([skips] { return skips; });
}

/// Puts a NaN in a gradient, so that the trainer skips the step exactly as it does for an overflow.
void spoil_a_gradient(const torch::optim::Optimizer& optimizer) {
  const compat::PlainOps plain;
  for (const at::Tensor& parameter : optim::distinct_parameters_of(optimizer)) {
    if (!parameter.grad().defined()) continue;
    parameter.grad().mul_(std::numeric_limits<double>::quiet_NaN());
    return;
  }
}

at::Tensor step_with_closure(Context& context, torch::optim::Optimizer& optimizer,
                             const Closure& closure) {
  amp::Trainer& trainer = context.trainer();
  if (amp::evaluates_once(optimizer)) {
    const amp::Evaluation evaluation = amp::evaluate_closure(trainer, closure);
    if (!evaluation.failed) run_step(context, optimizer, std::nullopt);
    return evaluation.loss;
  }
  zero::prepare_step(context, optimizer, context.zero_options());
  session::Session* session = context.session();
  if (session == nullptr) return amp::closure_step(context, trainer, optimizer, closure);
  if (!session->step_keys().empty()) {
    throw Error(session->config().name + " sets " + session->step_keys() +
                ", which need one gradient a step, but this optimizer may call its closure many "
                "times.\nRemove those keys.");
  }
  at::Tensor loss;
  session->step(optimizer, [&](std::optional<double> /*max_norm*/) {
    loss = amp::closure_step(context, trainer, optimizer, closure);
    return std::shared_ptr<optim::StepOutcome>();
  });
  return loss;
}

}  // namespace

void run_backward(Context& context, Pass pass, zero::BackwardCall call,
                  const amp::RunBackward& run) {
  context.loaders.count_training_call();
  const Watch watch = context.observer
                          ? context.observer->on_backward(context, call, pass == Pass::checked)
                          : nullptr;
  run_pass(context, pass, call, run);
  if (watch) watch->on_end({});
}

std::vector<at::Tensor> run_grad(Context& context, const zero::BackwardCall& call,
                                 const amp::GradientSource& run) {
  const Watch watch = context.observer ? context.observer->on_grad(context, call) : nullptr;
  std::vector<at::Tensor> gradients = [&] {
    if (is_left_to_libtorch(context, call)) return run(call.seeds, call.retains_graph);
    const autocast::OutsideRegions outside(context);
    // In an autograd function's backward, the seeds already carry the scale of the pass around it.
    if (compat::is_in_backward_pass()) return run(call.seeds, call.retains_graph);
    return context.trainer().grad(call, run);
  }();
  if (watch) watch->on_end(gradients);
  return gradients;
}

StepResult run_step(Context& context, torch::optim::Optimizer& optimizer,
                    std::optional<double> max_norm, at::Tensor* returned) {
  const std::shared_ptr<Context> engine =
      params::engine_of(context, optim::first_parameter_of(optimizer));
  if (engine && &context == &context.root() && engine->session()->awaits_step()) {
    throw Error(
        "mezzo::step was given an engine's optimizer after Engine::backward.\nCall Engine::step, "
        "which also counts micro-batches and moves the scale and the schedule.");
  }
  if (is_plain(context)) return plain_step(context, optimizer, max_norm);
  const autocast::OutsideRegions outside(context);
  session::Session* session = context.session();
  const bool updates = session == nullptr || !context.job.is_distributed() ||
                       !optim::first_parameter_of(optimizer).defined() ||
                       session->next_step_updates(optimizer);
  const distributed::CommunicationThread::Turn turn(context.communication);
  zero::prepare_step(context, optimizer, context.zero_options(), updates);

  // The state sync has settled the step's collectives, unless an audit reads gradients in it.
  std::optional<distributed::CommunicationThread::Agreed> agreed;
  if (context.params.has_distributed() && !context.observer) agreed.emplace(context.communication);
  const auto update = [&](std::optional<double> config_norm) {
    if (config_norm) max_norm = std::min(*config_norm, max_norm.value_or(*config_norm));
    const Watch watch = watch_step(context, optimizer, /*may_skip=*/true);
    if (watch && !watch->on_gradients()) spoil_a_gradient(optimizer);
    std::shared_ptr<optim::StepOutcome> outcome =
        context.trainer().step(optimizer, max_norm, returned);
    if (watch) watch->on_end({});
    return outcome;
  };
  StepResult result =
      session != nullptr ? session->step(optimizer, update) : amp::result_of(update(std::nullopt));
  context.step_counts.print_if_asked(context);
  return result;
}

at::Tensor run_closure_step(Context& context, torch::optim::Optimizer& optimizer,
                            const Closure& closure) {
  const Watch watch = watch_step(context, optimizer, /*may_skip=*/false);
  const Closure watched = [&] {
    at::Tensor loss = closure();
    if (watch) watch->on_gradients();
    return loss;
  };
  if (watch && !closure) watch->on_gradients();
  at::Tensor loss;
  if (is_plain(context)) {
    loss = optimizer.step(closure ? watched : closure);
  } else if (closure) {
    loss = step_with_closure(context, optimizer, watched);
  } else {
    run_step(context, optimizer, std::nullopt, &loss);
  }
  if (watch) watch->on_end({});
  return loss;
}

}  // namespace mezzo::detail
