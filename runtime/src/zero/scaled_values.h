#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::zero {

/// Part of a gradient. 16-bit values must keep their loss scale or they would underflow, so the
/// true gradient is `values * factor`. A clip then has only the factor to change.
struct ScaledValues {
  /// Flat. Undefined for zeros.
  at::Tensor values;
  /// An fp32 scalar on the same device, which many gradients may share. Undefined for 1.
  at::Tensor factor;

  /// Whether one launch can take both.
  bool is_like(const ScaledValues& other) const {
    return values.scalar_type() == other.values.scalar_type() &&
           values.device() == other.values.device() && factor.is_same(other.factor);
  }

  /// fp32, in memory of their own.
  at::Tensor true_values() const;
  /// Makes the values true and fp32, so that they can be added to.
  void widen();
  void add(const ScaledValues& other);
};

}  // namespace mezzo::detail::zero
