#pragma once

#include "amp/trainer.h"

namespace mezzo::detail::amp {

class Context;

/// Also thrown through the optimizer's step, to leave it. So it is no std::exception.
struct Evaluation {
  at::Tensor loss;
  bool failed;  ///< Some backward pass had no finite gradient.
};

/// Whether `step(closure)` is `closure()` and then `step()`.
bool evaluates_once(const torch::optim::Optimizer& optimizer);

/// Calls `closure` with gradients on, and every backward pass checked.
Evaluation evaluate_closure(Trainer& trainer, const torch::optim::Optimizer::LossClosure& closure);

/// `optimizer.step(closure)` for any other optimizer, with every backward pass checked. If the
/// first evaluation has no finite gradient the step is skipped. `closure` is not null.
at::Tensor closure_step(Context& context, Trainer& trainer, torch::optim::Optimizer& optimizer,
                        const torch::optim::Optimizer::LossClosure& closure);

}  // namespace mezzo::detail::amp
