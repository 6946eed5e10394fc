#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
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

/// Finds per-optimizer state by the optimizer's first parameter, since the program may rebuild the
/// optimizer itself.
class OptimizerStates {
 public:
  /// `config` must outlive it.
  explicit OptimizerStates(Context& context, const config::Config& config)
      : context_(context), config_(config) {}

  const std::shared_ptr<OptimizerState>& of(const torch::optim::Optimizer& optimizer);

  /// Notes that `optimizer` steps `parameters`, and returns those that last belonged to another
  /// state. Throws mezzo::Error if two optimizers take turns on one parameter.
  std::vector<at::Tensor> hold(const std::vector<at::Tensor>& parameters,
                               const torch::optim::Optimizer& optimizer);
  /// The next hold() of these parameters counts as no change of optimizer.
  void forget_turns(const std::vector<at::Tensor>& parameters);
  void renumber(OptimizerState& state, int number);
  /// Null if no optimizer has stepped `parameter`.
  OptimizerState* holder_of(const at::Tensor& parameter);
  std::vector<at::Tensor> held_by(const OptimizerState& state);
  /// Includes every state with pending micro-batches, even if its parameters are gone.
  const std::vector<std::shared_ptr<OptimizerState>>& all() const { return all_; }

 private:
  Context& context_;
  const config::Config& config_;
  int count_ = 0;
  std::vector<std::shared_ptr<OptimizerState>> all_;
};

}  // namespace mezzo::detail::session
