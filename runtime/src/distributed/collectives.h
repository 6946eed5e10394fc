// Blocking collectives. `activity` names the caller in error messages; see Request. They also work
// on one rank.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <string>
#include <string_view>
#include <vector>

namespace mezzo::detail::distributed {

class Context;

void wait_for_ranks(Context& context, std::string_view activity, uint64_t key = 0);

/// All-gathers host integers, in rank order. It does not wait for the device. `key` is a digest of
/// anything else that must match across the ranks.
std::vector<int64_t> values_of_ranks(Context& context, std::string_view activity,
                                     const std::vector<int64_t>& mine, uint64_t key = 0);
bool on_any_rank(Context& context, std::string_view activity, bool mine);

/// All-gathers `mine` into a new first dimension, on the device of `mine`.
at::Tensor tensors_of_ranks(Context& context, std::string_view activity, const at::Tensor& mine,
                            uint64_t key = 0);

/// Broadcasts strided `tensors` from rank 0, in place.
void copy_from_first_rank(Context& context, std::string_view activity, uint64_t key,
                          const std::vector<at::Tensor>& tensors);

/// Runs `action` on every rank. If it throws on any rank, this throws on all.
void succeed_or_fail_together(Context& context, std::string_view activity,
                              c10::function_ref<void()> action);

/// Among the ranks that call this with the same `path`, the lowest runs `write` and the rest wait.
void write_on_one_rank(Context& context, const std::string& path, c10::function_ref<void()> write);

}  // namespace mezzo::detail::distributed
