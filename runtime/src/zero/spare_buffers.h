// Gathered weights, buckets and gradient slices come and go in the same sizes at every step. On the
// host, malloc would fault in their pages each time, or let autograd's small nodes split the holes
// that they leave, until a stage 3 rank holds a hole for every layer. A GPU's allocator keeps its
// blocks anyway.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::zero {

/// A flat tensor with any values. Spare memory never raises the most that these have taken at once.
at::Tensor spare_buffer(int64_t count, at::TensorOptions options);

/// Gives the system the spare ones, and the holes that whole tensors have left in the heap.
void release_spare_memory();

}  // namespace mezzo::detail::zero
