#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "torch_compat/weak_tensor.h"
#include "zero/shard_sums.h"

namespace mezzo::detail::session {

class Context;

/// Sums the gradients of micro-batches, out of reach of the program's `zero_grad()`.
class Accumulator {
 public:
  /// A whole gradient is the sum divided by `divisor`.
  explicit Accumulator(Context& context, int64_t divisor)
      : context_(context), divisor_(divisor), shards_(context, divisor) {}

  /// Adds each parameter's gradient to its sum. With `takes` the parameter loses it, which saves a
  /// copy.
  void add(const std::vector<at::Tensor>& parameters, bool takes);
  /// Hands the sums to parameters that have no gradient, for a backward pass to add to in place.
  void move_to_grads(const std::vector<at::Tensor>& parameters);
  /// Gives each parameter its whole gradient, and forgets its sum.
  void complete(const std::vector<at::Tensor>& parameters);
  void forget(const std::vector<at::Tensor>& parameters);

  // A clip comes before it is known that a step will follow, so these two leave the sums alone.

  /// The next add() takes the gradients as they are now.
  void snapshot(const std::vector<at::Tensor>& parameters);
  /// Gives each parameter its whole gradient ahead of complete().
  void preview(const std::vector<at::Tensor>& parameters);
  /// For a backward pass that comes in place of that step. Returns the parameters whose preview the
  /// program has cleared, and whose sum is not finite.
  std::vector<at::Tensor> reopen();

  /// Undefined if there is none.
  at::Tensor sum_of(const at::Tensor& parameter);
  void set_sum(const at::Tensor& parameter, const at::Tensor& sum);

 private:
  /// A tensor of its own. Undefined if there is neither.
  at::Tensor sum_and_gradient_of(const at::Tensor& parameter);

  Context& context_;
  int64_t divisor_;
  zero::ShardSums shards_;
  compat::WeakTensorMap<at::Tensor> sums_;
  compat::WeakTensorMap<at::Tensor> next_sums_;
  /// The version of each previewed gradient.
  compat::WeakTensorMap<int64_t> previews_;
};

}  // namespace mezzo::detail::session
