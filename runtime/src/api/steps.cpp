#include "api/steps.h"

#include <torch/nn/utils/clip_grad.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <utility>

#include "amp/closure_step.h"
#include "amp/observer.h"
#include "amp/trainer.h"
#include "autocast/region.h"
#include "env/profiler.h"
#include "mezzo/error.h"
#include "optim/parameters.h"
#include "optim/step_outcome.h"
#include "session/session.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/tensor_internals.h"
#include "zero/placement.h"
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

struct Stepped {
  StepResult result;
  /// Null if there was no update, or no gradient.
  std::shared_ptr<optim::StepOutcome> outcome;
};

Stepped step_in_trainer(Context& context, torch::optim::Optimizer& optimizer,
                        std::optional<amp::StepClip> clip, at::Tensor* returned) {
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
  std::shared_ptr<optim::StepOutcome> outcome;
  const auto update = [&](std::optional<double> config_norm) {
    if (config_norm && (!clip || *config_norm < clip->max_norm)) clip = amp::StepClip{*config_norm};
    const Watch watch = watch_step(context, optimizer, /*may_skip=*/true);
    if (watch && !watch->on_gradients()) spoil_a_gradient(optimizer);
    outcome = context.trainer().step(optimizer, clip, returned);
    if (watch) watch->on_end({});
    return outcome;
  };
  StepResult result =
      session != nullptr ? session->step(optimizer, update) : amp::result_of(update(std::nullopt));
  context.step_counts.print_if_asked(context);
  return {std::move(result), std::move(outcome)};
}

/// Those that have a gradient, or may on another rank. It is sorted, and keeps any repeats.
std::vector<const void*> holders_of_gradients(Context& context,
                                              const std::vector<at::Tensor>& parameters) {
  std::vector<const void*> holders;
  holders.reserve(parameters.size());
  for (const at::Tensor& parameter : parameters) {
    if (!parameter.defined()) continue;
    if ((context.job.is_distributed() && parameter.requires_grad()) || parameter.grad().defined())
      holders.push_back(compat::identity_of(parameter));
  }
  std::sort(holders.begin(), holders.end(), std::less<>());
  return holders;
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
  const env::ProfiledScope profiled(env::Phase::backward);
  context.loaders.count_training_call();
  const Watch watch = context.observer
                          ? context.observer->on_backward(context, call, pass == Pass::checked)
                          : nullptr;
  run_pass(context, pass, call, run);
  if (watch) watch->on_end({});
}

std::vector<at::Tensor> run_grad(Context& context, const zero::BackwardCall& call,
                                 const amp::GradientSource& run) {
  const env::ProfiledScope profiled(env::Phase::backward);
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
  const env::ProfiledScope profiled(env::Phase::step);
  const std::shared_ptr<Context> engine =
      params::engine_of(context, optim::first_parameter_of(optimizer));
  if (engine && &context == &context.root() && engine->session()->awaits_step()) {
    throw Error(
        "mezzo::step was given an engine's optimizer after Engine::backward.\nCall Engine::step, "
        "which also counts micro-batches and moves the scale and the schedule.");
  }
  if (is_plain(context)) return plain_step(context, optimizer, max_norm);
  const auto clip = max_norm ? std::optional(amp::StepClip{*max_norm}) : std::nullopt;
  return step_in_trainer(context, optimizer, clip, returned).result;
}

bool can_clip_in_step(Context& context, const torch::optim::Optimizer& optimizer,
                      const std::vector<at::Tensor>& parameters) {
  // An audit looks at the gradients between the two.
  if (&current_context() != &context || context.is_plain() || context.observer) return false;
  // The clip of a shard takes no pass anyway, since it only changes a factor.
  if (zero::shards_parameters(context, context.zero_options())) return false;
  const config::Config* config = context.config();
  if (config != nullptr && (config->batch.accumulation_steps > 1 || config->gradient_clipping))
    return false;
  const std::vector<at::Tensor> stepped = optim::parameters_of(optimizer);
  const auto has_other_settings = [&](const at::Tensor& parameter) {
    if (!parameter.defined()) return false;
    // An engine that is gone may have left it sharded.
    const auto state = context.params.find_distributed(parameter);
    return params::engine_of(context, parameter) != nullptr ||
           (state && zero::shards_parameters(context, state->options));
  };
  return std::none_of(stepped.begin(), stepped.end(), has_other_settings) &&
         holders_of_gradients(context, stepped) == holders_of_gradients(context, parameters);
}

GradientNorm run_clipped_step(Context& context, torch::optim::Optimizer& optimizer,
                              double max_norm) {
  const amp::StepClip clip{max_norm, /*is_in_place=*/true};
  return GradientNorm([outcome = step_in_trainer(context, optimizer, clip, nullptr).outcome] {
    return outcome ? outcome->wait().norm : 0;
  });
}

at::Tensor run_closure_step(Context& context, torch::optim::Optimizer& optimizer,
                            const Closure& closure) {
  const env::ProfiledScope profiled(env::Phase::step);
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
