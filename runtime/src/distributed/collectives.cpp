#include "distributed/collectives.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <exception>

#include "distributed/backend.h"
#include "distributed/context.h"
#include "distributed/request.h"
#include "mezzo/error.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::distributed {
namespace {

uint64_t digest_of_form(uint64_t so_far, const at::Tensor& tensor) {
  for (const int64_t size : tensor.sizes()) so_far = digest(so_far, size);
  return digest(so_far, static_cast<int64_t>(tensor.scalar_type()));
}

std::exception_ptr failure_of(c10::function_ref<void()> action) {
  try {
    action();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

std::string cause_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const Error& error) {
    return error.what() + std::string_view(Error("").what()).size();
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an unknown exception";
  }
}

}  // namespace

void wait_for_ranks(Context& context, std::string_view activity, uint64_t key) {
  context.communication.submit(activity, key, [](Backend& /*backend*/) {}).wait();
}

std::vector<int64_t> values_of_ranks(Context& context, std::string_view activity,
                                     const std::vector<int64_t>& mine, uint64_t key) {
  return context.communication.exchange(activity, key, mine);
}

bool on_any_rank(Context& context, std::string_view activity, bool mine) {
  if (!context.job.is_distributed()) return mine;
  const std::vector<int64_t> all = values_of_ranks(context, activity, {mine});
  return std::find(all.begin(), all.end(), 1) != all.end();
}

at::Tensor tensors_of_ranks(Context& context, std::string_view activity, const at::Tensor& mine,
                            uint64_t key) {
  const compat::PlainOps plain;
  if (!context.job.is_distributed()) return mine.detach().unsqueeze(0);
  std::vector<int64_t> sizes = mine.sizes().vec();
  sizes.insert(sizes.begin(), context.job.world_size());
  const at::Tensor rows = at::empty(sizes, mine.options().device(context.communication.device()));
  rows[context.job.rank()].copy_(mine);
  const auto collective = [rows](Backend& backend) { backend.all_gather(rows); };
  context.communication.submit(activity, digest_of_form(key, mine), collective).wait();
  return rows.to(mine.device());
}

void copy_from_first_rank(Context& context, std::string_view activity, uint64_t key,
                          const std::vector<at::Tensor>& tensors) {
  if (!context.job.is_distributed()) return;
  for (const at::Tensor& tensor : tensors) key = digest_of_form(key, tensor);
  const auto collective = [&](Backend& backend) {
    for (const at::Tensor& tensor : tensors) {
      at::Tensor own = tensor.variable_data();
      // copy_ refuses an expanded tensor.
      for (int64_t dimension = 0; dimension < own.dim(); ++dimension) {
        if (own.stride(dimension) == 0) own = own.slice(dimension, 0, 1);
      }
      const at::Tensor sent = own.to(context.communication.device()).contiguous();
      backend.broadcast(sent);
      if (!sent.is_same(own)) own.copy_(sent);
    }
  };
  context.communication.submit(activity, key, collective).wait();
}

void succeed_or_fail_together(Context& context, std::string_view activity,
                              c10::function_ref<void()> action) {
  if (!context.job.is_distributed()) return action();
  const std::exception_ptr failure = failure_of(action);
  const std::string cause = failure ? cause_of(failure) : "";
  const std::vector<int64_t> lengths =
      values_of_ranks(context, activity, {failure ? static_cast<int64_t>(cause.size()) : -1});
  const auto first = std::find_if(lengths.begin(), lengths.end(), [](auto n) { return n >= 0; });
  if (first == lengths.end()) return;

  std::vector<int64_t> letters(cause.begin(), cause.end());
  letters.resize(*first + 1);
  const auto rank = first - lengths.begin();
  const std::vector<int64_t> all = values_of_ranks(context, activity, letters);
  if (failure) std::rethrow_exception(failure);
  const auto theirs = all.begin() + rank * (*first + 1);
  throw Error("on rank " + std::to_string(rank) + ": " + std::string(theirs, theirs + *first));
}

void write_on_one_rank(Context& context, const std::string& path, c10::function_ref<void()> write) {
  if (!context.job.is_distributed()) return write();
  const uint64_t key = digest(path);
  const int writer = context.communication.barrier("saves", key).first_rank;
  const std::exception_ptr failure = writer == context.job.rank() ? failure_of(write) : nullptr;
  const bool has_failed =
      context.communication.barrier("saves", digest(key, 0), failure != nullptr).any_failed;
  if (failure) std::rethrow_exception(failure);
  if (has_failed) {
    throw Error("rank " + std::to_string(writer) + " could not write '" + path + "', and says why");
  }
}

}  // namespace mezzo::detail::distributed
