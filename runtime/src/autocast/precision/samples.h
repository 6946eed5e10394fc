// Figures from a few thousand of a tensor's values.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace mezzo::detail::autocast {

constexpr int64_t kUsualSamples = 1 << 12;

/// Evenly spread, and from the same places for tensors of one shape and layout.
std::vector<float> sample_of(const at::Tensor& tensor, int64_t most = kUsualSamples);

/// Scores this low are masked, by whichever number.
constexpr float kHighestMask = -9000;

/// False where fp32 is not finite either, and for a score that both have masked.
bool is_compared(float actual, float exact);

/// Means over the values that are compared.
struct Deviation {
  /// Of the exact values.
  double square = 0;
  double variance = 0;
  /// Of the differences. One stray value among many does not count.
  double error_square = 0;

  /// Both are at most 1.
  double relative() const;
  double relative_to_spread() const;
};

Deviation deviation_of(const std::vector<float>& actual, const std::vector<float>& exact);
/// `exact` has the layout of `actual`.
Deviation deviation_of(const at::Tensor& actual, const at::Tensor& exact);

double mean_square_of(const at::Tensor& tensor);

/// It looks at every value, and waits for the device.
bool is_all_finite(const at::Tensor& tensor);

}  // namespace mezzo::detail::autocast
