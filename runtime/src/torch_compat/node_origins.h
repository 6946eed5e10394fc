// Where an autograd node comes from. Each thread numbers the nodes that it makes.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "torch_compat/nodes.h"

namespace mezzo::detail::compat {

inline uint64_t this_maker() { return at::RecordFunction::currentThreadId(); }
inline uint64_t maker_of(const Node& node) { return node.thread_id(); }

/// What serial_number_of() will give for the next node that this thread makes.
inline uint64_t next_serial_number() { return at::sequence_number::peek(); }

/// The leaf whose gradient the node adds to. Null for any other kind of node.
inline const at::Tensor* leaf_of(const Node& node) {
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(&node);
  return accumulator != nullptr ? &accumulator->variable : nullptr;
}

}  // namespace mezzo::detail::compat
