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

  /// Whether one kernel launch can process both.
  bool is_like(const ScaledValues& other) const {
    return values.scalar_type() == other.values.scalar_type() &&
           values.device() == other.values.device() && factor.is_same(other.factor);
  }

  /// A new fp32 tensor that holds `values * factor`.
  at::Tensor true_values() const;
  /// Converts the values to fp32 and folds the factor in, so that they can be added to.
  void widen();
  void add(const ScaledValues& other);
};

/// Collects `sums[i] += terms[i]`, so that run() can do them all in one launch.
struct PendingSums {
  void run();

  std::vector<at::Tensor> sums;
  std::vector<at::Tensor> terms;
};

/// The values of one gradient: either `ordinary`, or sharded. A sharded gradient is the ranks'
/// shards concatenated, plus the mean of their local parts.
struct GradientParts {
  /// It may be sparse, or of any type.
  at::Tensor ordinary;
  ScaledValues shard;
  /// This rank's full-size gradient, not yet reduced. Stage 1 keeps it here while it accumulates.
  ScaledValues local;
  /// Whether a reduction is still due. It is the same on all ranks, even where `local` is empty.
  bool has_local = false;

  /// Adds `other`, without aliasing its memory. The sum is complete after `pending.run()`.
  void add(const GradientParts& other, PendingSums& pending);
  /// A copy that a later clip does not change. Shards are not cloned, since a clip replaces their
  /// tensors and never writes to them.
  GradientParts snapshot() const;
  /// Waits for the device.
  bool is_finite() const;
};

/// Multiplies shards and local parts by a scalar tensor. Only their factors change.
void multiply_shards(const std::vector<GradientParts*>& gradients, const at::Tensor& factor);

void divide_each(const std::vector<GradientParts*>& gradients, int64_t divisor);
void multiply_each(const std::vector<GradientParts*>& gradients, int64_t factor);

}  // namespace mezzo::detail::params
