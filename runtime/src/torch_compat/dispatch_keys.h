// The dispatch keys that mezzo borrows for its threads.
#pragma once

#include <c10/core/DispatchKeySet.h>

namespace mezzo::detail::compat {

/// A key that LibTorch reserves for out-of-tree devices. It sits above autograd, so casts are
/// differentiated, and it is not the CPU's or CUDA's, so stock autocast is left as it is.
constexpr c10::DispatchKey kRegionKey = c10::DispatchKey::AutocastPrivateUse1;

/// Stands in for it while a region has no 16-bit tensor. Only products and writes stop at it.
constexpr c10::DispatchKey kIdleRegionKey = c10::DispatchKey::AutocastIPU;

/// For a check. It is above the keys of deferred and sharded tensors, so it sees each op as the
/// program calls it.
constexpr c10::DispatchKey kCheckKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

constexpr c10::DispatchKeySet kRegionKeys({kRegionKey, kIdleRegionKey});
constexpr c10::DispatchKeySet kMezzoKeys({kRegionKey, kIdleRegionKey, kCheckKey});

}  // namespace mezzo::detail::compat
