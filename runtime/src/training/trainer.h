#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "mezzo/training.h"
#include "training/loss_scaler.h"
#include "training/overflow_marks.h"
#include "training/step_ledger.h"

namespace mezzo::detail {

/// The state that ties 16-bit backward passes to optimizer steps. It is keyed by parameter and
/// knows no model or optimizer. Threads take turns.
class Trainer {
 public:
  /// With no policy the loss is not scaled, but gradients are still checked.
  explicit Trainer(const std::optional<kernels::LossScalePolicy>& policy);

  /// Calls `run(seeds)`, which must be LibTorch's backward from `roots`. An undefined seed is 1.
  void backward(const std::vector<at::Tensor>& roots, std::vector<at::Tensor> seeds,
                const std::function<void(const std::vector<at::Tensor>&)>& run);

  StepResult step(torch::optim::Optimizer& optimizer, std::optional<double> max_norm);

  double loss_scale();
  int64_t skipped_steps();

 private:
  std::unique_lock<std::recursive_mutex> take_turn(const char* caller);

  // An optimizer's own step may call mezzo::step on one that it wraps.
  std::recursive_mutex mutex_;
  std::optional<LossScaler> scaler_;
  OverflowMarks marks_;
  StepLedger ledger_;
};

/// The one behind the free functions.
std::unique_ptr<Trainer>& default_trainer();

}  // namespace mezzo::detail
