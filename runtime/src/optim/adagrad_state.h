#pragma once

#include <torch/optim/optimizer.h>

namespace mezzo::detail::optim {

/// Converts Adagrad's 16-bit sums to fp32, and does nothing to other optimizers. Only Adagrad makes
/// its state in its constructor, in the type that the parameters have then.
void widen_adagrad_state(torch::optim::Optimizer& optimizer);

}  // namespace mezzo::detail::optim
