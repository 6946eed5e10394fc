#include "params/buffer_journal.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "env/backends.h"
#include "params/param_state.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::params {
namespace {

kernels::CopyItem undo_of(const at::Tensor& buffer, const at::Tensor& saved) {
  return {saved.const_data_ptr(), buffer.data_ptr(), static_cast<int64_t>(buffer.nbytes())};
}

}  // namespace

bool BufferJournal::Entry::describes(const at::Tensor& buffer) const {
  return saved.defined() && memory == buffer.const_data_ptr() &&
         (ignores_version || version == buffer._version()) && saved.sizes() == buffer.sizes();
}

void BufferJournal::add_model(const torch::nn::Module& model) {
  const std::lock_guard lock(mutex_);
  add_buffers(model, {});
  is_in_forward_ = false;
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
    BufferState& state = buffers_[buffer];
    const bool is_new = !std::exchange(state.owner, compat::WeakTensor(owner));
    if (is_new && state.is_watched(buffer)) state.watch.restart(buffer, probe_budget_);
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

void BufferJournal::update_entry(const at::Tensor& buffer, BufferState& state) {
  Entry& entry = state.entry;
  state.watch.look_at_version(buffer);
  // A forward pass that has written unseen before is doing so again.
  if (state.has_open_entry() && is_in_forward_ && state.watch.has_habit())
    entry.version = buffer._version();
  if (state.has_open_entry() && entry.describes(buffer)) return;
  const bool is_in_forward = is_in_forward_ && state.has_open_entry();
  entry = {state.watch.values_to_keep(buffer, is_in_forward), buffer.const_data_ptr(),
           buffer._version(), *state.owner};
  has_entries_ = true;
  // A running average may also take in its batch after the step.
  if (!is_in_forward_ && state.watch.is_on() && last_decision_ &&
      last_decision_->bytes().device() == buffer.device() && !has_same_bytes(entry.saved, buffer)) {
    env::Kernels(buffer.device())->restore({undo_of(buffer, entry.saved)}, last_decision_->get());
  }
}

void BufferJournal::save_watched() {
  const std::lock_guard lock(mutex_);
  buffers_.for_each([&](const at::Tensor& buffer, BufferState& state) {
    if (state.is_watched(buffer) && (state.watch.is_on() || state.has_open_entry()))
      update_entry(buffer, state);
  });
  is_in_forward_ = true;
}

void BufferJournal::before_write(const WrittenBuffer& write) {
  const at::Tensor& buffer = write.buffer;
  if (buffer.layout() != c10::kStrided || buffer.is_inference()) return;
  const std::lock_guard lock(mutex_);
  BufferState& state = buffers_[buffer];
  Entry& entry = state.entry;
  has_entries_ = true;
  if (state.is_watched(buffer)) {
    update_entry(buffer, state);
    if (!entry.has_seen_write) state.watch.look(buffer);
  } else if (entry.is_decided || !entry.describes(buffer)) {
    const c10::NoGradGuard no_grad;
    entry = {buffer.clone(), buffer.const_data_ptr(), buffer._version(), {}};
  }
  if (std::exchange(entry.has_seen_write, true)) return;
  entry.owner = compat::WeakTensor(write.owner);
  entry.is_statistic = write.is_statistic;
}

void BufferJournal::after_write(const at::Tensor& buffer) {
  const std::lock_guard lock(mutex_);
  BufferState* state = buffers_.find(buffer);
  if (state == nullptr || buffer.is_inference()) return;
  state->entry.version = buffer._version();
  state->watch.note_seen_write(buffer);
}

void BufferJournal::guard(const WrittenBuffer& write) {
  const std::lock_guard lock(mutex_);
  buffers_[write.buffer].guard = Guard{compat::WeakTensor(write.owner), write.is_statistic};
  before_write(write);
  buffers_[write.buffer].entry.ignores_version = !write.is_statistic;
}

void BufferJournal::renew_guards() {
  const std::lock_guard lock(mutex_);
  probe_budget_ = BufferWatch::kProbeBudget;
  buffers_.for_each([&](const at::Tensor& buffer, BufferState& state) {
    if (!state.is_watched(buffer)) return;
    if (!state.entry.describes(buffer) || !state.entry.has_seen_write) state.entry = {};
    state.watch.restart(buffer, probe_budget_);
  });
  is_in_forward_ = false;
  save_guarded();
}

void BufferJournal::save_guarded() {
  buffers_.for_each([&](const at::Tensor& buffer, const BufferState& state) {
    if (state.guard) guard({buffer, state.guard->owner.lock(), state.guard->is_statistic});
  });
}

void BufferJournal::end_step(const std::vector<at::Tensor>& parameters,
                             const env::DeviceValue<kernels::GradientSummary>& summary) {
  const std::lock_guard lock(mutex_);
  if (!has_entries_ && !has_buffers_) return;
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
  if (!has_entries_ && !has_buffers_) return;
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
    if (state.is_watched(buffer) && state.has_open_entry()) {
      update_entry(buffer, state);
      if (!entry.has_seen_write) state.watch.look(buffer);
    }
    if (!entry.saved.defined() || compat::is_proxy(buffer) || !entry.describes(buffer)) return;
    const bool is_unchanged = !entry.has_seen_write && has_same_bytes(entry.saved, buffer);
    const kernels::CopyItem undo = undo_of(buffer, entry.saved);
    if (entry.is_statistic && env::is_flat_fp32(buffer, device)) {
      statistics.push_back(undo);
      statistics_values.push_back({buffer.const_data_ptr(), nullptr, buffer.numel()});
    }
    const at::Tensor owner = entry.owner.lock();
    if (!is_ours(owner.defined() && owner.requires_grad() ? owner : at::Tensor())) {
      // The forward pass may not have been this model's at all.
      const bool may_be_written = entry.has_seen_write || state.watch.has_changed() ||
                                  (state.watch.has_habit() && !is_unchanged);
      if (!may_be_written) entry = {};
      return;
    }
    entry.is_decided = true;
    if (is_unchanged) return;
    if (buffer.device() == device && buffer.strides() == entry.saved.strides()) {
      ours.push_back(undo);
    } else if (summary.read().culprit >= 0) {
      buffer.data().copy_(entry.saved);
    }
  });

  if (!ours.empty()) env::Kernels(device)->restore(ours, summary.get());
  if (!statistics.empty()) {
    const env::Kernels kernels(device);
    const env::DeviceValue<kernels::GradientSummary> health(device);
    kernels->rescale(statistics_values, kernels::Dtype::fp32, {}, /*max_norm=*/0, health.get());
    kernels->restore(statistics, health.get());
  }
  last_decision_ = summary;
  save_guarded();
  if (is_in_forward_.exchange(false)) end_watches();
}

void BufferJournal::end_watches() {
  probe_budget_ = BufferWatch::kProbeBudget;
  buffers_.for_each([&](const at::Tensor& buffer, BufferState& state) {
    if (!state.is_watched(buffer) || state.has_open_entry()) return;
    state.watch.look_at_version(buffer);
    state.watch.end_update(buffer, probe_budget_);
  });
}

void BufferJournal::start_update() {
  const std::lock_guard lock(mutex_);
  if (has_buffers_ && !is_in_forward_) save_watched();
  if (!has_entries_) return;
  buffers_.for_each([](const at::Tensor& /*buffer*/, BufferState& state) {
    if (state.entry.is_decided) state.entry = {};
  });
}

}  // namespace mezzo::detail::params
