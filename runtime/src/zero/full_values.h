// Between shards and the whole tensors that files hold.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>
#include <torch/optim/optimizer.h>

#include <vector>

namespace mezzo::detail::zero {

class Context;

/// The fp32 values of a parameter that is or was sharded, maybe as a stand-in. Undefined for any
/// other tensor.
at::Tensor sharded_masters_of(Context& context, const at::Tensor& tensor);

/// Those, or the values of any other stand-in, as an ordinary tensor. Else undefined.
at::Tensor full_copy_of(Context& context, const at::Tensor& tensor, bool on_host);

/// Moves the state of replicated parameters to their device, from the one that a file named.
void bring_state_home(Context& context, const torch::optim::Optimizer& optimizer);

/// If `parameter` is sharded, a stand-in that keeps only this rank's slice of `values`, and else
/// `values`. All ranks must call it alike.
at::Tensor held_like(Context& context, const at::Tensor& parameter, at::Tensor values);

/// Calls `read`, which may give `tensors` other memory, while the sharded ones are fp32. They
/// then take what they were given, and stay on their device. If `read` throws on any rank, sharded
/// ones are left as they were.
void load_on_all_ranks(Context& context, const std::vector<at::Tensor>& tensors,
                       c10::function_ref<void()> read);

}  // namespace mezzo::detail::zero
