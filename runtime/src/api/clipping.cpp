// The public clips. With accumulation they affect training once per update.
#include <torch/nn/utils/clip_grad.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <variant>

#include "amp/gradients.h"
#include "api/context.h"
#include "api/steps.h"
#include "autocast/region.h"
#include "env/device_value.h"
#include "env/profiler.h"
#include "mezzo/error.h"
#include "mezzo/training.h"
#include "session/deferred_clips.h"
#include "session/session.h"
#include "torch_compat/weak_tensor.h"
#include "zero/averaging.h"
#include "zero/registration.h"

namespace mezzo {
namespace {

using detail::session::Session;

struct ClipTargets {
  /// The parameters to clip now. A session holds back those whose clip must wait for the update.
  std::vector<at::Tensor> due;
  /// The sessions that those parameters train in.
  std::vector<Session*> sessions;
  /// Whether LibTorch's own clip is all that is wanted.
  bool is_plain = false;
  /// Whether gradients that are not finite are routine.
  bool scales_loss = false;
  bool has_engine = false;
};

ClipTargets clip_targets_of(detail::Context& context, const std::vector<at::Tensor>& parameters,
                            const detail::session::Clip& clip) {
  std::vector<std::pair<std::shared_ptr<detail::Context>, std::vector<at::Tensor>>> groups;
  for (const at::Tensor& parameter : parameters) {
    if (!parameter.defined()) continue;
    const std::shared_ptr<detail::Context> owner = detail::params::engine_of(context, parameter);
    auto group = std::find_if(groups.begin(), groups.end(),
                              [&](const auto& each) { return each.first == owner; });
    if (group == groups.end()) group = groups.insert(group, {owner, {}});
    group->second.push_back(parameter);
  }
  ClipTargets targets;
  targets.is_plain =
      groups.empty() || (groups.size() == 1 && !groups.front().first && context.is_plain());
  for (auto& [owner, group] : groups) {
    detail::Context& training = owner ? *owner : detail::default_context();
    Session* session = training.session();
    detail::zero::prepare_clip(training, group, training.zero_options(),
                               clip.kind == detail::session::Clip::Kind::by_norm);
    targets.has_engine |= owner != nullptr;
    targets.scales_loss |= training.settings().scales_loss();
    if (session != nullptr && !session->prepare_clip(group, clip)) continue;
    targets.due.insert(targets.due.end(), group.begin(), group.end());
    if (session != nullptr) targets.sessions.push_back(session);
  }
  detail::zero::reduce_gradients(context, targets.due);
  return targets;
}

GradientNorm clip_in_libtorch(const std::vector<at::Tensor>& parameters, double max_norm,
                              double norm_type, bool must_be_finite, bool is_plain) {
  const double norm =
      torch::nn::utils::clip_grad_norm_(parameters, max_norm, norm_type, must_be_finite);
  // An infinite norm has made the finite gradients zero. The kernel makes them NaN.
  if (!is_plain && std::isinf(norm)) {
    for (const at::Tensor& parameter : parameters) {
      if (parameter.grad().defined()) parameter.grad().data().mul_(std::nan(""));
    }
  }
  return GradientNorm([norm] { return norm; });
}

GradientNorm clip_norm_of(detail::Context& context, const std::vector<at::Tensor>& parameters,
                          const ClipTargets& targets, double max_norm, double norm_type,
                          bool error_if_nonfinite) {
  const bool must_be_finite = error_if_nonfinite && !targets.scales_loss;
  if (targets.is_plain || norm_type != 2 || must_be_finite) {
    return clip_in_libtorch(parameters, max_norm, norm_type, must_be_finite, targets.is_plain);
  }

  detail::amp::Gradients gradients(context, detail::amp::home_device_of(parameters));
  for (const at::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) gradients.add(parameter);
  }
  const detail::env::DeviceSummary summary = gradients.measure(max_norm);
  gradients.clip(summary);
  return GradientNorm([summary] { return summary.read().norm; });
}

using Measure = std::function<GradientNorm()>;

/// Computes a norm only if it is read, since it needs an extra reduction and few programs read it.
GradientNorm when_read(detail::Context& context, const std::vector<at::Tensor>& parameters,
                       Measure measure) {
  std::vector<std::pair<detail::compat::WeakTensor, int64_t>> gradients;
  for (const at::Tensor& parameter : parameters) {
    if (parameter.defined() && parameter.grad().defined())
      gradients.emplace_back(parameter.grad(), parameter.grad()._version());
  }
  const auto norm = std::make_shared<std::optional<double>>();
  const int64_t calls = context.sync_counts.state_syncs;
  return GradientNorm([norm, calls, gradients, kept = detail::env::share(context),
                       measure = std::move(measure)] {
    if (*norm) return **norm;
    const auto has_changed = [](const auto& each) {
      const at::Tensor gradient = each.first.lock();
      return !gradient.defined() || gradient._version() != each.second;
    };
    if (calls != kept->sync_counts.state_syncs ||
        std::any_of(gradients.begin(), gradients.end(), has_changed)) {
      throw Error(
          "the norm of a micro-batch's gradient was first read after its step or a change to "
          "it.\nAt ZeRO stage 1 it is computed only if it is read, so call value() on it at once.");
    }
    *norm = measure().value();
    return **norm;
  });
}

/// Returns the norm, or how to measure it if that can wait until it is read.
std::variant<GradientNorm, Measure> clip_by_norm(detail::Context& context,
                                                 const std::vector<at::Tensor>& parameters,
                                                 double max_norm, double norm_type,
                                                 bool error_if_nonfinite) {
  const detail::env::ProfiledScope profiled(detail::env::Phase::step);
  const detail::autocast::OutsideRegions outside(context);
  const detail::session::Clip clip{detail::session::Clip::Kind::by_norm, [=](const auto& all) {
                                     mezzo::clip_grad_norm_(all, max_norm, norm_type);
                                   }};
  const ClipTargets targets = clip_targets_of(context, parameters, clip);
  if (!targets.due.empty()) {
    GradientNorm norm =
        clip_norm_of(context, targets.due, targets, max_norm, norm_type, error_if_nonfinite);
    for (Session* session : targets.sessions)
      session->own_clips().add(targets.due, norm, max_norm, norm_type);
    return norm;
  }
  // The program still gets a norm, of what its gradients hold so far.
  const auto measure = [=, &context] {
    const detail::autocast::OutsideRegions outside_again(context);
    detail::zero::reduce_gradients(context, parameters);
    return clip_norm_of(context, parameters, targets, std::numeric_limits<double>::infinity(),
                        norm_type, error_if_nonfinite);
  };
  const bool can_wait = !targets.has_engine && detail::zero::has_local_parts(context, parameters);
  if (can_wait) return Measure(measure);
  return measure();
}

GradientNorm norm_of_clip(detail::Context& context, const std::vector<at::Tensor>& parameters,
                          std::variant<GradientNorm, Measure> clipped) {
  if (auto* norm = std::get_if<GradientNorm>(&clipped)) return std::move(*norm);
  return when_read(context, parameters, std::get<Measure>(std::move(clipped)));
}

}  // namespace

