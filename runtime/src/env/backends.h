// The bridge from LibTorch's devices and types to the kernels'.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <memory>

#include "mezzo/kernels/backend.h"

namespace mezzo::detail::env {

bool has_kernels(c10::Device device);

/// Whether `tensor` is `numel()` plain fp32 values in one block of `device`'s memory.
bool is_flat_fp32(const at::Tensor& tensor, c10::Device device);

inline bool is_16_bit(c10::ScalarType type) { return type == c10::kHalf || type == c10::kBFloat16; }

/// `type` is fp32 or a 16-bit one.
inline kernels::Dtype kernel_type(c10::ScalarType type) {
  if (type == c10::kFloat) return kernels::Dtype::fp32;
  return type == c10::kHalf ? kernels::Dtype::fp16 : kernels::Dtype::bf16;
}

/// Whether LibTorch allocated the storage's memory, unlike that of `from_blob` or of a mapped file.
bool is_librarys_memory(const c10::Storage& storage);

/// Whether the device's current stream is capturing a CUDA graph, and so runs nothing.
bool is_capturing_graph(c10::Device device);

/// The kernels of one device, on LibTorch's current stream or thread pool.
class Kernels {
 public:
  explicit Kernels(c10::Device device);
  kernels::Backend* operator->() const { return backend_.get(); }

 private:
  c10::DeviceGuard device_guard_;
  std::unique_ptr<kernels::Backend> backend_;
};

}  // namespace mezzo::detail::env
