#include "amp/checked_pass.h"

#include <ATen/ops/full.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "amp/context.h"
#include "amp/custom_backward.h"
#include "amp/gradients.h"
#include "amp/true_scale_hooks.h"
#include "autocast/dispatch.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/precision/gradient_watch.h"
#include "autocast/precision/samples.h"
#include "autocast/unscaled_backward.h"

namespace mezzo::detail::amp {
namespace {

struct Attempt {
  CheckedGradients gradients;
  HeldGradients retained;
};

Attempt attempt(Context& context, const zero::BackwardCall& call, const compat::GraphSurvey& graph,
                const GradientSource& source, std::optional<float> loss_scale, bool is_lowest) {
  const c10::Device home = home_device_of(graph.leaves);
  at::Tensor scale;
  if (loss_scale) scale = at::full({}, *loss_scale, at::TensorOptions(c10::kFloat).device(home));
  Attempt result;
  autocast::GradientWatch watch(context, call.roots, /*seeks_overflow=*/is_lowest);
  std::vector<at::Tensor>& values = result.gradients.values;
  {
    const autocast::ScaledBackwardScope scope(context, scale.defined());
    const autocast::VisibleOps scripts(context, graph.has_scripted_nodes);
    const TrueScaleHooks hooks(graph.hooked, scale, &result.retained);
    const TrueScaleFunctions functions(graph, scale);
    const autocast::graph::BackwardScope deferral(context, graph);
    values = source(call.scaled_seeds(scale), call.retains_graph || loss_scale.has_value());
  }

  const c10::AutoGradMode keep_history(call.creates_graph);
  Gradients gradients(context, home);
  std::vector<size_t> positions;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].defined()) continue;
    gradients.add_value(values[i]);
    positions.push_back(i);
  }
  gradients.rescale(scale, /*divide=*/true);
  for (HeldGradient& held : result.retained) {
    for (at::Tensor& gradient : held.gradients) {
      if (!gradient.defined()) continue;
      gradients.add_value(gradient);
      positions.push_back(values.size());
    }
  }
  if (const int32_t first_non_finite = gradients.measure().read().culprit; first_non_finite >= 0) {
    result.gradients.first_non_finite = positions[first_non_finite];
  }
  if (!result.gradients.first_non_finite || is_lowest) watch.conclude();
  return result;
}

}  // namespace

void replace_by_zeros(std::vector<at::Tensor>& gradients) {
  for (at::Tensor& gradient : gradients) {
    if (gradient.defined()) gradient = at::zeros_like(gradient);
  }
}

CheckedPass::CheckedPass(const std::optional<kernels::LossScalePolicy>& policy) : policy_(policy) {
  if (policy) state_ = kernels::initial_loss_scale(*policy);
}

CheckedPass::CheckedPass(const kernels::LossScalePolicy& policy, const kernels::LossScale& state)
    : policy_(policy), state_(state) {}

CheckedGradients CheckedPass::run(Context& context, const zero::BackwardCall& call,
                                  const compat::GraphSurvey& graph, const GradientSource& source,
                                  OnFailure on_failure, float ceiling) {
  std::optional<float> first;
  if (policy_) first = std::max(std::min(state_.scale, ceiling), policy_->min_scale);
  std::optional<float> scale = first;
  const auto is_lowest = [&] { return scale && *scale <= policy_->min_scale; };
  Attempt last = attempt(context, call, graph, source, scale, is_lowest() && !policy_->is_fixed());
  while (last.gradients.first_non_finite && scale && !is_lowest() && has_finite_roots(call)) {
    scale = std::max(*scale / 2, policy_->min_scale);
    // Frees the gradients before the next are made.
    last = {};
    last = attempt(context, call, graph, source, scale, is_lowest());
  }

  const bool failed = last.gradients.first_non_finite.has_value();
  // A failure at every scale says nothing about the scale.
  if (policy_ && !failed) {
    if (scale != first) state_ = {*scale, policy_->hysteresis, /*clean_updates=*/0};
    state_ = kernels::after_clean_update(state_, *policy_);
  }
  last.gradients.scale = scale.value_or(1);
  const bool zeroes = failed && on_failure == OnFailure::zero;
  if (zeroes) replace_by_zeros(last.gradients.values);
  const c10::AutoGradMode keep_history(call.creates_graph);
  for (HeldGradient& held : last.retained) {
    if (zeroes) replace_by_zeros(held.gradients);
    if (!held.gradients.empty()) held.hook(held.gradients);
  }
  if (policy_ && !call.retains_graph) compat::release_graph(call.roots, call.inputs);
  return std::move(last.gradients);
}

bool has_finite_roots(const zero::BackwardCall& call) {
  return std::all_of(call.roots.begin(), call.roots.end(), autocast::is_all_finite);
}

}  // namespace mezzo::detail::amp
