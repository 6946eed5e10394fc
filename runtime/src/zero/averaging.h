// Gradients of replicated members, and those that a deferred pass has left unaveraged.
#pragma once

#include <optional>
#include <vector>

#include "env/device_value.h"
#include "zero/param_state.h"
#include "zero/reducer.h"

namespace mezzo::detail::zero {

class Context;

/// How a member's gradient travels in a pass. Nothing if no bucket can take it.
/// `is_scaled` says that it has a loss scale, without which fp16 will not do.
std::optional<ReducedGradient> share_of(const ParamState& state, const at::Tensor& parameter,
                                        bool is_scaled);

/// Gives a replicated parameter a dense fp32 gradient in its own layout, and returns that flat.
at::Tensor flat_gradient_of(const at::Tensor& parameter);

/// For a replicated parameter that no bucket can take.
void average_alone(Context& context, const at::Tensor& parameter);

/// Makes the gradients of `parameters` those of the whole batch. It follows a roll call, and costs
/// nothing if they already are.
void reduce_gradients(Context& context, const std::vector<at::Tensor>& parameters);
/// The same for the replicated ones alone.
void reduce_replicated_gradients(Context& context, const std::vector<at::Tensor>& parameters);

/// A gradient that was averaged late has its overflow mark on one rank, and the program may have
/// made its values finite since.
void agree_on_found_inf(Context& context, const env::DeviceSummary& summary);

/// Whether reduce_gradients() would have to send a sharded one.
bool has_local_parts(Context& context, const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::zero
