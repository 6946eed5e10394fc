#include "session/accumulator.h"

#include "distributed/collectives.h"
#include "optim/parameters.h"
#include "params/gradient_parts.h"
#include "params/param_state.h"
#include "params/param_storage.h"
#include "session/context.h"
#include "torch_compat/plain_ops.h"
#include "zero/pending_sum.h"

namespace mezzo::detail::session {
namespace {

/// New gradients for some parameters, which are scaled together.
struct Replacements {
  params::GradientParts& add(const at::Tensor& parameter, params::GradientParts gradient) {
    return entries.emplace_back(parameter, std::move(gradient)).second;
  }

  std::vector<params::GradientParts*> gradients() {
    std::vector<params::GradientParts*> all;
    all.reserve(entries.size());
    for (auto& [parameter, gradient] : entries) all.push_back(&gradient);
    return all;
  }

  void install(Context& context) {
    for (auto& [parameter, gradient] : entries)
      context.storage_of(parameter).set_gradient(parameter, std::move(gradient));
  }

  std::vector<std::pair<at::Tensor, params::GradientParts>> entries;
};

}  // namespace

void Accumulator::add(const Tensors& parameters, bool takes) {
  const compat::PlainOps plain;
  params::PendingSums pending;
  for (const at::Tensor& parameter : parameters) {
    params::ParamStorage& storage = context_.storage_of(parameter);
    params::GradientSum& sum = context_.training(parameter).sum;
    storage.note_step();
    std::optional<params::GradientParts> term = std::exchange(sum.unclipped, std::nullopt);
    if (!term && takes && !sum.total) {
      sum.total = storage.steal_gradient(parameter);
      if (sum.total) {
        parameter.mutable_grad().reset();
        continue;
      }
    }
    if (!term) term = storage.gradient(parameter);
    if (!term) continue;
    (sum.total ? *sum.total : sum.total.emplace()).add(*term, pending);
    if (takes) parameter.mutable_grad().reset();
  }
  pending.run();
}

void Accumulator::move_to_grads(const Tensors& parameters) {
  const compat::PlainOps plain;
  for (const at::Tensor& parameter : parameters) {
    std::optional<params::GradientParts>& total = context_.training(parameter).sum.total;
    if (!total || parameter.grad().defined()) continue;
    context_.storage_of(parameter).set_gradient(parameter, *std::exchange(total, std::nullopt));
  }
}

void Accumulator::complete(const Tensors& parameters) {
  const compat::PlainOps plain;
  params::PendingSums pending;
  Replacements means;
  for (const at::Tensor& parameter : parameters) {
    params::GradientSum sum = std::exchange(context_.training(parameter).sum, {});
    if (sum.preview) continue;
    const std::optional<params::GradientParts> last =
        context_.storage_of(parameter).gradient(parameter);
    if (sum.total) {
      params::GradientParts& total = means.add(parameter, std::move(*sum.total));
      if (last) total.add(*last, pending);
    } else if (last && divisor_ != 1) {
      means.add(parameter, last->snapshot());
    }
  }
  pending.run();
  params::divide_each(means.gradients(), divisor_);
  means.install(context_);
}

void Accumulator::forget(const Tensors& parameters) {
  for (const at::Tensor& parameter : parameters) context_.training(parameter).sum = {};
}

void Accumulator::snapshot(const Tensors& parameters) {
  const compat::PlainOps plain;
  for (const at::Tensor& parameter : parameters) {
    params::GradientSum& sum = context_.training(parameter).sum;
    if (sum.unclipped) continue;
    const std::optional<params::GradientParts> last =
        context_.storage_of(parameter).reduced_gradient(parameter);
    if (!last) continue;
    sum.unclipped = last->snapshot();
    clipped_.emplace_back(parameter);
  }
}

void Accumulator::preview(const Tensors& parameters) {
  const compat::PlainOps plain;
  params::PendingSums pending;
  Replacements means;
  for (const at::Tensor& parameter : optim::distinct(parameters)) {
    const params::GradientSum& sum = context_.training(parameter).sum;
    const std::optional<params::GradientParts> last =
        context_.storage_of(parameter).gradient(parameter);
    if (sum.preview || (!sum.total && !last)) continue;
    params::GradientParts& total = means.add(parameter, {});
    if (sum.total) total.add(*sum.total, pending);
    if (last) total.add(*last, pending);
    has_shards_ |= !total.ordinary.defined();
  }
  pending.run();
  params::divide_each(means.gradients(), divisor_);
  means.install(context_);
  for (const auto& [parameter, installed] : means.entries) {
    context_.training(parameter).sum.preview = parameter.grad()._version();
    clipped_.emplace_back(parameter);
  }
}

Accumulator::Tensors Accumulator::reopen() {
  const compat::PlainOps plain;
  Tensors previewed;
  std::vector<int64_t> found_inf;
  Replacements kept;
  for (const compat::WeakTensor& each : std::exchange(clipped_, {})) {
    const at::Tensor parameter = each.lock();
    if (!parameter.defined()) continue;
    params::GradientSum& sum = context_.training(parameter).sum;
    sum.unclipped.reset();
    const std::optional<int64_t> version = std::exchange(sum.preview, std::nullopt);
    if (!version) continue;
    params::ParamStorage& storage = context_.storage_of(parameter);
    if (!storage.was_gradient_cleared(parameter, *version)) {
      // The preview already includes the sum.
      kept.add(parameter, *storage.gradient(parameter));
      sum.total.reset();
    }
    previewed.push_back(parameter);
    found_inf.push_back(sum.total && !sum.total->is_finite() ? 1 : 0);
  }
  if (previewed.empty()) return {};
  if (has_shards_)
    found_inf = distributed::values_of_ranks(
        context_, "is in mezzo::backward, with no step since a clip", found_inf);
  params::multiply_each(kept.gradients(), divisor_);
  kept.install(context_);

  Tensors overflowed;
  for (size_t i = 0; i < found_inf.size(); ++i) {
    if (found_inf[i] != 0) overflowed.push_back(previewed[i % previewed.size()]);
  }
  return overflowed;
}

void Accumulator::publish(const Tensors& parameters) {
  if (!context_.job.is_distributed()) return;
  const compat::PlainOps plain;
  for (const at::Tensor& parameter : parameters) {
    params::GradientSum& sum = context_.training(parameter).sum;
    if (!sum.total || sum.total->ordinary.defined()) continue;
    if (!sum.readable_parts) {
      sum.readable_parts = std::make_shared<params::GradientParts>();
      sum.readable = context_.sharded_tensors.make<zero::PendingSum>(parameter, sum.readable_parts)
                         ->unsharded()
                         .proxy(parameter);
    }
    *sum.readable_parts = *sum.total;
  }
}

at::Tensor Accumulator::sum_of(const at::Tensor& parameter) {
  const params::TrainingState* training = context_.find_training(parameter);
  if (training == nullptr || !training->sum.total) return {};
  if (training->sum.readable.defined() && !training->sum.total->ordinary.defined())
    return training->sum.readable;
  const compat::PlainOps plain;
  return context_.storage_of(parameter).sum_as_tensor(parameter, *training->sum.total);
}

void Accumulator::set_sum(const at::Tensor& parameter, const at::Tensor& sum) {
  if (!parameter.defined()) return;
  const compat::PlainOps plain;
  std::optional<params::GradientParts>& total = context_.training(parameter).sum.total;
  total.reset();
  if (sum.defined()) total = context_.storage_of(parameter).sum_from_tensor(parameter, sum);
}

}  // namespace mezzo::detail::session
