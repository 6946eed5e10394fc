// The state of LibTorch's default generators, which other threads may be drawing from.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include <mutex>

#include "torch_compat/plain_ops.h"

namespace mezzo::detail::compat {

/// Sets the generator's state, unless `state` is undefined, and returns the previous one.
inline at::Tensor exchange_state(at::Generator generator, const at::Tensor& state = {}) {
  const PlainOps plain;
  const std::lock_guard lock(generator.mutex());
  at::Tensor had = generator.get_state();
  if (state.defined()) generator.set_state(state);
  return had;
}

}  // namespace mezzo::detail::compat
