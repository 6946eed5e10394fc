#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <optional>
#include <vector>

#include "config/config.h"
#include "session/progress.h"
#include "session/rate_keeper.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail {

/// One optimizer's counts and schedule.
struct Track {
  int number;
  Progress progress;
  RateKeeper rates;
};

/// An optimizer is known by its first parameter, since the object itself may be rebuilt.
class Tracks {
 public:
  /// `config` must outlive it.
  explicit Tracks(const config::Config& config) : config_(config) {}

  const std::shared_ptr<Track>& of(const torch::optim::Optimizer& optimizer);

  /// Notes that `optimizer` steps `parameters`, and returns those that another track held. Throws
  /// mezzo::Error if two optimizers take turns on one.
  std::vector<at::Tensor> hold(const std::vector<at::Tensor>& parameters,
                               const torch::optim::Optimizer& optimizer);
  /// Null if none has stepped it.
  Track* holder_of(const at::Tensor& parameter);
  std::vector<at::Tensor> held_by(const Track& track);

 private:
  /// Who last stepped a parameter.
  struct Holder {
    std::shared_ptr<Track> track;
    const void* optimizer = nullptr;  ///< Only compared.
    /// Since the optimizer last changed, if it has.
    std::optional<int64_t> steps_held;
  };

  const config::Config& config_;
  int count_ = 0;
  WeakTensorMap<std::shared_ptr<Track>> tracks_;
  WeakTensorMap<Holder> holders_;
};

}  // namespace mezzo::detail
