// Gradients of replicated members, and those that a deferred pass has left unaveraged.
#pragma once

#include <optional>
#include <vector>

#include "env/device_value.h"
#include "params/param_state.h"
#include "zero/reducer.h"

namespace mezzo::detail::zero {

class Context;

/// How a member's gradient travels in a pass. Nothing if no bucket can take it.
/// `is_scaled` says that it has a loss scale, without which fp16 will not do.
std::optional<ReducedGradient> share_of(const params::ParamState& state,
                                        const at::Tensor& parameter, bool is_scaled);

/// Gives a replicated parameter a gradient of zeros, if it has none.
at::Tensor& defined_gradient_of(const at::Tensor& parameter);

/// Gives a replicated parameter a dense fp32 gradient in its own layout, and returns that flat.
at::Tensor flat_gradient_of(const at::Tensor& parameter);

/// For a replicated parameter that no bucket can take.
void average_alone(Context& context, const at::Tensor& parameter);

/// What to do with the full gradients that stage 1 keeps on each rank while it accumulates.
enum class LocalParts { reduce, keep };

/// Makes the gradients of `parameters` those of the whole batch. It follows a state sync, and costs
/// nothing if they already are.
void reduce_gradients(Context& context, const std::vector<at::Tensor>& parameters,
                      LocalParts local_parts = LocalParts::reduce);

/// A gradient that was averaged late has its overflow mark on one rank, and the program may have
/// made its values finite since.
void agree_on_found_inf(Context& context, const env::DeviceSummary& summary);

/// Whether reduce_gradients() would have to send a sharded one.
bool has_local_parts(Context& context, const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::zero
