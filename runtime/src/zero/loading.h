// Loads the full tensors that files hold into replicated and sharded parameters.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>
#include <torch/optim/optimizer.h>

#include <vector>

namespace mezzo::detail::zero {

class Context;

/// Moves the state of replicated parameters to their device, from the one that a file named.
void bring_state_home(Context& context, const torch::optim::Optimizer& optimizer);

/// Calls `read`, which may rebind `tensors`, while the sharded ones appear as fp32. Each rank then
/// keeps its shard of the loaded values, on the same device as before. If `read` throws on any
/// rank, the sharded tensors are left as they were.
void load_on_all_ranks(Context& context, const std::vector<at::Tensor>& tensors,
                       c10::function_ref<void()> read);

}  // namespace mezzo::detail::zero
