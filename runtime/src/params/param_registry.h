#pragma once

#include <torch/nn/module.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "params/param_state.h"
#include "params/param_storage.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::params {

class Context;

using ParamStates = std::vector<std::shared_ptr<ParamState>>;

/// Maps each parameter tensor to its ParamState, whose address is stable while the tensor lives.
/// The registry's lock guards only the look-up. The code that owns a field guards that field.
class ParamRegistry {
 public:
  /// find() returns null for an unknown parameter, and of() makes its state.
  ParamState* find(const at::Tensor& parameter);
  ParamState& of(const at::Tensor& parameter);
  /// The parameters that are still alive, in no particular order.
  std::vector<std::pair<at::Tensor, ParamState*>> all();
  /// Frees the states of tensors that are gone. Adding states does so now and then.
  void sweep();

  TrainingState* find_training(const env::Context& context, const at::Tensor& parameter);
  TrainingState& training(const env::Context& context, const at::Tensor& parameter);
  void forget_training(const env::Context& context);

  void add_names(const torch::nn::Module& model);
  bool has_names() const { return has_names_; }
  /// Empty if no attached model has this parameter.
  std::string name_of(const at::Tensor& parameter);

  void claim_for_engine(const std::vector<at::Tensor>& parameters,
                        const std::shared_ptr<env::Context>& engine);
  void release_engine(const env::Context& engine);
  bool has_other_engine_than(const env::Context& engine);
  /// The context of the live engine that updates `parameter`, or null.
  std::shared_ptr<env::Context> engine_of(const at::Tensor& parameter);

  /// Whether the ranks train any parameter together. Nothing in zero/ need be called before then.
  bool has_distributed() const { return has_distributed_; }
  /// The distributed parameters, in the same order on every rank. A state stays listed until its
  /// tensor is gone on every rank.
  ParamStates distributed();
  /// Null unless the parameter is distributed.
  std::shared_ptr<ParamState> find_distributed(const at::Tensor& parameter);
  std::shared_ptr<ParamState> add_distributed(const at::Tensor& parameter,
                                              std::unique_ptr<ParamStorage> storage);
  void remove_distributed(const ParamStates& gone);

 private:
  const std::shared_ptr<ParamState>& entry_of(const at::Tensor& parameter);

  std::recursive_mutex mutex_;
  compat::WeakTensorMap<std::shared_ptr<ParamState>> states_;
  std::atomic<bool> has_names_{false};
  std::vector<const env::Context*> engines_;
  std::atomic<bool> has_distributed_{false};
  ParamStates distributed_;
  uint64_t next_number_ = 0;
};

/// For messages: the parameter's name, or else its place and shape.
std::string describe_parameter(Context& context, const at::Tensor& parameter, size_t index);

}  // namespace mezzo::detail::params
