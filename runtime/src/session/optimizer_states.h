#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <optional>
#include <vector>

#include "config/config.h"
#include "session/lr_scheduler.h"
#include "session/progress.h"
#include "torch_compat/weak_tensor.h"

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
  /// Who last stepped a parameter.
  struct Holder {
    std::shared_ptr<OptimizerState> state;
    const void* optimizer = nullptr;  ///< Only compared.
    /// Since the optimizer last changed, if it has.
    std::optional<int64_t> steps_held;
  };

  Context& context_;
  const config::Config& config_;
  int count_ = 0;
  compat::WeakTensorMap<std::shared_ptr<OptimizerState>> states_;
  compat::WeakTensorMap<Holder> holders_;
};

}  // namespace mezzo::detail::session
