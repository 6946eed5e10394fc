// An optimizer's options, state and pending gradients, on their way to and from a checkpoint.
#pragma once

#include <torch/optim/optimizer.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/context.h"
#include "checkpoint/manifest.h"
#include "checkpoint/named_weights.h"
#include "checkpoint/optimizer_kinds.h"
#include "checkpoint/tensors.h"

namespace mezzo::detail::checkpoint {

/// `weights` must name every parameter of the optimizer.
OptimizerRecord store_optimizer(const torch::optim::Optimizer& optimizer, const Weights& weights,
                                const std::vector<at::Tensor>& pending_gradients,
                                bool with_own_archive, TensorList& list);

/// That of the first parameter.
c10::Device device_of(const torch::optim::Optimizer& optimizer);

/// Reads and checks new state, and changes nothing until it is applied.
class OptimizerUpdate {
 public:
  /// Without `strict`, parameters that only one side has are passed over.
  OptimizerUpdate(Context& context, torch::optim::Optimizer& optimizer, const Weights& weights,
                  const OptimizerRecord& saved, TensorReader& reader, bool strict);

  /// One tensor for each of the optimizer's parameters, in order.
  const std::vector<at::Tensor>& pending_gradients() const { return pending_gradients_; }

  /// Throws only from the load() of a program's own class, and then has changed nothing.
  void apply();

 private:
  using Parameters = std::map<std::string, at::Tensor>;
  using StateSlot = std::unique_ptr<torch::optim::OptimizerParamState>;

  void check_class(const OptimizerRecord& saved, bool strict) const;
  void prepare_state(const OptimizerRecord& saved, const Parameters& named, TensorReader& reader);
  void prepare_gradients(const OptimizerRecord& saved, const Parameters& named,
                         TensorReader& reader);

  Context& context_;
  torch::optim::Optimizer& optimizer_;
  const OptimizerKind* kind_;
  std::optional<std::string> own_archive_;
  std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> options_;
  std::map<void*, StateSlot> states_;
  /// Parameters that had no state yet when they were saved.
  std::vector<void*> stateless_;
  std::vector<at::Tensor> pending_gradients_;
};

}  // namespace mezzo::detail::checkpoint
