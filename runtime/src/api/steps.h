// The one path through a backward pass and a step, for engines and converted programs. A call goes
// straight to LibTorch if mezzo has nothing to add. Otherwise it goes through the context's
// session, if there is a config, and then its trainer.
#pragma once

#include <torch/optim/optimizer.h>

#include <optional>
#include <vector>

#include "amp/checked_pass.h"
#include "amp/scale_search.h"
#include "api/context.h"
#include "mezzo/training.h"
#include "zero/backward_call.h"

namespace mezzo::detail {

/// Whether a step will look at a pass's gradients, or the pass itself must make them finite.
enum class Pass { before_step, checked };

void run_backward(Context& context, Pass pass, zero::BackwardCall call,
                  const amp::RunBackward& run);

std::vector<at::Tensor> run_grad(Context& context, const zero::BackwardCall& call,
                                 const amp::GradientSource& run);

/// `returned` receives what the optimizer's own step returns, if that is called.
StepResult run_step(Context& context, torch::optim::Optimizer& optimizer,
                    std::optional<double> max_norm, at::Tensor* returned = nullptr);

/// Whether run_clipped_step() would do what an L2 clip of `parameters` and then a step do. All
/// ranks get the same answer.
bool can_clip_in_step(Context& context, const torch::optim::Optimizer& optimizer,
                      const std::vector<at::Tensor>& parameters);

GradientNorm run_clipped_step(Context& context, torch::optim::Optimizer& optimizer,
                              double max_norm);

/// `closure` may be null.
at::Tensor run_closure_step(Context& context, torch::optim::Optimizer& optimizer,
                            const torch::optim::Optimizer::LossClosure& closure);

}  // namespace mezzo::detail
