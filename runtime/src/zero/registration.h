// How parameters become members. With one rank and nothing to offload, these do nothing.
#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <vector>

#include "params/param_state.h"

namespace mezzo::detail::zero {

class Context;

/// Whether the program has asked for 16-bit weights itself, and so casts for them.
enum class Lowering { unasked, asked };

/// Gives every rank the weights and buffers of rank 0, and shards as `options` ask. With settings
/// of 16 bits, sharded weights are lowered. All ranks call it; a second call does nothing.
void register_model(Context& context, const torch::nn::Module& model, const config::Zero& options,
                    params::Priority priority, Lowering lowering = Lowering::unasked);

/// For a clip or a step: adopts the parameters that are in no known model, in the type that they
/// have, and then takes a roll call. `activity` is as in Request.
void prepare_parameters(Context& context, std::string_view activity,
                        const std::vector<at::Tensor>& parameters, const config::Zero& options,
                        uint64_t rates = 0);

/// The same for an optimizer's. Throws mezzo::Error if they are sharded, and it cannot be.
void prepare_step(Context& context, const torch::optim::Optimizer& optimizer,
                  const config::Zero& options);

}  // namespace mezzo::detail::zero
