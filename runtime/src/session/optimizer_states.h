#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <optional>
#include <vector>

#include "config/config.h"
#include "session/lr_scheduler.h"
#include "session/progress.h"

namespace mezzo::detail::session {

class Context;

/// One optimizer's counts and schedule.
struct OptimizerState {
  int number;
  Progress progress;
  LrScheduler rates;
};

/// An optimizer is known by its first parameter, since the object itself may be rebuilt.
class OptimizerStates {
 public:
  /// `config` must outlive it.
  explicit OptimizerStates(Context& context, const config::Config& config)
      : context_(context), config_(config) {}

  const std::shared_ptr<OptimizerState>& of(const torch::optim::Optimizer& optimizer);

  /// Notes that `optimizer` steps `parameters`, and returns those that another track held. Throws
  /// mezzo::Error if two optimizers take turns on one.
  std::vector<at::Tensor> hold(const std::vector<at::Tensor>& parameters,
                               const torch::optim::Optimizer& optimizer);
  /// Null if none has stepped it.
  OptimizerState* holder_of(const at::Tensor& parameter);
  std::vector<at::Tensor> held_by(const OptimizerState& state);

 private:
  Context& context_;
  const config::Config& config_;
  int count_ = 0;
};

}  // namespace mezzo::detail::session
