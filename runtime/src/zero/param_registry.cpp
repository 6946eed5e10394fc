#include "zero/param_registry.h"

#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <unordered_set>

#include "mezzo/error.h"
#include "params/model_registry.h"
#include "torch_compat/weak_tensor.h"
#include "zero/context.h"

namespace mezzo::detail::zero {
namespace {

class GradientHook : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(Context& context, std::weak_ptr<ParamState> state)
      : context_(context), state_(std::move(state)) {}

  void operator()(const at::Tensor& parameter) override {
    const std::shared_ptr<ParamState> state = state_.lock();
    if (!state) return;
    if (state->on_gradient) return state->on_gradient();
    if (state->is_sharded()) {
      throw Error(params::describe_parameter(context_, parameter, 0) +
                  " is sharded, and got a gradient from a backward pass that is not "
                  "mezzo's.\nCall mezzo::backward or the engine's, and not from inside another.");
    }
    state->owes_average = true;
  }

 private:
  Context& context_;
  std::weak_ptr<ParamState> state_;
};

}  // namespace

std::shared_ptr<ParamState> ParamRegistry::find(const at::Tensor& parameter) {
  if (!in_use()) return nullptr;
  const std::lock_guard lock(mutex_);
  const std::weak_ptr<ParamState>* state = by_parameter_.find(parameter);
  return state != nullptr ? state->lock() : nullptr;
}

std::shared_ptr<ParamState> ParamRegistry::find_sharded(const at::Tensor& parameter) {
  std::shared_ptr<ParamState> state = find(parameter);
  return state && state->is_sharded() && !state->is_rebound(parameter) ? state : nullptr;
}

std::vector<std::shared_ptr<ParamState>> ParamRegistry::states() {
  const std::lock_guard lock(mutex_);
  return states_;
}

std::shared_ptr<ParamState> ParamRegistry::add(const at::Tensor& parameter) {
  auto state = std::make_shared<ParamState>();
  state->parameter = compat::WeakTensor(parameter);
  torch::autograd::impl::set_post_acc_grad_hooks(parameter,
                                                 std::make_unique<GradientHook>(context_, state));
  const std::lock_guard lock(mutex_);
  in_use_ = true;
  state->number = next_number_++;
  states_.push_back(state);
  by_parameter_[parameter] = state;
  return state;
}

void ParamRegistry::remove(const std::vector<std::shared_ptr<ParamState>>& gone) {
  if (gone.empty()) return;
  const std::unordered_set<std::shared_ptr<ParamState>> set(gone.begin(), gone.end());
  const std::lock_guard lock(mutex_);
  const auto is_gone = [&](const auto& state) { return set.count(state) != 0; };
  states_.erase(std::remove_if(states_.begin(), states_.end(), is_gone), states_.end());
}

std::vector<at::Tensor> sharded_among(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> sharded;
  std::copy_if(parameters.begin(), parameters.end(), std::back_inserter(sharded),
               [&](const at::Tensor& each) { return is_sharded(context, each); });
  return sharded;
}

bool is_sharded(Context& context, const at::Tensor& parameter) {
  return compat::is_proxy(parameter) && context.param_registry.find_sharded(parameter) != nullptr;
}

}  // namespace mezzo::detail::zero
