#include "autocast/precision/bad_kernels.h"

#include <c10/util/strides.h>

#include <algorithm>

namespace mezzo::detail::autocast {
namespace {

// A single row or column counts as contiguous whatever its other stride, and is then read as if its
// elements were neighbours.
bool is_crooked(const at::Tensor& factor) {
  if (factor.dim() == 0 || !factor.is_cpu()) return false;
  if (factor.dim() == 1) return factor.stride(0) != 1 && factor.size(0) > 1;
  if (factor.size(-1) != 1 && factor.size(-2) != 1) return false;
  return factor.strides() != c10::IntArrayRef(c10::contiguous_strides(factor.sizes()));
}

int64_t at_dimension(const c10::DimVector& values, int64_t dimension) {
  return values[std::min<size_t>(dimension, values.size() - 1)];
}

/// One spatial dimension of a convolution that is not transposed.
struct Axis {
  int64_t input, taps, stride, padding, dilation;

  int64_t reach() const { return dilation * (taps - 1) + 1; }
  int64_t output() const { return (input + 2 * padding - reach()) / stride + 1; }

  bool has_tap_in_padding_alone() const {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t start = tap * dilation - padding;
      const int64_t first = start >= 0 ? 0 : (stride - 1 - start) / stride;
      if (first >= output() || start + first * stride >= input) return true;
    }
    return false;
  }
};

}  // namespace

void straighten_factors(OpArguments& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments.cast(i, is_crooked, [](const at::Tensor& factor) {
      return factor.clone(c10::MemoryFormat::Contiguous);
    });
  }
}

bool is_known_bad(const ConvolutionCall& call) {
  const int64_t dimensions = call.weight.dim() - 2;
  if (!call.input.is_cpu() || dimensions < 1 || call.input.dim() != call.weight.dim() ||
      call.stride.empty() || call.padding.empty() || call.dilation.empty()) {
    return false;
  }
  for (int64_t i = 0; i < dimensions; ++i) {
    Axis axis{call.input.size(i + 2), call.weight.size(i + 2), at_dimension(call.stride, i),
              at_dimension(call.padding, i), at_dimension(call.dilation, i)};
    if (axis.stride < 1) return false;
    if ((call.is_transposed || dimensions == 3) && axis.input < axis.reach()) return true;
    // A transposed convolution runs the kernels of the one that maps its result to its input.
    if (call.is_transposed) {
      axis.input = (axis.input - 1) * axis.stride - 2 * axis.padding + axis.reach();
    }
    if (axis.has_tap_in_padding_alone()) return true;
    if (call.weight.size(1) == 1 && axis.taps == 1 && axis.stride > 1) return true;
  }
  return false;
}

bool may_overrun_workspace(const ConvolutionCall& call) {
  constexpr int64_t kWidestRegister = 16;
  const at::Tensor& weight = call.weight;
  if (!call.input.is_cpu() || weight.dim() < 3 ||
      weight.numel() != weight.size(0) * weight.size(1)) {
    return false;
  }
  return weight.size(1) < kWidestRegister &&
         std::any_of(call.stride.begin(), call.stride.end(), [](int64_t each) { return each > 1; });
}

bool is_known_bad_attention(const at::Tensor& queries) {
  return queries.is_cpu() && queries.dim() > 0 && queries.size(-1) == 1;
}

}  // namespace mezzo::detail::autocast
