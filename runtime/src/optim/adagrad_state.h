#pragma once

#include <torch/optim/optimizer.h>

namespace mezzo::detail::optim {

/// Adagrad alone makes its state when it is built, in the type that the parameters have then. This
/// makes 16-bit sums fp32, and does nothing to any other optimizer.
void widen_adagrad_state(torch::optim::Optimizer& optimizer);

}  // namespace mezzo::detail::optim
