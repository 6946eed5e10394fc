#include "recompute/result_sample.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <algorithm>

#include "torch_compat/plain_ops.h"

namespace mezzo::detail::recompute {

ResultSample::ResultSample(const at::Tensor& result) {
  if (result.layout() != c10::kStrided || result.is_nested() || !result.is_floating_point()) return;
  constexpr int64_t kMostValues = 1024;
  // A prime stride that wraps around reaches all rows and all columns, whatever the shape.
  constexpr int64_t kStride = 2654435761;
  const compat::PlainOps plain;
  const int64_t count = result.numel();
  const at::Tensor places =
      at::arange(std::min(count, kMostValues), result.options().dtype(c10::kLong));
  values_ =
      result.take(places.mul_(kStride).remainder_(std::max<int64_t>(count, 1))).to(c10::kFloat);
}

bool ResultSample::differs_from(const at::Tensor& result, double limit) const {
  if (!values_.defined()) return false;
  const compat::PlainOps plain;
  const at::Tensor distance = (ResultSample(result).values_ - values_).norm();
  return distance.gt(values_.norm() * limit).logical_and(distance.isfinite()).item<bool>();
}

}  // namespace mezzo::detail::recompute
