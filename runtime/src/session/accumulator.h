#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::session {

class Context;

/// Sums the gradients of micro-batches, out of reach of the program's `zero_grad()`. All ranks must
/// make the same calls.
class Accumulator {
 public:
  using Tensors = std::vector<at::Tensor>;

  /// The batch's gradient is the sum divided by `divisor`.
  Accumulator(Context& context, int64_t divisor) : context_(context), divisor_(divisor) {}

  /// Adds each parameter's gradient to its sum. With `takes` the parameter loses it, which saves a
  /// copy.
  void add(const Tensors& parameters, bool takes);
  /// Hands the sums to parameters that have no gradient, for a backward pass to add to in place.
  void move_to_grads(const Tensors& parameters);
  /// Gives each parameter the batch's gradient, and forgets its sum.
  void complete(const Tensors& parameters);
  void forget(const Tensors& parameters);

  // A clip comes before it is known that a step will follow, so these two leave the sums alone.

  /// The next add() takes the gradients as they are now.
  void snapshot(const Tensors& parameters);
  /// Gives each parameter the batch's gradient ahead of complete().
  void preview(const Tensors& parameters);
  /// For a backward pass that comes in place of that step. Returns the parameters whose preview the
  /// program has cleared, and whose sum is not finite.
  Tensors reopen();

  /// Undefined if there is none. For a sharded parameter it is a proxy.
  at::Tensor sum_of(const at::Tensor& parameter);
  void set_sum(const at::Tensor& parameter, const at::Tensor& sum);

 private:
  Context& context_;
  int64_t divisor_;
  /// Those with a snapshot or a preview since the last backward pass, in order.
  std::vector<compat::WeakTensor> clipped_;
  /// Whether some sums are shards, in which only one rank may see an overflow.
  bool has_shards_ = false;
};

}  // namespace mezzo::detail::session
