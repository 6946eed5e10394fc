// Casts between fp32 and 16 bits that make no fp32 copy until one is needed, forward or backward.
#pragma once

#include "autocast/fusion/expression.h"

namespace mezzo::detail::autocast {

/// The recipe of a copy.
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

/// `low.to(kFloat)`. It is deferred if `low` is the only way to its memory.
at::Tensor widened(const at::Tensor& low);

/// `lazy.to(type)`, without settling it. See values_as().
at::Tensor narrowed(const at::Tensor& lazy, c10::ScalarType type);

/// Whether it is 16-bit, or widened and still deferred.
bool holds_16_bit_values(const at::Tensor& tensor);

/// The 16-bit tensor that a widened one stands for, or else `tensor`. It has no history.
at::Tensor as_stored(const at::Tensor& tensor);

/// `tensor` as it is now, with its history, for a node whose original would not have saved it. It
/// is copied only if it is about to be written. `tensor` is 16-bit or widened.
at::Tensor snapshot_of(const at::Tensor& tensor);
/// The values of one, wherever they are now.
at::Tensor values_of_snapshot(const at::Tensor& snapshot);

}  // namespace mezzo::detail::autocast
