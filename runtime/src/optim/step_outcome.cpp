#include "optim/step_outcome.h"

#include "torch_compat/streams.h"

namespace mezzo::detail::optim {

StepOutcome::StepOutcome(const env::DeviceSummary& summary) : host_bytes_(summary.bytes()) {
  const c10::Device device = host_bytes_.device();
  if (device.is_cpu()) return;
  host_bytes_ = host_bytes_.to(c10::kCPU, c10::kByte, /*non_blocking=*/true);
  copied_ = compat::event_on(compat::current_stream(device));
}

bool StepOutcome::has_arrived() const { return !copied_ || copied_->query(); }

kernels::GradientSummary StepOutcome::wait() {
  const std::lock_guard lock(mutex_);
  if (copied_) compat::wait_for_event(*copied_);
  const auto summary = *static_cast<const kernels::GradientSummary*>(host_bytes_.const_data_ptr());
  if (summary.culprit >= 0) {
    for (auto undo = undo_.rbegin(); undo != undo_.rend(); ++undo) (*undo)();
  }
  undo_.clear();
  return summary;
}

void StepOutcome::if_skipped(std::function<void()> undo) {
  const std::lock_guard lock(mutex_);
  undo_.push_back(std::move(undo));
}

}  // namespace mezzo::detail::optim
