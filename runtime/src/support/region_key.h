#pragma once

#include <c10/core/DispatchKey.h>

namespace mezzo::detail {

/// A key that LibTorch reserves for out-of-tree devices. It sits above autograd, so casts are
/// differentiated, and it is not the CPU's or CUDA's, so stock autocast is left as it is.
constexpr c10::DispatchKey kRegionKey = c10::DispatchKey::AutocastPrivateUse1;

}  // namespace mezzo::detail
