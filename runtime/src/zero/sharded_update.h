#pragma once

#include <torch/optim/optimizer.h>

#include <memory>

#include "env/device_value.h"
#include "optim/step_outcome.h"

namespace mezzo::detail::zero {

class Context;

/// Throws mezzo::Error if `optimizer` has sharded parameters, and mezzo has no kernel for it.
void require_shardable(Context& context, const torch::optim::Optimizer& optimizer);

/// Updates this rank's slice of each sharded parameter that has a gradient, and gathers the
/// resident ones. The gradients must be settled. All ranks call it.
void update_shards(Context& context, torch::optim::Optimizer& optimizer,
                   const env::DeviceSummary& summary, bool clips,
                   const std::shared_ptr<optim::StepOutcome>& outcome);

}  // namespace mezzo::detail::zero
