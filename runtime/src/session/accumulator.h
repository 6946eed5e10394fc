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

  /// Adds each parameter's gradient to its sum. `takes` also clears `.grad()`, which saves a copy.
  void add(const Tensors& parameters, bool takes);
  /// Hands the sums to parameters that have no gradient, for a backward pass to add to in place.
  void move_to_grads(const Tensors& parameters);
  /// Gives each parameter the batch's gradient, and forgets its sum.
  void complete(const Tensors& parameters);
  void forget(const Tensors& parameters);

  // These two prepare for a clip. No step may follow it, so they leave the sums alone.

  /// Copies the gradients, so that the next add() sums them as they were before the clip.
  void snapshot(const Tensors& parameters);
  /// Gives each parameter the batch's gradient ahead of complete().
  void preview(const Tensors& parameters);
  /// Undoes those two when a backward pass comes before any step. Returns the parameters whose
  /// preview the program has cleared and whose sum is not finite.
  Tensors reopen();

  /// Lets any rank call sum_of() alone. Call it whenever the sums have changed.
  void publish(const Tensors& parameters);
  /// Undefined if the parameter has no sum. A sharded parameter's sum is a proxy.
  at::Tensor sum_of(const at::Tensor& parameter);
  void set_sum(const at::Tensor& parameter, const at::Tensor& sum);

 private:
  Context& context_;
  int64_t divisor_;
  /// The parameters with a snapshot or a preview since the last backward pass, in order.
  std::vector<compat::WeakTensor> clipped_;
  /// Whether some sums are shards, in which only one rank may see an overflow.
  bool has_shards_ = false;
};

}  // namespace mezzo::detail::session
