#include "params/buffer_journal.h"

#include <c10/core/GradMode.h>

#include <algorithm>

#include "env/backends.h"
#include "params/param_state.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::params {

bool BufferJournal::Entry::describes(const at::Tensor& buffer) const {
  return saved.defined() && memory == buffer.const_data_ptr() &&
         (ignores_version || version == buffer._version()) && saved.sizes() == buffer.sizes();
}

void BufferJournal::add_model(const torch::nn::Module& model) {
  const std::lock_guard lock(mutex_);
  add_buffers(model, {});
}

void BufferJournal::add_module(const torch::nn::Module& module) {
  const std::vector<at::Tensor> buffers = module.buffers();
  const std::lock_guard lock(mutex_);
  const auto is_new = [&](const at::Tensor& buffer) {
    return buffer.defined() && !is_attached(buffer);
  };
  if (std::any_of(buffers.begin(), buffers.end(), is_new)) add_buffers(module, {});
}

void BufferJournal::add_buffers(const torch::nn::Module& module, at::Tensor owner) {
  if (const auto parameters = module.parameters(); !parameters.empty()) owner = parameters.front();
  for (const at::Tensor& buffer : module.buffers(/*recurse=*/false)) {
    if (!buffer.defined()) continue;
    buffers_[buffer].owner = compat::WeakTensor(owner);
    has_buffers_ = true;
  }
  for (const auto& child : module.children()) add_buffers(*child, owner);
}

bool BufferJournal::is_attached(const at::Tensor& buffer) {
  const BufferState* state = buffers_.find(buffer);
  return state != nullptr && state->owner;
}

WrittenBuffer BufferJournal::buffer_behind(const at::Tensor& written) {
  const std::lock_guard lock(mutex_);
  if (is_attached(written)) return {written, buffers_[written].owner->lock()};
  WrittenBuffer found;
  // A view or a `.data()` alias has only its storage in common with the buffer.
  if (const c10::Storage& storage = compat::storage_as_it_is(written);
      storage && storage.use_count() > 1) {
    buffers_.for_each([&](const at::Tensor& buffer, const BufferState& state) {
      if (state.owner && compat::shares_storage(buffer, written))
        found = {buffer, state.owner->lock()};
    });
  }
  return found;
}

int64_t BufferJournal::last_step_of(const at::Tensor& parameter) {
  const ParamState* state = parameter.defined() ? params_.find(parameter) : nullptr;
  return state != nullptr ? state->last_step : 0;
}

void BufferJournal::before_write(const WrittenBuffer& write) {
  const at::Tensor& buffer = write.buffer;
  if (buffer.layout() != c10::kStrided || buffer.is_inference()) return;
  const std::lock_guard lock(mutex_);
  Entry& entry = buffers_[buffer].entry;
  has_entries_ = true;
  if (!entry.is_decided && entry.describes(buffer)) return;
  const c10::NoGradGuard no_grad;
  entry = {buffer.clone(), buffer.const_data_ptr(), buffer._version(),
           compat::WeakTensor(write.owner), write.is_statistic};
}

void BufferJournal::after_write(const at::Tensor& buffer) {
  const std::lock_guard lock(mutex_);
  if (BufferState* state = buffers_.find(buffer)) state->entry.version = buffer._version();
}

void BufferJournal::guard(const WrittenBuffer& write) {
  const std::lock_guard lock(mutex_);
  buffers_[write.buffer].guard = Guard{compat::WeakTensor(write.owner), write.is_statistic};
  before_write(write);
  buffers_[write.buffer].entry.ignores_version = !write.is_statistic;
}

void BufferJournal::renew_guards() {
  const std::lock_guard lock(mutex_);
  buffers_.for_each([&](const at::Tensor& buffer, const BufferState& state) {
    if (state.guard) guard({buffer, state.guard->owner.lock(), state.guard->is_statistic});
  });
}

void BufferJournal::end_step(const std::vector<at::Tensor>& parameters,
                             const env::DeviceValue<kernels::GradientSummary>& summary) {
  const std::lock_guard lock(mutex_);
  if (!has_entries_) return;
  ++steps_;
  for (const at::Tensor& parameter : parameters) params_.of(parameter).last_step = steps_;
  roll_back_if_skipped(summary, [&](const at::Tensor& owner) {
    const int64_t owners_step = last_step_of(owner);
    return owners_step == 0 || owners_step == steps_;
  });
}

void BufferJournal::end_checked_pass(const std::vector<at::Tensor>& leaves, bool failed,
                                     c10::Device device) {
  const std::lock_guard lock(mutex_);
  if (!has_entries_) return;
  kernels::GradientSummary decision;
  decision.culprit = failed ? 0 : -1;
  env::DeviceValue<kernels::GradientSummary> summary(decision);
  summary.move_to(device);
  roll_back_if_skipped(summary, [&](const at::Tensor& owner) {
    if (!owner.defined()) return failed || steps_ == 0;
    const auto is_owner = [&](const at::Tensor& leaf) { return leaf.is_same(owner); };
    return last_step_of(owner) == 0 ||
           (failed && std::any_of(leaves.begin(), leaves.end(), is_owner));
  });
}

void BufferJournal::roll_back_if_skipped(const env::DeviceValue<kernels::GradientSummary>& summary,
                                         c10::function_ref<bool(const at::Tensor&)> is_ours) {
  const c10::Device device = summary.bytes().device();
  std::vector<kernels::CopyItem> ours, statistics;
  std::vector<kernels::GradientItem> statistics_values;
  buffers_.for_each([&](const at::Tensor& buffer, BufferState& state) {
    Entry& entry = state.entry;
    if (!entry.describes(buffer)) return;
    const kernels::CopyItem undo{entry.saved.const_data_ptr(), buffer.data_ptr(),
                                 static_cast<int64_t>(buffer.nbytes())};
    if (entry.is_statistic && env::is_flat_fp32(buffer, device)) {
      statistics.push_back(undo);
      statistics_values.push_back({buffer.const_data_ptr(), nullptr, buffer.numel()});
    }
    const at::Tensor owner = entry.owner.lock();
    if (!is_ours(owner.defined() && owner.requires_grad() ? owner : at::Tensor())) return;
    entry.is_decided = true;
    if (buffer.device() == device && buffer.strides() == entry.saved.strides()) {
      ours.push_back(undo);
    } else if (summary.read().culprit >= 0) {
      buffer.data().copy_(entry.saved);
    }
  });

  const env::Kernels kernels(device);
  if (!ours.empty()) kernels->restore(ours, summary.get());
  if (!statistics.empty()) {
    const env::DeviceValue<kernels::GradientSummary> health(device);
    kernels->rescale(statistics_values, kernels::Dtype::fp32, {}, /*max_norm=*/0, health.get());
    kernels->restore(statistics, health.get());
  }
  renew_guards();
}

void BufferJournal::start_update() {
  const std::lock_guard lock(mutex_);
  if (!has_entries_) return;
  buffers_.for_each([](const at::Tensor& /*buffer*/, BufferState& state) {
    if (state.entry.is_decided) state.entry = {};
  });
}

}  // namespace mezzo::detail::params
