#include "audit/sketch.h"

#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <cmath>

#include "torch_compat/proxy.h"

namespace mezzo::detail::audit {
namespace {

constexpr int kBucketBits = 8;
constexpr int64_t kBuckets = int64_t{1} << kBucketBits;

at::Tensor floats_on_host(at::Tensor values) {
  values = compat::with_own_memory(values);
  if (values.layout() != c10::kStrided) values = values.to_dense();
  if (values.is_complex()) values = at::view_as_real(values.resolve_conj());
  return values.to(c10::kCPU, c10::kFloat).resolve_neg().contiguous();
}

uint64_t scrambled(uint64_t index) {
  const uint64_t spread = (index + 1) * 0x9e3779b97f4a7c15;
  return (spread ^ (spread >> 31)) * 0xd6e8feb86659fd93;
}

}  // namespace

audit_record::Gradient sketch_of(const at::Tensor& gradient, int parameter) {
  const at::Tensor host = floats_on_host(gradient);
  const float* values = host.const_data_ptr<float>();
  const int64_t count = host.numel();
  std::vector<double> buckets(std::min(count, kBuckets));
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = values[i];
    squares += value * value;
    if (count <= kBuckets) {
      buckets[i] = value;
    } else {
      const uint64_t choice = scrambled(i) >> (63 - kBucketBits);
      buckets[choice >> 1] += (static_cast<double>(choice & 1) * 2 - 1) * value;
    }
  }
  return {parameter, std::sqrt(squares), {buckets.begin(), buckets.end()}};
}

}  // namespace mezzo::detail::audit
