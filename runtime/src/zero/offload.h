// Memory on the host for a GPU's shards, and the copies between the two.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace mezzo::detail::zero {

/// The device and kind of memory in which a shard lives.
struct Home {
  /// `own` is the parameter's device.
  static Home of(c10::Device own, bool is_offloaded, bool pins_memory) {
    return {is_offloaded ? c10::Device(c10::kCPU) : own, is_offloaded,
            is_offloaded && pins_memory && own.is_cuda()};
  }

  at::TensorOptions options(c10::ScalarType type) const {
    return at::TensorOptions(type).device(device).pinned_memory(is_pinned);
  }
  at::Tensor empty(int64_t count, c10::ScalarType type) const;
  at::Tensor copy_of(const at::Tensor& flat, c10::ScalarType type) const {
    return empty(flat.numel(), type).copy_(flat);
  }

  c10::Device device = c10::kCPU;
  /// May be set for a parameter on the CPU too, which then takes the same path as one on a GPU.
  bool is_offloaded = false;
  bool is_pinned = false;
};

/// A stream for each GPU and direction, since a GPU can copy both ways at once.
class CopyStreams {
 public:
  c10::Stream get(c10::Device gpu, bool to_host);

 private:
  std::mutex mutex_;
  std::unordered_map<int, c10::Stream> streams_;
};

/// Copies between host and GPU that run on a side stream, after the current stream's queued work.
class Transfer {
 public:
  void add(at::Tensor target, at::Tensor source) {
    copies_.emplace_back(std::move(target), std::move(source));
  }
  void start(CopyStreams& streams);
  /// Afterwards the host and the current stream may use both sides.
  void finish();

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
  std::optional<c10::Event> copied_;
};

}  // namespace mezzo::detail::zero
