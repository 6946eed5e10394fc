#include "autocast/precision/samples.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"

namespace mezzo::detail::autocast {
namespace {

double share_of(double error_square, double square) {
  return error_square == 0 ? 0 : std::sqrt(error_square / std::max(error_square, square));
}

}  // namespace

std::vector<float> sample_of(const at::Tensor& tensor, int64_t most) {
  const compat::PlainOps plain;
  const int64_t count = tensor.numel();
  if (count == 0) return {};
  // A stride that shares a factor with the shape would sample only some of the columns.
  int64_t stride = (count + most - 1) / most;
  while (std::gcd(stride, count) != 1) ++stride;
  // A weight's rounded form gives its size well enough, and needs no gather of its own.
  const at::Tensor rounded = compat::rounded_view_of(tensor);
  const at::Tensor& source = rounded.defined() ? rounded : tensor;
  const at::Tensor dense = source.is_non_overlapping_and_dense() ? source : source.contiguous();
  const at::Tensor host =
      compat::with_own_memory(dense.as_strided({(count + stride - 1) / stride}, {stride}))
          .to(c10::kCPU, c10::kFloat)
          .resolve_neg();
  const float* const values = host.const_data_ptr<float>();
  const int64_t step = host.stride(0);
  std::vector<float> sample(host.numel());
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = values[static_cast<int64_t>(i) * step];
  return sample;
}

bool is_compared(float actual, float exact) {
  // Real data can be as low as a mask, but then the two values nearly agree.
  const bool are_alike = std::abs(actual - exact) < 0.01 * std::abs(exact) && exact > -1e8;
  return std::isfinite(exact) && (exact > kHighestMask || !(actual <= kHighestMask) || are_alike);
}

double Deviation::relative() const { return share_of(error_square, square); }
double Deviation::relative_to_spread() const { return share_of(error_square, variance); }

Deviation deviation_of(const std::vector<float>& actual, const std::vector<float>& exact) {
  double count = 0, sum = 0, squares = 0, errors = 0, worst = 0, lost = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!is_compared(actual[i], exact[i])) continue;
    ++count;
    sum += exact[i];
    squares += double{exact[i]} * exact[i];
    const double difference = double{actual[i]} - exact[i];
    if (!std::isfinite(difference)) {
      ++lost;
      continue;
    }
    errors += difference * difference;
    worst = std::max(worst, difference * difference);
  }
  if (count == 0) return {};
  if (count >= 16) errors -= worst;
  if (lost > 0) errors = std::max({errors, squares, double{std::numeric_limits<float>::min()}});
  const double mean = sum / count;
  return {squares / count, std::max(0.0, squares / count - mean * mean), errors / count};
}

Deviation deviation_of(const at::Tensor& actual, const at::Tensor& exact) {
  return deviation_of(sample_of(actual), sample_of(exact));
}

double mean_square_of(const at::Tensor& tensor) {
  const std::vector<float> sample = sample_of(tensor);
  return deviation_of(sample, sample).square;
}

bool is_all_finite(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() || tensor.numel() == 0) return true;
  const compat::PlainOps plain;
  if (tensor.layout() != c10::kStrided) return is_all_finite(tensor._values());
  // A sum takes one launch on a GPU. On the CPU it would first copy the tensor to fp32.
  if (tensor.is_cuda()) return std::isfinite(tensor.sum(c10::kFloat).item<double>());
  const auto [least, most] = at::aminmax(tensor);
  return at::stack({least, most}).isfinite().all().item<bool>();
}

}  // namespace mezzo::detail::autocast
