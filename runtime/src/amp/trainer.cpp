#include "amp/trainer.h"

#include <cmath>
#include <limits>

#include "amp/context.h"
#include "amp/custom_backward.h"
#include "amp/fused_update.h"
#include "amp/own_step.h"
#include "amp/set_aside_gradients.h"
#include "amp/true_scale_hooks.h"
#include "autocast/dispatch.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/precision/fp16_range.h"
#include "autocast/precision/gradient_watch.h"
#include "autocast/precision/harm_check.h"
#include "autocast/precision/kernel_guard.h"
#include "autocast/unscaled_backward.h"
#include "env/backends.h"
#include "env/cpu_allocator.h"
#include "env/stopwatch.h"
#include "mezzo/error.h"
#include "optim/parameters.h"
#include "params/param_registry.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/gradient_types.h"
#include "zero/averaging.h"
#include "zero/gradient_sync.h"
#include "zero/state_sync.h"

namespace mezzo::detail::amp {
namespace {

constexpr size_t kNonFiniteOnAnotherRank = std::numeric_limits<size_t>::max();

std::vector<at::Tensor> parameters_with_gradients(Context& context,
                                                  const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const at::Tensor& parameter : optim::parameters_of(optimizer)) {
    if (!parameter.grad().defined()) continue;
    require_master(context, parameter, parameters.size());
    // From a backward pass that was not mezzo's. See Note [Gradient types].
    if (env::is_16_bit(parameter.grad().scalar_type()))
      parameter.mutable_grad() = parameter.grad().to(c10::kFloat);
    parameters.push_back(parameter);
  }
  return parameters;
}

/// Clips the gradients that have not been set aside.
void clip_remaining(Context& context, const std::vector<at::Tensor>& parameters,
                    const env::DeviceSummary& summary) {
  Gradients remaining(context, home_device_of(parameters));
  for (const at::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) remaining.add(parameter);
  }
  remaining.clip(summary);
}

compat::GraphSurvey prepare_graph(Context& context, const zero::BackwardCall& call) {
  // A gradient with a graph is part of a forward pass.
  if (!call.creates_graph || call.inputs.empty()) {
    autocast::close_check(context, call.roots);
    if (!call.roots.empty()) context.loss_trigger.observe(call.roots.front());
    context.sites.count_backward_pass();
    autocast::count_pass_for_range(context);
  }
  compat::GraphSurvey graph = compat::survey_graph(call.roots);
  // A parameter that the program converted to double gets fp32 gradients until find() notices.
  for (const at::Tensor& leaf : graph.leaves) {
    if (leaf.scalar_type() == c10::kDouble) context.masters.find(leaf);
  }
  compat::apply_gradient_types(call.roots);
  context.masters.reconcile_watched();
  return graph;
}

}  // namespace

Trainer::Trainer(Context& context)
    : context_(context), found_inf_(context), skip_counter_(context) {
  set_policy(loss_scale_policy(context));
}

void Trainer::set_policy(const std::optional<kernels::LossScalePolicy>& policy) {
  const std::lock_guard lock(mutex_);
  scaler_ = policy ? std::optional<LossScaler>(*policy) : std::nullopt;
  search_.distrust();
  found_overflow_ = false;
  checked_backward_ = checked_grad_ = CheckedPass(policy);
  skip_counter_.set_policy(policy);
}

std::unique_lock<std::recursive_mutex> Trainer::take_turn(const char* caller) {
  if (context_.backward_passes.running > 0 && compat::is_in_backward_pass()) {
    throw Error(std::string(caller) +
                " was called from inside mezzo::backward, where gradients are incomplete and "
                "scaled.\nMove the call out of the hook or autograd function.");
  }
  return std::unique_lock(mutex_);
}