void clip_grad_value_(const std::vector<at::Tensor>& parameters, double clip_value) {
  const detail::env::ProfiledScope profiled(detail::env::Phase::step);
  detail::Context& context = detail::current_context();
  const detail::autocast::OutsideRegions outside(context);
  const detail::session::Clip clip{detail::session::Clip::Kind::by_value, [=](const auto& all) {
                                     mezzo::clip_grad_value_(all, clip_value);
                                   }};
  for (const at::Tensor& parameter : clip_targets_of(context, parameters, clip).due) {
    context.storage_of(parameter).clamp_gradient(parameter, clip_value);
  }
}

GradientNorm clip_grad_norm_(const std::vector<at::Tensor>& parameters, double max_norm,
                             double norm_type, bool error_if_nonfinite) {
  detail::Context& context = detail::current_context();
  return norm_of_clip(context, parameters,
                      clip_by_norm(context, parameters, max_norm, norm_type, error_if_nonfinite));
}

GradientNorm clip_and_step(torch::optim::Optimizer& optimizer,
                           const std::vector<at::Tensor>& parameters, double max_norm,
                           double norm_type, bool error_if_nonfinite) {
  if (norm_type == 2 && !error_if_nonfinite &&
      detail::can_clip_in_step(detail::default_context(), optimizer, parameters)) {
    return detail::run_clipped_step(detail::default_context(), optimizer, max_norm);
  }
  detail::Context& context = detail::current_context();
  auto clipped = clip_by_norm(context, parameters, max_norm, norm_type, error_if_nonfinite);
  // A norm waits only if the step merely accumulates, which leaves the gradients as they are.
  mezzo::step(optimizer);
  return norm_of_clip(context, parameters, std::move(clipped));
}

}  // namespace mezzo
