// Which region, if any, the calling thread is in.
#pragma once

#include <c10/core/DispatchKey.h>

#include "mezzo/autocast.h"
#include "region/weight_copies.h"

namespace mezzo::detail {

/// A key that LibTorch reserves for out-of-tree devices. It sits above autograd, so casts are
/// differentiated, and it is not the CPU's or CUDA's, so stock autocast is left as it is.
constexpr c10::DispatchKey kRegionKey = c10::DispatchKey::AutocastPrivateUse1;

/// `off` in a backward pass that began inside a region: its ops follow the types that forward used.
RegionMode current_mode();

WeightCopies& thread_weight_copies();

}  // namespace mezzo::detail
