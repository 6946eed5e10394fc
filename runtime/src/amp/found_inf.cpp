#include "amp/found_inf.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <utility>

#include "amp/context.h"
#include "torch_compat/proxy.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::amp {

using kernels::MarkUpdate;

namespace {

void move_flags(const std::vector<at::Tensor>& sources, const std::vector<at::Tensor>& targets) {
  if (sources.empty()) return;
  at::_foreach_add_(targets, sources);
  at::_foreach_zero_(sources);
}

void note_gradient(params::FoundInf& record, const at::Tensor& stepped) {
  record.stepped_gradient = compat::WeakTensor(stepped);
  record.stepped_version = stepped._version();
}

int32_t* flag_on(params::FoundInf& record, c10::Device device) {
  at::Tensor &flag = record.flag, &carried = record.carried;
  if (!flag.defined()) flag = at::zeros({1}, at::TensorOptions(c10::kInt).device(device));
  if (flag.device() != device) {
    flag = flag.to(device);
    if (carried.defined()) carried = carried.to(device);
  }
  return flag.data_ptr<int32_t>();
}

}  // namespace

params::FoundInf* FoundInfFlags::find(const at::Tensor& leaf) {
  params::TrainingState* training = context_.find_training(leaf);
  return training != nullptr && training->found_inf.has_seen_backward ? &training->found_inf
                                                                      : nullptr;
}

void FoundInfFlags::clear() {
  for (const auto& [parameter, state] : context_.params.all()) {
    if (params::FoundInf* record = find(parameter)) *record = {};
  }
}

bool FoundInfFlags::was_overflow_discarded(const std::vector<at::Tensor>& leaves) {
  bool discarded = false;
  for (const at::Tensor& leaf : leaves) {
    params::FoundInf* record = find(leaf);
    if (record == nullptr || !record->flag.defined() || record->step != 0) continue;
    const at::Tensor& gradient = leaf.grad();
    if (compat::is_proxy(gradient)) continue;
    if (gradient.defined() && gradient._version() == record->version_after_backward) continue;
    if (record->flag.item<int32_t>() == 0) continue;
    if (gradient.defined() && (gradient.layout() != c10::kStrided || gradient.any().item<bool>()))
      continue;
    record->flag.zero_();
    discarded = true;
  }
  return discarded;
}

void FoundInfFlags::note_versions(const std::vector<at::Tensor>& leaves) {
  for (const at::Tensor& leaf : leaves) {
    if (leaf.grad().defined())
      context_.training(leaf).found_inf.version_after_backward = leaf.grad()._version();
  }
}

Gradients FoundInfFlags::before_backward(const std::vector<at::Tensor>& leaves, c10::Device home) {
  Gradients gradients(context_, home);
  for (const at::Tensor& leaf : leaves) {
    params::FoundInf& record = context_.training(leaf).found_inf;
    record.had_gradient = leaf.grad().defined();
    record.has_seen_backward = true;
    record.step = 0;
    if (record.had_gradient) gradients.add(leaf, flag_on(record, home), MarkUpdate::clear_if_zero);
  }
  return gradients;
}

Gradients FoundInfFlags::after_backward(const std::vector<at::Tensor>& leaves, c10::Device home) {
  Gradients gradients(context_, home);
  for (const at::Tensor& leaf : leaves) {
    if (!leaf.grad().defined()) continue;
    params::FoundInf& record = context_.training(leaf).found_inf;
    gradients.add(leaf, flag_on(record, home),
                  record.had_gradient ? MarkUpdate::merge : MarkUpdate::replace);
  }
  return gradients;
}

void FoundInfFlags::carry(const std::vector<at::Tensor>& parameters) {
  ++steps_;
  std::vector<at::Tensor> flags, carried;
  for (const at::Tensor& parameter : parameters) {
    params::FoundInf* record = find(parameter);
    // A flag is stale if no backward pass has come since the last step, or its gradient is gone.
    if (record == nullptr || !record->flag.defined() || record->step != 0) continue;
    record->step = steps_;
    if (!parameter.grad().defined()) continue;
    if (!record->carried.defined()) record->carried = at::zeros_like(record->flag);
    record->is_carrying = true;
    flags.push_back(record->flag);
    carried.push_back(record->carried);
  }
  move_flags(flags, carried);
}

void FoundInfFlags::take_back(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> flags, carried;
  for (const at::Tensor& parameter : parameters) {
    params::FoundInf* record = find(parameter);
    if (record == nullptr || !std::exchange(record->is_carrying, false)) continue;
    record->step = 0;
    flags.push_back(record->flag);
    carried.push_back(record->carried);
  }
  move_flags(carried, flags);
}

Gradients FoundInfFlags::at_step(const std::vector<at::Tensor>& parameters, c10::Device home) {
  ++steps_;
  Gradients gradients(context_, home);
  for (const at::Tensor& parameter : parameters) {
    params::FoundInf* record = find(parameter);
    if (record == nullptr || record->step == steps_) {
      gradients.add(parameter);
      continue;
    }
    // A second optimizer over the same gradient must skip too. But once the gradient has been
    // zeroed or set by hand, the flag describes values that are gone.
    const at::Tensor& gradient = parameter.grad();
    const bool outdated = record->step != 0 && (!record->stepped_gradient.is(gradient) ||
                                                record->stepped_version != gradient._version());
    const MarkUpdate otherwise = record->step != 0 ? MarkUpdate::clear_if_zero : MarkUpdate::keep;
    gradients.add(parameter, flag_on(*record, home), outdated ? MarkUpdate::replace : otherwise);
    record->step = steps_;
    note_gradient(*record, gradient);
  }
  return gradients;
}

void FoundInfFlags::note_stepped(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    if (params::FoundInf* record = find(parameter)) note_gradient(*record, parameter.grad());
  }
}

}  // namespace mezzo::detail::amp
