// The state of LibTorch's default generators, which other threads may be drawing from.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/MT19937RNGEngine.h>
#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstring>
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

/// The CPU's, and then that of `device` if it is a GPU.
inline c10::SmallVector<at::Generator, 2> default_generators(c10::Device device) {
  c10::SmallVector<at::Generator, 2> generators{at::globalContext().defaultGenerator(c10::kCPU)};
  if (device.is_cuda()) generators.push_back(at::globalContext().defaultGenerator(device));
  return generators;
}

/// LibTorch checks `left` and `next` separately, but together they can index past its table.
inline bool stays_in_table(const at::Tensor& cpu_state) {
  struct {
    uint64_t seed;
    int32_t left;
    int32_t seeded;
    uint64_t next;
  } head{};
  std::memcpy(&head, cpu_state.const_data_ptr(), sizeof head);
  return head.left + head.next <= at::MERSENNE_STATE_N + 1;
}

}  // namespace mezzo::detail::compat
