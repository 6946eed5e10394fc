// What LibTorch's NCCL process group and its store do differently from version to version. It is
// all inline, because the NCCL plugin does not link the runtime.
#pragma once

#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "torch_compat/version.h"

#if !MEZZO_TORCH_SINCE(2, 7)
#include <torch/cuda.h>
#endif

namespace mezzo::detail::compat {

/// Has the store serve on a socket that is already bound.
inline void serve_on_socket(c10d::TCPStoreOptions& options, int socket) {
  options.masterListenFd = socket;
#if !MEZZO_TORCH_SINCE(2, 8)
  // The server that is built on libuv refuses one.
  options.useLibUV = false;
#endif
}

template <class Options>
void name_group([[maybe_unused]] Options& options, [[maybe_unused]] const std::string& name) {
#if MEZZO_TORCH_SINCE(2, 4)
  options.group_name = name;
#endif
}

enum class GroupFailure { none, timeout, other };

/// Before 2.7 a group reports no failure, and ends the process itself.
inline GroupFailure failure_of([[maybe_unused]] c10d::Backend& group) {
#if MEZZO_TORCH_SINCE(2, 7)
  const c10d::ErrorType error = group.getError();
  if (error == c10d::ErrorType::TIMEOUT) return GroupFailure::timeout;
  if (error != c10d::ErrorType::SUCCESS) return GroupFailure::other;
#endif
  return GroupFailure::none;
}

/// Lets the collectives that are queued on `gpu` finish, and disconnects.
template <class Group>
void shut_down(Group& group, [[maybe_unused]] c10::Device gpu) {
#if !MEZZO_TORCH_SINCE(2, 7)
  // The group would abort them.
  torch::cuda::synchronize(gpu.index());
#endif
  group.shutdown();
}

}  // namespace mezzo::detail::compat
