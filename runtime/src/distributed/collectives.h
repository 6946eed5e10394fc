// Collectives that the caller waits for. `activity` is as in Request. On one rank they are trivial.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <string>
#include <string_view>
#include <vector>

namespace mezzo::detail::distributed {

class Context;

void wait_for_ranks(Context& context, std::string_view activity, uint64_t key = 0);

/// Each rank's `mine`, one after another. It does not wait for the device.
std::vector<int64_t> values_of_ranks(Context& context, std::string_view activity,
                                     const std::vector<int64_t>& mine);
bool on_any_rank(Context& context, std::string_view activity, bool mine);

/// Each rank's `mine`, stacked on its device. `key` is a digest of anything else that must be
/// alike.
at::Tensor tensors_of_ranks(Context& context, std::string_view activity, const at::Tensor& mine,
                            uint64_t key = 0);

/// Gives strided `tensors` the values that rank 0 has.
void copy_from_first_rank(Context& context, std::string_view activity, uint64_t key,
                          const std::vector<at::Tensor>& tensors);

/// Runs `work` on every rank. If it throws on any, this throws on all.
void succeed_or_fail_together(Context& context, std::string_view activity,
                              c10::function_ref<void()> work);

/// Of the ranks that are here with the same `path`, the first calls `write`, and the others wait.
void write_on_one_rank(Context& context, const std::string& path, c10::function_ref<void()> write);

}  // namespace mezzo::detail::distributed
