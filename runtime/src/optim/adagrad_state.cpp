#include "optim/adagrad_state.h"

#include <torch/optim/adagrad.h>

#include "env/backends.h"

namespace mezzo::detail::optim {

void widen_adagrad_state(torch::optim::Optimizer& optimizer) {
  const auto* defaults = dynamic_cast<const torch::optim::AdagradOptions*>(&optimizer.defaults());
  if (defaults == nullptr) return;
  const double initial = defaults->initial_accumulator_value();
  for (auto& [key, slot] : optimizer.state()) {
    auto* state = dynamic_cast<torch::optim::AdagradParamState*>(slot.get());
    if (state == nullptr || !env::is_16_bit(state->sum().scalar_type())) continue;
    const at::Tensor sum = state->sum();
    state->sum(sum.to(c10::kFloat));
    // The initial value was rounded too.
    if (state->step() == 0) state->sum().masked_fill_(sum.eq(sum.new_full({}, initial)), initial);
  }
}

}  // namespace mezzo::detail::optim