void Trainer::backward(const zero::BackwardCall& call, const Backward& run) {
  if (checking_ > 0) return checked_backward(call, run);
  const auto turn = take_turn("mezzo::backward");
  const env::Lap lap(context_.settings().stopwatch.get(), env::Phase::backward);
  last_backward_was_checked_ = false;
  context_.buffer_journal.start_update();
  has_scaled_ = !needs_no_care(call);
  if (!has_scaled_) return run(call.seeds, call.retains_graph);
  const bool is_watched = autocast::is_checking() || context_.observer != nullptr;
  compat::GraphSurvey graph = prepare_graph(context_, call);
  const c10::Device home = home_device_of(graph.leaves);
  if (home.is_cpu()) env::reuse_cpu_pages();
  zero::SyncIntent intent;
  const bool runs_program = graph.runs_program() || (!graph.recomputations.empty() &&
                                                     context_.sync_counts.recomputes_hooks);
  if (!is_watched && !runs_program && !call.creates_graph) intent.outlook = graph.form | 1U;
  intent.looks_for_overflow = std::exchange(awaits_step_, true) && scaler_;
  if (intent.looks_for_overflow) found_overflow_ |= found_inf_.was_overflow_discarded(graph.leaves);
  intent.found_overflow = found_overflow_;
  intent.searches_scale = wants_search(call, home);
  zero::GradientSync ranks(context_, call, graph.leaves, intent);
  if (ranks.found_overflow()) {
    scaler_->record_abandoned_update();
    search_.distrust();
    found_overflow_ = false;
  }
  if (ranks.searches_scale() && scaler_) {
    if (!context_.params.has_distributed()) return backward_with_search(call, graph, run);
    const kernels::LossScale state = scaler_->state();
    const float lowest = scaler_->policy().min_scale;
    ranks.ignore_gradients();
    take_searched_scale(state, ranks.least_of_ranks(scale_by_dry_runs(context_, call, graph, run,
                                                                      state.scale, lowest)));
  }
  const at::Tensor scale = scaler_ ? scaler_->begin_backward(home) : at::Tensor();
  const std::vector<at::Tensor> seeds = call.scaled_seeds(scale);

  // Earlier gradients are scaled now, and unscaled with the new ones. The scale is a power of two,
  // so this is exact, and unlike setting them aside it needs no memory and keeps their identity.
  found_inf_.before_backward(graph.leaves, home).rescale(scale, /*divide=*/false);
  const auto unscale = [&] {
    found_inf_.after_backward(graph.leaves, home).rescale(scale, /*divide=*/true);
    found_inf_.note_versions(graph.leaves);
  };
  try {
    autocast::GradientWatch watch(context_, call.roots, /*seeks_overflow=*/false);
    const autocast::ScaledBackwardScope scope(context_, scale.defined());
    const autocast::VisibleOps scripts(context_, graph.has_scripted_nodes);
    const TrueScaleHooks hooks(graph.hooked, scale);
    const TrueScaleFunctions functions(graph, scale);
    ranks.start(scale, /*as_they_come=*/true);
    {
      const autocast::graph::BackwardScope deferral(context_, graph);
      run(seeds, call.retains_graph);
    }
    watch.conclude();
    ranks.finish();
  } catch (...) {
    unscale();
    throw;
  }
  unscale();
}

// Until some product has been worth lowering, a pass runs as it did in the original. The step still
// checks its gradients.
bool Trainer::needs_no_care(const zero::BackwardCall& call) {
  if (has_needed_care_ || autocast::are_kernels_guarded(context_) ||
      context_.settings().has_config || context_.settings().lowers_all ||
      context_.params.has_distributed()) {
    return false;
  }
  // The program may have 16-bit ops of its own.
  has_needed_care_ = scaler_ && compat::passes_through(call.roots, c10::kHalf);
  return !has_needed_care_;
}

// See Note [The search for a scale].
bool Trainer::wants_search(const zero::BackwardCall& call, c10::Device home) const {
  if (!scaler_ || scaler_->policy().is_fixed() || call.creates_graph) return false;
  if (home.is_cpu() && !context_.params.has_distributed()) return true;
  return search_.is_due() && !env::is_capturing_graph(home);
}

void Trainer::take_searched_scale(kernels::LossScale state, float found) {
  if (found < state.scale) {
    state = {found, state.credit, /*clean_updates=*/0};
    scaler_->set_state(state);
  }
  search_.plan(state, scaler_->policy());
}

void Trainer::backward_with_search(const zero::BackwardCall& call, const compat::GraphSurvey& graph,
                                   const Backward& run) {
  const c10::Device home = home_device_of(graph.leaves);
  scaler_->begin_backward(home);
  const kernels::LossScale state = scaler_->state();
  const int64_t decisions_before = context_.all_sites.decisions_made;
  found_inf_.before_backward(graph.leaves, home).rescale({}, /*divide=*/false);
  {
    SetAsideGradients earlier(graph.leaves);
    const auto source = [&](const std::vector<at::Tensor>& seeds, bool retain_graph) {
      run(seeds, retain_graph);
      return earlier.take_new();
    };
    const CheckedGradients found =
        CheckedPass(scaler_->policy(), state)
            .run(context_, call, graph, source, OnFailure::keep, state.scale);
    // If no scale helps, the step is skipped, and lowers the scale as any overflow does. If a layer
    // has just moved to fp32, the lower scale may no longer be needed.
    const bool says_nothing =
        found.first_non_finite || context_.all_sites.decisions_made != decisions_before;
    take_searched_scale(state, says_nothing ? state.scale : found.scale);
    earlier.add(found.values, /*creates_graph=*/false);
  }
  found_inf_.after_backward(graph.leaves, home).rescale({}, /*divide=*/false);
  found_inf_.note_versions(graph.leaves);
}

