// What takes the place of a program's own autocast switches and loss scale.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/DispatchKeySet.h>

#include <type_traits>

#include "mezzo/export.h"

namespace mezzo {

/// In place of `at::autocast::set_autocast_enabled` and its older forms. Once a thread has turned a
/// switch on, regions that it opens with all of them off start in fp32. Inside a region, `false`
/// means fp32 until the next `true`, or until that region ends.
MEZZO_API void set_autocast_enabled(c10::DeviceType device, bool enabled);

inline void set_autocast_enabled(bool enabled) { set_autocast_enabled(c10::kCUDA, enabled); }
inline void set_cpu_autocast_enabled(bool enabled) { set_autocast_enabled(c10::kCPU, enabled); }

/// In a region, whether it uses 16 bits now. Outside, the value that this thread last set, or false
/// in an fp32 run.
MEZZO_API bool is_autocast_enabled(c10::DeviceType device = c10::kCUDA);

inline bool is_cpu_autocast_enabled() { return is_autocast_enabled(c10::kCPU); }

/// The run's 16-bit type where a region uses it, and otherwise kFloat.
MEZZO_API c10::ScalarType get_autocast_dtype(c10::DeviceType device);

inline c10::ScalarType get_autocast_gpu_dtype() { return get_autocast_dtype(c10::kCUDA); }
inline c10::ScalarType get_autocast_cpu_dtype() { return get_autocast_dtype(c10::kCPU); }

/// Goes around the autocast keys that a `c10::impl::ExcludeDispatchKeyGuard` is given. The thread's
/// regions are then in fp32 while that guard lives.
MEZZO_API c10::DispatchKeySet fp32_keys(c10::DispatchKeySet keys);

inline c10::DispatchKeySet fp32_keys(c10::DispatchKey key) {
  return fp32_keys(c10::DispatchKeySet(key));
}

/// One, in place of the program's own loss scale or its inverse.
template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
constexpr Number no_scale(Number /*scale*/) {
  return 1;
}

inline at::Tensor no_scale(const at::Tensor& scale) { return at::ones_like(scale); }

}  // namespace mezzo
