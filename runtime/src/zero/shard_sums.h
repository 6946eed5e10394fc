#pragma once

#include <optional>
#include <vector>

#include "torch_compat/weak_tensor.h"
#include "zero/sharded_gradient.h"

namespace mezzo::detail::zero {

class Context;

/// What Accumulator does, for sharded parameters. Each call deals with those among `parameters`,
/// and returns the others.
class ShardSums {
 public:
  using Tensors = std::vector<at::Tensor>;

  ShardSums(Context& context, int64_t divisor) : context_(context), divisor_(divisor) {}

  Tensors add(const Tensors& parameters, bool takes);
  Tensors move_to_grads(const Tensors& parameters);
  Tensors complete(const Tensors& parameters);
  void forget(const Tensors& parameters);

  Tensors snapshot(const Tensors& parameters);
  Tensors preview(const Tensors& parameters);
  /// Returns the parameters whose sums must be dropped. All ranks call it.
  Tensors reopen();

  /// A stand-in, or undefined. The sum must have no local part, and all ranks call it.
  at::Tensor sum_of(const at::Tensor& parameter);
  void set_sum(const at::Tensor& parameter, const at::Tensor& sum);

 private:
  struct Entry {
    std::optional<GradientParts> sum;
    /// What the next add() takes. A clip gives a gradient other tensors, so this needs no copy.
    std::optional<GradientParts> unclipped;
  };

  template <class Visit>
  Tensors for_each_sharded(const Tensors& parameters, Visit visit);
  std::optional<GradientParts> sum_and_gradient_of(const at::Tensor& parameter);
  void multiply(const ShardedGradients& gradients, double factor) const;

  Context& context_;
  int64_t divisor_;
  compat::WeakTensorMap<Entry> entries_;
  /// In order, since ranks must treat them alike.
  std::vector<compat::WeakTensor> previewed_;
  compat::WeakTensorMap<std::weak_ptr<ShardedGradient>> previews_;
};

}  // namespace mezzo::detail::zero
