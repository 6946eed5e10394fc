// The bridge from LibTorch's devices and types to the kernels'.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>

#include <memory>

#include "mezzo/kernels/backend.h"
#include "mezzo/kernels/fused.h"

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

/// Runs a fused kernel on the device's current stream. Returns false, having done nothing, if a
/// GPU's kernel is still being compiled or cannot be.
bool try_run(const kernels::fused::Program& program, c10::Device device);

/// While one lives, profilers show one of mezzo's own kernels, with the bytes that it moves.
class KernelEvent {
 public:
  KernelEvent(const char* name, int64_t bytes);

 private:
  at::RecordFunction event_{at::RecordScope::USER_SCOPE};
};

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
