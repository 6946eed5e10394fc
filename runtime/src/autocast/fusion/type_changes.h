// Casts between fp32 and 16 bits that make no fp32 copy until one is needed, forward or backward.
#pragma once

#include "autocast/fusion/expression.h"

namespace mezzo::detail::autocast {

/// The expression for a copy or a cast.
class Copied final : public Expression {
 public:
  explicit Copied(const at::Tensor& source) : source_(watch(source)) {}

  const at::Tensor& source() const { return source_; }
  at::Tensor compute(c10::ScalarType type) const override;
  at::Tensor stored_as(c10::ScalarType type) const override;
  bool may_outlive_region() const override { return true; }

 private:
  at::Tensor source_;
};

/// `low.to(kFloat)`. The result is lazy if `low` is the only way to reach its memory.
at::Tensor widened(const at::Tensor& low);

/// `lazy.to(type)`, without materializing it. See values_as().
at::Tensor narrowed(const at::Tensor& lazy, c10::ScalarType type);

/// Whether `tensor` is 16-bit, or a cast that is still lazy.
bool holds_16_bit_values(const at::Tensor& tensor);

/// The 16-bit tensor that a widened one stands for, or else `tensor`. The result has no history.
at::Tensor as_stored(const at::Tensor& tensor);

/// A lazy copy of `tensor` with its history, for a fused node that saves what LibTorch's node would
/// not. The copy is made only if `tensor` is about to be written. `tensor` is 16-bit or widened.
at::Tensor snapshot_of(const at::Tensor& tensor);
/// A snapshot's values: its source while it is lazy, and its own memory afterwards.
at::Tensor values_of_snapshot(const at::Tensor& snapshot);

}  // namespace mezzo::detail::autocast
