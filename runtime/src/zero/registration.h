// Registers parameters for distributed training. On one rank with no offloading, these do nothing.
#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <vector>

#include "params/param_state.h"

namespace mezzo::detail::zero {

class Context;

/// Whether the program has asked for 16-bit weights itself, and so casts for them.
enum class Lowering { unasked, asked };

/// Broadcasts rank 0's weights and buffers, and shards the weights as `options` ask.
///  All ranks call it; repeating a call does nothing.
void register_model(Context& context, const torch::nn::Module& model, const config::Zero& options,
                    params::Priority priority, Lowering lowering = Lowering::unasked);

/// Call it before a clip or a step. It registers the parameters that are in no known model, in the
/// type that they have, and then runs a state sync. `activity` and `key` are as in Request.
void prepare_parameters(Context& context, std::string_view activity,
                        const std::vector<at::Tensor>& parameters, const config::Zero& options,
                        uint64_t key = 0, uint64_t rates = 0);

/// prepare_parameters() for a clip. One by norm takes no round if the gradients are as the last
/// backward pass left them. A rank that has changed them alone is then named at its next request.
void prepare_clip(Context& context, const std::vector<at::Tensor>& parameters,
                  const config::Zero& options, bool is_by_norm);

/// prepare_parameters() for an optimizer's step. Throws mezzo::Error if a parameter is sharded and
/// mezzo has no sharded update for that optimizer. `updates` is false for a micro-batch that is
/// only accumulated.
void prepare_step(Context& context, const torch::optim::Optimizer& optimizer,
                  const config::Zero& options, bool updates = true);

}  // namespace mezzo::detail::zero
