#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::recompute {

/// A few of a result's values, which show whether a second call has computed it again.
class ResultSample {
 public:
  ResultSample() = default;
  explicit ResultSample(const at::Tensor& result);

  /// Whether the relative L2 distance is above `limit`. It waits for the device. An empty sample
  /// differs from nothing, and neither does one that has overflowed.
  bool differs_from(const at::Tensor& result, double limit) const;

 private:
  at::Tensor values_;
};

}  // namespace mezzo::detail::recompute
