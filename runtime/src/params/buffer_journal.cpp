#include "params/buffer_journal.h"

#include <c10/core/GradMode.h>

#include <algorithm>

#include "env/backends.h"

namespace mezzo::detail::params {

bool BufferJournal::Entry::describes(const at::Tensor& buffer) const {
  return saved.defined() && memory == buffer.const_data_ptr() &&
         (ignores_version || version == buffer._version()) && saved.sizes() == buffer.sizes();
}

void BufferJournal::before_write(const WrittenBuffer& write) {
  const at::Tensor& buffer = write.buffer;
  if (buffer.layout() != c10::kStrided || buffer.is_inference()) return;
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[buffer];
  if (!entry.is_decided && entry.describes(buffer)) return;
  const c10::NoGradGuard no_grad;
  entry = {buffer.clone(), buffer.const_data_ptr(), buffer._version(),
           compat::WeakTensor(write.owner), write.is_statistic};
}

void BufferJournal::after_write(const at::Tensor& buffer) {
  const std::lock_guard lock(mutex_);
  if (Entry* entry = entries_.find(buffer)) entry->version = buffer._version();
}

void BufferJournal::guard(const WrittenBuffer& write) {
  const std::lock_guard lock(mutex_);
  guards_[write.buffer] = {compat::WeakTensor(write.owner), write.is_statistic};
  before_write(write);
  if (Entry* entry = entries_.find(write.buffer)) entry->ignores_version = !write.is_statistic;
}

void BufferJournal::renew_guards() {
  const std::lock_guard lock(mutex_);
  guards_.for_each([&](const at::Tensor& buffer, const Guard& kept) {
    guard({buffer, kept.owner.lock(), kept.is_statistic});
  });
}

void BufferJournal::end_step(const std::vector<at::Tensor>& parameters,
                             const env::DeviceValue<kernels::GradientSummary>& summary) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() == 0) return;
  ++steps_;
  for (const at::Tensor& parameter : parameters) last_steps_[parameter] = steps_;
  roll_back_if_skipped(summary, [&](const at::Tensor& owner) {
    const int64_t* owners_step = owner.defined() ? last_steps_.find(owner) : nullptr;
    return owners_step == nullptr || *owners_step == steps_;
  });
}

void BufferJournal::end_checked_pass(const std::vector<at::Tensor>& leaves, bool failed,
                                     c10::Device device) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() == 0) return;
  kernels::GradientSummary verdict;
  verdict.culprit = failed ? 0 : -1;
  env::DeviceValue<kernels::GradientSummary> summary(verdict);
  summary.move_to(device);
  roll_back_if_skipped(summary, [&](const at::Tensor& owner) {
    if (!owner.defined()) return failed || steps_ == 0;
    const auto is_owner = [&](const at::Tensor& leaf) { return leaf.is_same(owner); };
    return last_steps_.find(owner) == nullptr ||
           (failed && std::any_of(leaves.begin(), leaves.end(), is_owner));
  });
}

void BufferJournal::roll_back_if_skipped(const env::DeviceValue<kernels::GradientSummary>& summary,
                                         c10::function_ref<bool(const at::Tensor&)> is_ours) {
  const c10::Device device = summary.bytes().device();
  std::vector<kernels::CopyItem> ours, statistics;
  std::vector<kernels::GradientItem> statistics_values;
  entries_.for_each([&](const at::Tensor& buffer, Entry& entry) {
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
  entries_.for_each([](const at::Tensor& /*buffer*/, Entry& entry) {
    if (entry.is_decided) entry = {};
  });
}


}  // namespace mezzo::detail::params