void Trainer::collect_outcomes(bool wait) {
  const int64_t skipped_before = skip_counter_.skipped_steps();
  skip_counter_.collect(wait);
  if (skip_counter_.skipped_steps() == skipped_before) return;
  search_.distrust();
  autocast::watch_range_closely(context_);
  context_.sites.check_all_again(/*at_once=*/false);
}

void Trainer::checked_backward(const zero::BackwardCall& call, const Backward& run) {
  const auto turn = take_turn("mezzo::checked_backward");
  const env::Lap lap(context_.settings().stopwatch.get(), env::Phase::backward);
  last_backward_was_checked_ = true;
  const compat::GraphSurvey graph = prepare_graph(context_, call);
  const c10::Device home = home_device_of(graph.leaves);
  zero::BackwardCall at_once = call;
  at_once.accumulates = false;
  std::vector<at::Tensor> ordinary_leaves = graph.leaves;
  zero::GradientSync ranks(context_, at_once, ordinary_leaves);
  // Clears the flags of zeroed gradients, so that a later step does not skip because of them.
  found_inf_.before_backward(ordinary_leaves, home).rescale({}, /*divide=*/false);
  // Each rank may need a scale of its own, so gradients are reduced only after the last attempt.
  ranks.start({}, /*as_they_come=*/false);
  CheckedGradients gradients;
  {
    SetAsideGradients earlier(graph.leaves);
    const auto source = [&](const std::vector<at::Tensor>& seeds, bool retain_graph) {
      run(seeds, retain_graph);
      return earlier.take_new();
    };
    gradients =
        checked_backward_.run(context_, call, graph, source, OnFailure::zero, ceiling_for(call));
    if (ranks.on_any_rank(gradients.first_non_finite.has_value()) && !gradients.first_non_finite) {
      replace_by_zeros(gradients.values);
      gradients.first_non_finite = kNonFiniteOnAnotherRank;
    }
    earlier.add(std::exchange(gradients.values, {}), call.creates_graph);
  }
  ranks.finish();
  found_inf_.after_backward(ordinary_leaves, home).rescale({}, /*divide=*/false);
  record_check(graph.leaves, graph.leaves, gradients.first_non_finite);
}

std::vector<at::Tensor> Trainer::grad(const zero::BackwardCall& call, const GradientSource& run) {
  const auto turn = take_turn("mezzo::grad");
  const compat::GraphSurvey graph = prepare_graph(context_, call);
  // A result with a graph goes into a loss, whose own backward pass will be checked.
  const OnFailure on_failure = call.creates_graph ? OnFailure::keep : OnFailure::zero;
  CheckedGradients gradients =
      checked_grad_.run(context_, call, graph, run, on_failure, ceiling_for(call));
  if (!call.creates_graph) record_check(graph.leaves, call.inputs, gradients.first_non_finite);
  return std::move(gradients.values);
}

// A later pass through the gradients' graph runs at its own scale divided by this pass's. The
// square root of the later scale leaves both passes the same headroom.
float Trainer::ceiling_for(const zero::BackwardCall& call) const {
  if (!call.creates_graph || !scaler_) return std::numeric_limits<float>::infinity();
  const double later = last_backward_was_checked_ ? checked_backward_.scale() : scaler_->scale();
  return std::ldexp(1.0F, std::ilogb(later) / 2);
}

void Trainer::record_check(const std::vector<at::Tensor>& leaves,
                           const std::vector<at::Tensor>& targets,
                           std::optional<size_t> first_non_finite) {
  context_.buffer_journal.start_update();
  context_.buffer_journal.end_checked_pass(leaves, first_non_finite.has_value(),
                                           home_device_of(leaves));
  if (!first_non_finite) return skip_counter_.add_passed_check(leaves);
  ++failures_;
  autocast::watch_range_closely(context_);
  const char* unnamed = *first_non_finite == kNonFiniteOnAnotherRank ? "a tensor on another rank"
                                                                     : "a retained tensor";
  skip_counter_.add_failed_check(
      leaves,
      *first_non_finite < targets.size()
          ? params::describe_parameter(context_, targets[*first_non_finite], *first_non_finite)
          : unnamed);
}

