#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <memory>

#include "transport/transport.h"

namespace mezzo::detail::distributed {

/// How many collectives of each kind have run.
struct Counts {
  int64_t gathers = 0;
  int64_t reductions = 0;
  int64_t others = 0;
  /// Exchanges between the hosts, each of which waits for the slowest rank.
  int64_t rounds = 0;
  /// An all-gather or a reduce-scatter of P elements counts P.
  int64_t elements = 0;
};

/// Runs the transport's collectives on flat tensors of its device, on the current stream.
class Backend {
 public:
  /// Not needed on one rank, where the collectives work without a transport.
  void connect(const transport::Place& place, c10::Device device);
  void close();

  int terms() const { return transport_ ? transport_->terms() : 1; }
  Counts counts() const { return {gathers_, reductions_, others_, rounds_, elements_}; }

  void exchange(const void* mine, void* all, size_t bytes);
  /// `sharded_elements` is only counted. It is the size of the weights or gradients among `rows`.
  void all_gather(const at::Tensor& rows, int64_t sharded_elements = 0);
  void reduce_scatter(const at::Tensor& rows, const at::Tensor& terms, int64_t sharded_elements);
  void broadcast(const at::Tensor& buffer);

 private:
  std::unique_ptr<transport::Transport> transport_;
  int64_t world_size_ = 1;
  std::atomic<int64_t> gathers_{0}, reductions_{0}, others_{0}, rounds_{0}, elements_{0};
};

}  // namespace mezzo::detail::distributed
