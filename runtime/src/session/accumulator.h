#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "support/weak_tensor.h"

namespace mezzo::detail {

/// Sums the gradients of micro-batches, out of reach of the program's `zero_grad()`.
class Accumulator {
 public:
  /// A whole gradient is the sum divided by `divisor`.
  explicit Accumulator(int64_t divisor) : divisor_(divisor) {}

  /// Adds each parameter's gradient to its sum. With `takes` the parameter loses it, which saves a
  /// copy.
  void add(const std::vector<at::Tensor>& parameters, bool takes);
  /// Hands the sums to parameters that have no gradient, for a backward pass to add to in place.
  void lend(const std::vector<at::Tensor>& parameters);

  /// Gives each parameter its whole gradient, unless it has it already.
  void complete(const std::vector<at::Tensor>& parameters);
  /// Undoes the division, before a further backward pass. If the program has cleared those
  /// gradients instead, it returns their parameters.
  std::vector<at::Tensor> reopen();
  void forget(const std::vector<at::Tensor>& parameters);

  /// Undefined if there is none.
  at::Tensor sum_of(const at::Tensor& parameter);
  void set_sum(const at::Tensor& parameter, const at::Tensor& sum);

 private:
  int64_t divisor_;
  WeakTensorMap<at::Tensor> sums_;
  /// The version of each whole gradient that no step has used yet.
  WeakTensorMap<int64_t> completed_;
};

}  // namespace mezzo::detail
