#include "audit/measures.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "autocast/precision/samples.h"
#include "env/backends.h"

namespace mezzo::detail::audit {
namespace {

constexpr int64_t kMostSamples = 1 << 14;
/// No activation is this low, so -inf in its place is still a mask.
constexpr double kHighestSureMask = -1e8;

/// Samples in logical order, since two tensors that are compared may differ in layout.
std::vector<float> ordered_sample_of(const at::Tensor& tensor) {
  return autocast::sample_of(tensor.contiguous(), kMostSamples);
}

// Values that have overflowed are counted apart.
double error_of_samples(std::vector<float> actual, const std::vector<float>& exact) {
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!std::isfinite(actual[i])) actual[i] = exact[i];
  }
  return autocast::deviation_of(actual, exact).relative();
}

void count_overflows(const at::Tensor& actual, const at::Tensor& exact,
                     audit_record::Values& values) {
  if (std::isfinite(actual.sum(c10::kFloat).item<double>())) return;
  at::Tensor lost = actual.isfinite().logical_not();
  if (exact.defined()) {
    lost &= exact.isfinite();
    lost &= exact.gt(kHighestSureMask).logical_or(actual.isneginf().logical_not());
    values.largest = exact.abs().masked_fill(lost.logical_not(), 0).max().item<double>();
  } else if (env::is_16_bit(actual.scalar_type())) {
    lost &= actual.isneginf().logical_not();
  } else {
    return;
  }
  values.overflowed = lost.sum().item<double>();
}

}  // namespace

double error_of(const at::Tensor& actual, const at::Tensor& exact) {
  return error_of_samples(ordered_sample_of(actual), ordered_sample_of(exact));
}

audit_record::Values measure(const at::Tensor& actual, const at::Tensor& exact) {
  const std::vector<float> got = ordered_sample_of(actual);
  const std::vector<float> wanted = exact.defined() ? ordered_sample_of(exact) : got;
  audit_record::Values values;
  values.count = static_cast<double>(actual.numel());
  values.error = error_of_samples(got, wanted) * values.count;
  count_overflows(actual, exact, values);

  const double weight = values.count / static_cast<double>(got.size());
  const float least =
      actual.scalar_type() == c10::kHalf ? 0x1p-24F : std::numeric_limits<float>::min();
  for (size_t i = 0; i < got.size(); ++i) {
    const bool is_mask = !autocast::is_compared(got[i], wanted[i]) && std::isfinite(got[i]);
    if (wanted[i] == 0 || is_mask || !std::isfinite(wanted[i])) continue;
    const float size = std::abs(wanted[i]);
    values.largest = std::max<double>(values.largest, size);
    values.exponents[std::ilogb(size)] += weight;
    if (got[i] == 0 && size < least) values.flushed += weight;
  }
  return values;
}

double whole_numbers_changed(const at::Tensor& values, c10::ScalarType type) {
  const std::vector<float> sample = ordered_sample_of(values);
  int64_t changed = 0;
  for (const float value : sample) {
    if (value <= autocast::kHighestMask) continue;
    // From 2^23 up, every float is whole.
    if (value != std::trunc(value) || value >= 0x1p23F) return 0;
    const float rounded =
        type == c10::kHalf ? float{c10::Half(value)} : float{c10::BFloat16(value)};
    if (rounded != value) ++changed;
  }
  return static_cast<double>(changed) / static_cast<double>(sample.size());
}

}  // namespace mezzo::detail::audit
