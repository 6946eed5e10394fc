// Statistics that are estimated from a few thousand of a tensor's values.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace mezzo::detail::autocast {

constexpr int64_t kUsualSamples = 1 << 12;

/// Evenly spaced values, from the same places for tensors of one shape and layout.
std::vector<float> sample_of(const at::Tensor& tensor, int64_t most = kUsualSamples);

/// Scores this low count as masked, whichever constant masked them.
constexpr float kHighestMask = -9000;

/// Whether a pair counts: not if the exact value is non-finite, nor if both are masked scores.
bool is_compared(float actual, float exact);

/// Means over the values that are compared.
struct Deviation {
  /// The mean square and the variance of the exact values.
  double square = 0;
  double variance = 0;
  /// The mean square of the differences. Among many values, the worst one is left out.
  double error_square = 0;

  /// The error relative to the values' size, and to their standard deviation. Both are at most 1.
  double relative() const;
  double relative_to_spread() const;
};

Deviation deviation_of(const std::vector<float>& actual, const std::vector<float>& exact);
/// `exact` has the layout of `actual`.
Deviation deviation_of(const at::Tensor& actual, const at::Tensor& exact);

double mean_square_of(const at::Tensor& tensor);

/// Reads every value, and so waits for the device.
bool is_all_finite(const at::Tensor& tensor);

}  // namespace mezzo::detail::autocast
