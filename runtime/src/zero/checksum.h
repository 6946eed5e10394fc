#pragma once

#include <ATen/core/Tensor.h>

#include "torch_compat/proxy.h"

namespace mezzo::detail::zero {

/// An int64 scalar on the tensor's device. It is the same wherever the bits are the same.
inline at::Tensor checksum_of(const at::Tensor& tensor) {
  const at::Tensor values =
      compat::with_own_memory(tensor).resolve_conj().resolve_neg().contiguous();
  at::Tensor bytes = values.view({-1}).view(c10::kByte);
  if (bytes.storage_offset() % 8 != 0) bytes = bytes.clone();
  const int64_t whole = bytes.numel() / 8 * 8;
  at::Tensor rest = bytes.slice(0, whole).sum();
  if (whole == 0) return rest;
  const at::Tensor words = bytes.narrow(0, 0, whole).view(c10::kLong);
  // The second sum notices values that have only changed places.
  return words.sum() + 2 * words.slice(0, 0, std::nullopt, 3).sum() + rest;
}

}  // namespace mezzo::detail::zero
