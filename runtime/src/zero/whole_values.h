// Between shards and the whole tensors that files hold.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <vector>

namespace mezzo::detail {

/// An ordinary tensor with the fp32 values of a stand-in, which are a parameter's masters.
at::Tensor whole_copy_of(const at::Tensor& stand_in, bool on_host);

/// If `parameter` is sharded, a stand-in that keeps only this rank's slice of `values`, and else
/// `values`. All ranks must call it alike.
at::Tensor held_like(const at::Tensor& parameter, at::Tensor values);

/// Calls `read`, which may give `tensors` other memory, while the sharded ones are fp32. Members
/// then take what they were given, and stay on their device. If `read` throws on any rank, sharded
/// ones are left as they were.
void load_on_all_ranks(const std::vector<at::Tensor>& tensors, c10::function_ref<void()> read);

}  // namespace mezzo::detail
