// Between shards and the whole tensors that files hold.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>
#include <torch/optim/optimizer.h>

#include <vector>

namespace mezzo::detail::zero {

class Context;

/// Moves the state of replicated parameters to their device, from the one that a file named.
void bring_state_home(Context& context, const torch::optim::Optimizer& optimizer);

/// Calls `read`, which may give `tensors` other memory, while the sharded ones are fp32. They
/// then take what they were given, and stay on their device. If `read` throws on any rank, sharded
/// ones are left as they were.
void load_on_all_ranks(Context& context, const std::vector<at::Tensor>& tensors,
                       c10::function_ref<void()> read);

}  // namespace mezzo::detail::zero
