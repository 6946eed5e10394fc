// The calls that an audit counts as steps. With no audit, each only calls what it is given.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/optim/optimizer.h>

#include <vector>

#include "amp/trainer.h"
#include "optim/step_outcome.h"
#include "zero/backward_call.h"

namespace mezzo::detail::audit {

class Context;

using Closure = torch::optim::Optimizer::LossClosure;

void note_losses(Context& context, const std::vector<at::Tensor>& roots);

/// `trainer.step(...)`.
std::shared_ptr<optim::StepOutcome> watched_step(Context& context, amp::Trainer& trainer,
                                                 torch::optim::Optimizer& optimizer,
                                                 std::optional<double> max_norm,
                                                 at::Tensor* returned = nullptr);

/// For LibTorch's own step. Returns false if the audit withheld it.
bool watch_plain_step(Context& context, const torch::optim::Optimizer& optimizer,
                      c10::function_ref<void()> step);

/// `step` passes its argument to the optimizer. The first evaluation is the one that is recorded.
at::Tensor watch_closure_step(Context& context, const torch::optim::Optimizer& optimizer,
                              const Closure& closure,
                              c10::function_ref<at::Tensor(const Closure&)> step);

/// For updates by hand. These are steps only in a program that has not stepped an optimizer.
void watch_checked_backward(Context& context, const zero::BackwardCall& call,
                            c10::function_ref<void()> backward);
std::vector<at::Tensor> watch_grad(Context& context, const zero::BackwardCall& call,
                                   c10::function_ref<std::vector<at::Tensor>()> grad);

}  // namespace mezzo::detail::audit
