#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace mezzo::detail::params {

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

/// Sums that are made in one launch.
struct PendingSums {
  void run();

  std::vector<at::Tensor> sums;
  std::vector<at::Tensor> terms;
};

/// The values of one gradient, apart from any parameter. They are an ordinary tensor, or else the
/// ranks' shards, side by side, plus the mean of their local parts.
struct GradientParts {
  /// It may be sparse, or of any type.
  at::Tensor ordinary;
  ScaledValues shard;
  /// Of the full size, and this rank's alone. Stage 1 keeps it so while it accumulates.
  ScaledValues local;
  /// The same on all ranks, though some may have no values in theirs.
  bool has_local = false;

  /// It never keeps the memory of `other`.
  void add(const GradientParts& other, PendingSums& pending);
  /// Values that a later clip leaves alone. A clip only replaces a shard's tensors, so those need
  /// no copy.
  GradientParts snapshot() const;
  /// Waits for the device.
  bool is_finite() const;
};

/// Multiplies shards and local parts by a scalar tensor, with no pass over their memory.
void multiply_shards(const std::vector<GradientParts*>& gradients, const at::Tensor& factor);

void divide_each(const std::vector<GradientParts*>& gradients, int64_t divisor);
void multiply_each(const std::vector<GradientParts*>& gradients, int64_t factor);

}  // namespace mezzo::detail::params