Trainer::StepDecision Trainer::decide_step(const std::vector<at::Tensor>& parameters,
                                           std::optional<double> max_norm) {
  zero::reduce_gradients(context_, parameters);
  Gradients gradients = found_inf_.at_step(parameters, home_device_of(parameters));
  const env::DeviceSummary summary =
      gradients.measure(max_norm.value_or(std::numeric_limits<double>::infinity()));
  if (gradients.may_differ_between_ranks()) zero::agree_on_found_inf(context_, summary);
  awaits_step_ = false;
  if (scaler_ && has_scaled_) scaler_->record_step(summary);
  search_.count_step();
  const auto outcome = std::make_shared<optim::StepOutcome>(summary);
  skip_counter_.add(outcome, parameters);
  context_.buffer_journal.end_step(parameters, summary);
  return {std::move(gradients), summary, outcome};
}

std::shared_ptr<optim::StepOutcome> Trainer::step(torch::optim::Optimizer& optimizer,
                                                  std::optional<StepClip> clip,
                                                  at::Tensor* returned) {
  const auto turn = take_turn("mezzo::step");
  const auto run_own_step = [&] {
    context_.communication.end_agreement();
    const at::Tensor result = own_step(context_, optimizer);
    if (returned != nullptr) *returned = result;
  };
  const std::vector<at::Tensor> parameters = parameters_with_gradients(context_, optimizer);
  if (parameters.empty()) {
    run_own_step();
    return nullptr;
  }

  const StepDecision decision =
      decide_step(parameters, clip ? std::optional(clip->max_norm) : std::nullopt);
  Clipping clipping = Clipping::none;
  if (clip) clipping = clip->is_in_place ? Clipping::in_place : Clipping::as_read;
  if (clipping == Clipping::in_place && !decision.gradients.are_flat_and_apart()) {
    decision.gradients.clip(decision.summary);
    found_inf_.note_stepped(parameters);
    clipping = Clipping::none;
  }
  const std::vector<at::Tensor> updated =
      update_on_kernels(context_, optimizer, decision.summary, clipping, decision.outcome);
  // A skipped update stores nothing, but another optimizer must find the clip's NaNs.
  if (clipping == Clipping::in_place) decision.gradients.clip_if_skipped(decision.summary);
  if (updated.size() < parameters.size() && !decision.outcome->skipped()) {
    if (clipping == Clipping::as_read) decision.gradients.clip(decision.summary);
    const SetAsideGradients already_used(optim::distinct(updated));
    if (clipping == Clipping::in_place) clip_remaining(context_, parameters, decision.summary);
    run_own_step();
  }
  context_.communication.end_agreement();
  if (context_.job.is_distributed()) {
    for (const at::Tensor& parameter : parameters) context_.replicas.note_agreed(parameter);
  }
  collect_outcomes(/*wait=*/false);
  return decision.outcome;
}

bool Trainer::admits_step(const torch::optim::Optimizer& optimizer) {
  const auto turn = take_turn("mezzo::step");
  const std::vector<at::Tensor> parameters = parameters_with_gradients(context_, optimizer);
  if (parameters.empty()) return true;
  const bool skipped = decide_step(parameters, std::nullopt).outcome->skipped();
  collect_outcomes(/*wait=*/true);
  return !skipped;
}

void Trainer::carry_found_inf(const std::vector<at::Tensor>& parameters) {
  const auto turn = take_turn("mezzo::step");
  awaits_step_ = false;
  found_inf_.carry(parameters);
}

void Trainer::take_back_found_inf(const std::vector<at::Tensor>& parameters) {
  const auto turn = take_turn("mezzo::step");
  found_inf_.take_back(parameters);
}

std::optional<kernels::LossScale> Trainer::scale_state() {
  const auto turn = take_turn("save_checkpoint");
  return scaler_ ? std::optional(scaler_->state()) : std::nullopt;
}

void Trainer::resume(int64_t steps, const std::optional<kernels::LossScale>& scale) {
  const auto turn = take_turn("load_checkpoint");
  if (scaler_ && scale) scaler_->set_state(*scale);
  search_.distrust();
  found_inf_.clear();
  skip_counter_.resume(steps);
}

double Trainer::loss_scale() {
  const auto turn = take_turn("mezzo::loss_scale");
  if (!scaler_) return 1;
  return last_backward_was_checked_ ? checked_backward_.scale() : scaler_->scale();
}

int64_t Trainer::skipped_steps() {
  const auto turn = take_turn("mezzo::skipped_steps");
  collect_outcomes(/*wait=*/true);
  return skip_counter_.skipped_steps();
}

StepResult result_of(std::shared_ptr<optim::StepOutcome> outcome) {
  return StepResult([outcome = std::move(outcome)] { return outcome && outcome->skipped(); });
}

std::optional<kernels::LossScalePolicy> loss_scale_policy(Context& context) {
  if (!context.settings().scales_loss()) return std::nullopt;
  return context.config() != nullptr ? context.config()->loss_scale : kernels::LossScalePolicy();
}

}  // namespace mezzo::detail::amp
