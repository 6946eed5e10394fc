#pragma once

#include "distributed/context.h"
#include "params/buffer_journal.h"
#include "params/masters.h"
#include "params/param_registry.h"
#include "params/param_state.h"
#include "params/param_storage.h"

namespace mezzo::detail::params {

/// Adds the parameter registry, the masters and the buffer journal. See Note [Contexts].
class Context : public distributed::Context {
 public:
  using distributed::Context::Context;

  ~Context() override { params.forget_training(*this); }

  ParamStorage& storage_of(const at::Tensor& parameter) {
    const ParamState* state = params.has_distributed() ? params.find(parameter) : nullptr;
    return state != nullptr && state->storage ? *state->storage : local_storage_;
  }

  TrainingState& training(const at::Tensor& parameter) { return params.training(*this, parameter); }
  /// Null if this context has not trained it.
  TrainingState* find_training(const at::Tensor& parameter) {
    return params.find_training(*this, parameter);
  }

  /// Records the names of a model's parameters and the owner of each of its buffers.
  void attach(const torch::nn::Module& model) {
    params.add_names(model);
    buffer_journal.add_model(model);
  }

  ParamRegistry& params = shared<ParamRegistry>();
  Masters& masters = shared<Masters>(params);
  BufferJournal& buffer_journal = shared<BufferJournal>(params);

 private:
  ParamStorage local_storage_{masters};
};

/// The context of the engine that updates `parameter`, or null if no engine does.
template <class Layer>
std::shared_ptr<Layer> engine_of(Layer& context, const at::Tensor& parameter) {
  return std::static_pointer_cast<Layer>(context.params.engine_of(parameter));
}

}  // namespace mezzo::detail::params
