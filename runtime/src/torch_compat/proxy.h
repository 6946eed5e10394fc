// Telling a sharded tensor from an ordinary one. See Note [Proxies].
#pragma once

#include <ATen/core/Tensor.h>

#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::compat {

inline bool is_proxy(const at::Tensor& tensor) {
  return tensor.defined() && tensor.key_set().has(kProxyKey);
}

/// Returns an ordinary copy of a proxy's values, and any other tensor as it is.
inline at::Tensor with_own_memory(const at::Tensor& tensor) {
  return is_proxy(tensor) ? tensor.detach().clone() : tensor;
}

}  // namespace mezzo::detail::compat
