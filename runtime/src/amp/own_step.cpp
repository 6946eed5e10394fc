#include "amp/own_step.h"

#include <utility>
#include <vector>

#include "env/backends.h"
#include "mezzo/error.h"
#include "optim/adagrad_state.h"
#include "optim/parameters.h"
#include "params/masters.h"
#include "params/model_registry.h"

namespace mezzo::detail::amp {

at::Tensor own_step(torch::optim::Optimizer& optimizer,
                    const torch::optim::Optimizer::LossClosure& closure) {
  if (!params::masters().in_use()) return optimizer.step(closure);
  optim::widen_adagrad_state(optimizer);
  const std::vector<at::Tensor> parameters = optim::parameters_of(optimizer);
  std::vector<at::Tensor> widened = params::masters().widen(parameters);
  const auto in_16_bits = [&] {
    params::masters().narrow(std::exchange(widened, {}));
    at::Tensor loss = closure();
    widened = params::masters().widen(parameters);
    return loss;
  };
  at::Tensor loss;
  try {
    loss = closure ? optimizer.step(in_16_bits) : optimizer.step();
  } catch (...) {
    params::masters().narrow(widened);
    throw;
  }
  params::masters().narrow(widened);
  return loss;
}

void require_master(const at::Tensor& parameter, size_t index) {
  if (params::masters().find(parameter).defined() || !env::is_16_bit(parameter.scalar_type()))
    return;
  throw Error(params::describe_parameter(parameter, index) +
              " has 16-bit weights and no fp32 master, so small updates would vanish.\nCall "
              "mezzo::lower_weights(model, type) in place of model->to(type), and on any clone "
              "that is trained.");
}

}  // namespace mezzo::detail::amp
