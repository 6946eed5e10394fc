// Telling a sharded tensor from an ordinary one. See Note [Proxies].
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::compat {

/// LibTorch reserves it for an out-of-tree library. It sits above autograd and the regions' key, so
/// a composite op such as cuDNN's LSTM finds its weights in memory from start to end.
constexpr c10::DispatchKey kProxyKey = c10::DispatchKey::DeferredInit;

inline bool is_proxy(const at::Tensor& tensor) {
  return tensor.defined() && tensor.key_set().has(kProxyKey);
}

/// `tensor`, or for a stand-in an ordinary copy of its values.
inline at::Tensor with_own_memory(const at::Tensor& tensor) {
  return is_proxy(tensor) ? tensor.detach().clone() : tensor;
}

}  // namespace mezzo::detail::compat
