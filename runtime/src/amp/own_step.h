#pragma once

#include <torch/optim/optimizer.h>

namespace mezzo::detail::amp {

class Context;

/// Runs `optimizer.step(closure)` on the fp32 masters. `closure` still sees 16-bit weights.
at::Tensor own_step(Context& context, torch::optim::Optimizer& optimizer,
                    const torch::optim::Optimizer::LossClosure& closure = nullptr);

/// Throws mezzo::Error for a 16-bit parameter that has no master.
void require_master(Context& context, const at::Tensor& parameter, size_t index);

}  // namespace mezzo::detail::amp
