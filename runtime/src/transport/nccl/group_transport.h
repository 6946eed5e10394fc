// The collectives on one of LibTorch's process groups, which sees to streams, graph capture,
// time-outs and aborts. Nothing here needs CUDA, so all of it is tested on any machine.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "torch_compat/process_group.h"
#include "transport/nccl/job_store.h"
#include "transport/nccl/store_rounds.h"
#include "transport/plugin.h"

namespace mezzo::transport {

using detail::compat::GroupFailure;

/// The calls beside the collectives are not virtual in every version of LibTorch.
struct ProcessGroup {
  c10::intrusive_ptr<c10d::Backend> collectives;
  std::function<GroupFailure()> failure;
  std::function<void()> shut_down;
};

class GroupTransport final : public Transport {
 public:
  /// Returns a group that is connected, and whose collectives time out after `joining.timeout`.
  using MakeGroup = std::function<ProcessGroup(c10::intrusive_ptr<c10d::Store>)>;

  /// `gpu_uuid` tells which ranks share a card.
  GroupTransport(const Joining& joining, c10::Device device, const std::string& gpu_uuid,
                 const MakeGroup& make_group);

  void exchange(const void* mine, void* all, size_t bytes) override;
  void all_gather(void* rows, size_t row_bytes) override;
  void reduce_scatter(const void* rows, void* terms, size_t row_elements,
                      kernels::Dtype type) override;
  int terms() const override { return 1; }
  void broadcast(void* buffer, size_t bytes) override;
  void close() override;

 private:
  void disguise_shared_gpu(const std::string& gpu_uuid);
  at::Tensor view(const void* memory, size_t count, c10::ScalarType type) const;
  template <class Collective>
  void queue(const char* call, const Collective& collective);
  void end_if_group_failed();

  Joining joining_;
  c10::Device device_;
  JobStore store_;
  StoreRounds rounds_;
  ProcessGroup group_;
  std::atomic<const char*> last_call_ = "connect";
  CallTimer blocked_;
  std::optional<Ticker> monitor_;
};

}  // namespace mezzo::transport
