#pragma once

#include <torch/optim/optimizer.h>

#include <memory>

#include "mezzo/kernels/backend.h"
#include "optim/step_outcome.h"

namespace mezzo::detail::amp {

class Context;

/// Steps an Adam, AdamW, SGD, Adagrad, RMSprop, Lion or Lamb on mezzo's kernels, with its state
/// where its own step() keeps it.
///
/// Returns false, having done nothing, for any other optimizer or subclass, or if a tensor is not
/// dense fp32 on `device`. A 16-bit parameter's master stands in for it. It waits for `outcome`
/// only when the step has to create state.
bool try_fused_update(Context& context, torch::optim::Optimizer& optimizer, c10::Device device,
                      kernels::UpdateGate gate, const std::shared_ptr<optim::StepOutcome>& outcome);

}  // namespace mezzo::detail::amp
