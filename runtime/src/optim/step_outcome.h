#pragma once

#include <c10/core/Event.h>

#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "env/device_value.h"

namespace mezzo::detail::optim {

/// Whether a step was skipped. The device decides, and the host learns it later.
class StepOutcome {
 public:
  /// Starts to copy the summary to the host, without waiting.
  explicit StepOutcome(const env::DeviceSummary& summary);
  StepOutcome(const StepOutcome&) = delete;
  StepOutcome& operator=(const StepOutcome&) = delete;
  virtual ~StepOutcome() = default;

  /// Whether wait() would return at once.
  virtual bool has_arrived() const;
  bool is_on_host() const { return !copied_; }

  /// If the step was skipped, the first call also runs the undo actions, the latest first.
  kernels::GradientSummary wait();
  bool skipped() { return wait().culprit >= 0; }

  /// Registers an action that undoes, if the step is skipped, what the host did in advance.
  void if_skipped(std::function<void()> undo);

 private:
  at::Tensor host_bytes_;
  std::optional<c10::Event> copied_;
  std::mutex mutex_;
  std::vector<std::function<void()>> undo_;
};

}  // namespace mezzo::detail::optim
