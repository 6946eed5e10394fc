// Frozen weights that a file leaves out. Their checksums tell a load whether it has the same ones.
#pragma once

#include <torch/optim/optimizer.h>

#include <map>
#include <string>
#include <vector>

#include "checkpoint/context.h"
#include "checkpoint/named_weights.h"

namespace mezzo::detail::checkpoint {

/// By the weights' escaped names.
using Checksums = std::map<std::string, std::string>;

/// Removes the frozen parameters from `weights`, and returns them. One that was trained before it
/// was frozen stays, since no base model has its values. `optimizer` may be null.
Weights take_frozen(Context& context, Weights& weights, const torch::optim::Optimizer* optimizer);

/// They depend on the shapes and values alone: not on the device, strides, stage or precision.
Checksums checksums_of(Context& context, const Weights& frozen);

/// Removes from `weights` those that were left out of a file. With `strict`, it throws unless they
/// are all there and have the values that they had.
void pass_over_frozen(Context& context, Weights& weights, const Checksums& saved, bool strict);

}  // namespace mezzo::detail::checkpoint
