// What the tests call that LibTorch 2.3 lacks, or spells differently.
#pragma once

#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <limits>
#include <optional>

#include "torch_compat/version.h"

namespace mezzo::test {

/// Whether torch::load gives an optimizer the options that it was saved with.
constexpr bool kLoadRestoresOptions = MEZZO_TORCH_SINCE(2, 4);

#if MEZZO_TORCH_SINCE(2, 4)

inline at::Tensor stock_rms_norm(const at::Tensor& x, c10::IntArrayRef shape,
                                 const at::Tensor& gain = {}, std::optional<double> epsilon = {}) {
  return torch::rms_norm(x, shape, gain.defined() ? std::optional(gain) : std::nullopt, epsilon);
}

inline bool is_stock_autocast_on(c10::Device device) {
  return at::autocast::is_autocast_enabled(device.type());
}
inline void switch_stock_autocast(c10::Device device, bool is_on) {
  at::autocast::set_autocast_enabled(device.type(), is_on);
}
inline c10::ScalarType stock_autocast_type(c10::Device device) {
  return at::autocast::get_autocast_dtype(device.type());
}

#else

inline at::Tensor stock_rms_norm(const at::Tensor& x, c10::IntArrayRef shape,
                                 const at::Tensor& gain = {}, std::optional<double> epsilon = {}) {
  std::vector<int64_t> last;
  for (size_t i = 1; i <= shape.size(); ++i) last.push_back(-static_cast<int64_t>(i));
  const at::Tensor normed = x * (x.pow(2).mean(last, /*keepdim=*/true) +
                                 epsilon.value_or(std::numeric_limits<float>::epsilon()))
                                    .rsqrt();
  return gain.defined() ? normed * gain : normed;
}

inline bool is_stock_autocast_on(c10::Device device) {
  return device.is_cpu() ? at::autocast::is_cpu_enabled() : at::autocast::is_enabled();
}
inline void switch_stock_autocast(c10::Device device, bool is_on) {
  device.is_cpu() ? at::autocast::set_cpu_enabled(is_on) : at::autocast::set_enabled(is_on);
}
inline c10::ScalarType stock_autocast_type(c10::Device device) {
  return device.is_cpu() ? at::autocast::get_autocast_cpu_dtype()
                         : at::autocast::get_autocast_gpu_dtype();
}

#endif

}  // namespace mezzo::test
