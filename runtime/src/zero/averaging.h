// Averages the gradients of replicated parameters, and those that a backward pass has left local.
#pragma once

#include <optional>
#include <vector>

#include "env/device_value.h"
#include "params/param_state.h"
#include "zero/reducer.h"

namespace mezzo::detail::zero {

class Context;

/// Describes how a parameter's gradient is reduced. Empty if it cannot go in a bucket. `is_scaled`
/// says that the gradient has a loss scale; without one it is never sent as fp16.
std::optional<ReducedGradient> reduction_of(const params::ParamState& state,
                                            const at::Tensor& parameter, bool is_scaled);

/// Gives a replicated parameter a gradient of zeros, if it has none.
at::Tensor& defined_gradient_of(const at::Tensor& parameter);

/// Gives a replicated parameter a dense fp32 gradient in its own layout, and returns that flat.
at::Tensor flat_gradient_of(const at::Tensor& parameter);

/// Averages the gradient of a replicated parameter that cannot go in a bucket, such as a double.
void average_alone(Context& context, const at::Tensor& parameter);

/// What to do with the full gradients that stage 1 keeps on each rank while it accumulates.
enum class LocalParts { reduce, keep };

/// Averages any gradients of `parameters` that still differ between the ranks. Call it after a
/// state sync. It sends nothing if they are all averaged already.
void reduce_gradients(Context& context, const std::vector<at::Tensor>& parameters,
                      LocalParts local_parts = LocalParts::reduce);

/// Makes all ranks reach the same step decision. If a gradient was averaged late, only one rank has
/// its found_inf flag set, and the program may have made the values finite since.
void agree_on_found_inf(Context& context, const env::DeviceSummary& summary);

/// Whether reduce_gradients() would have to reduce a sharded gradient.
bool has_local_parts(Context& context, const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::zero
