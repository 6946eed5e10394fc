#pragma once

#include "amp/trainer.h"

namespace mezzo::detail::amp {

class Context;

/// The result of one call of a closure. It is also thrown to abandon the optimizer's step, and is
/// no std::exception so that the optimizer does not catch it.
struct Evaluation {
  at::Tensor loss;
  bool failed;  ///< Some backward pass had no finite gradient.
};

/// Whether `step(closure)` is `closure()` and then `step()`.
bool evaluates_once(const torch::optim::Optimizer& optimizer);

/// Calls `closure` with gradients on, and every backward pass checked.
Evaluation evaluate_closure(Trainer& trainer, const torch::optim::Optimizer::LossClosure& closure);

/// Runs `optimizer.step(closure)` for an optimizer that may evaluate many times, and checks every
/// backward pass. Skips the step if the first evaluation fails. `closure` is not null.
at::Tensor closure_step(Context& context, Trainer& trainer, torch::optim::Optimizer& optimizer,
                        const torch::optim::Optimizer::LossClosure& closure);

}  // namespace mezzo::detail::amp
