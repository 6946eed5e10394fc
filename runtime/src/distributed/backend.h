#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <memory>

#include "transport/transport.h"

namespace mezzo::detail::distributed {

/// Runs the transport's collectives on flat tensors of its device, on the current stream.
class Backend {
 public:
  /// Not needed on one rank, where the collectives work without a transport.
  void connect(const transport::Place& place, c10::Device device);
  void close();

  int terms() const { return transport_ ? transport_->terms() : 1; }
  int64_t elements_moved() const { return elements_moved_; }

  void exchange(const void* mine, void* all, size_t bytes);
  void all_gather(const at::Tensor& rows);
  void reduce_scatter(const at::Tensor& rows, const at::Tensor& terms);
  void broadcast(const at::Tensor& buffer);

 private:
  std::unique_ptr<transport::Transport> transport_;
  int64_t world_size_ = 1;
  std::atomic<int64_t> elements_moved_{0};
};

}  // namespace mezzo::detail::distributed
