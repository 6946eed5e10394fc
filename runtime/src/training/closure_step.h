#pragma once

#include "training/trainer.h"

namespace mezzo::detail {

/// `optimizer.step(closure)`, with every backward pass checked. If the first evaluation has no
/// finite gradient the step is skipped. `closure` is not null.
at::Tensor closure_step(Trainer& trainer, torch::optim::Optimizer& optimizer,
                        const torch::optim::Optimizer::LossClosure& closure);

}  // namespace mezzo::detail
