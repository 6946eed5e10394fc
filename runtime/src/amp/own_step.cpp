#include "amp/own_step.h"

#include <utility>
#include <vector>

#include "amp/context.h"
#include "mezzo/error.h"
#include "optim/adagrad_state.h"
#include "optim/parameters.h"
#include "params/param_registry.h"

namespace mezzo::detail::amp {

at::Tensor own_step(Context& context, torch::optim::Optimizer& optimizer,
                    const torch::optim::Optimizer::LossClosure& closure) {
  if (!context.masters.in_use()) return optimizer.step(closure);
  optim::widen_adagrad_state(optimizer);
  const std::vector<at::Tensor> parameters = optim::parameters_of(optimizer);
  std::vector<at::Tensor> widened = context.masters.widen(parameters);
  const auto in_16_bits = [&] {
    context.masters.narrow(std::exchange(widened, {}));
    at::Tensor loss = closure();
    widened = context.masters.widen(parameters);
    return loss;
  };
  at::Tensor loss;
  try {
    loss = closure ? optimizer.step(in_16_bits) : optimizer.step();
  } catch (...) {
    context.masters.narrow(widened);
    throw;
  }
  context.masters.narrow(widened);
  return loss;
}

void require_master(Context& context, const at::Tensor& parameter, size_t index) {
  if (context.storage_of(parameter).has_fp32_values(parameter)) return;
  throw Error(params::describe_parameter(context, parameter, index) +
              " has 16-bit weights and no fp32 master, so small updates would vanish.\nCall "
              "mezzo::lower_weights(model, type) in place of model->to(type), and on any clone "
              "that is trained.");
}

}  // namespace mezzo::detail::amp
