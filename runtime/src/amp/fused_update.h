#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <vector>

#include "env/device_value.h"
#include "optim/step_outcome.h"

namespace mezzo::detail::amp {

class Context;

/// What an update does with the summary's clip factor.
enum class Clipping {
  none,
  as_read,
  /// It also stores the clipped gradients, which must be Gradients::are_flat_and_apart().
  in_place,
};

/// Steps an Adam, AdamW, SGD, Adagrad, RMSprop, Lion or Lamb on mezzo's kernels, with its state
/// where its own step() keeps it. The gradients must be reduced, and all ranks call it.
///
/// Returns the parameters that it handled, once for each time that the optimizer lists them. It
/// handles none for any other optimizer or subclass, nor one that is not dense fp32 on the
/// summary's device. It waits for `outcome` only when the step has to create state.
std::vector<at::Tensor> update_on_kernels(Context& context, torch::optim::Optimizer& optimizer,
                                          const env::DeviceSummary& summary, Clipping clipping,
                                          const std::shared_ptr<optim::StepOutcome>& outcome);

}  // namespace mezzo::detail::amp
