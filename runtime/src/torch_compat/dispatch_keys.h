// The dispatch keys that mezzo borrows for its threads.
#pragma once

#include <c10/core/DispatchKeySet.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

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

/// The one key above autograd, where composite ops are still whole, that is free on ordinary
/// tensors and that `Tensor::type()` overlooks. No view or `set_data` inherits it. A settled tensor
/// keeps it, since another stream may yet have to wait for the values.
constexpr c10::DispatchKey kLazyKey = c10::DispatchKey::PythonTLSSnapshot;

/// In every thread's default set, and last before the device's kernel.
constexpr c10::DispatchKey kGuardKey = c10::DispatchKey::BackendSelect;

/// LibTorch reserves it for an out-of-tree library. It sits above autograd and the regions' key, so
/// a composite op such as cuDNN's LSTM finds its weights in memory from start to end.
constexpr c10::DispatchKey kProxyKey = c10::DispatchKey::DeferredInit;

/// The keys that a thread adds to every call, and those that it takes away.
using ThreadKeys = c10::impl::LocalDispatchKeySet;
using ExcludeKeys = c10::impl::ExcludeDispatchKeyGuard;
using IncludeKeys = c10::impl::IncludeDispatchKeyGuard;
using ForceKeys = c10::impl::ForceDispatchKeyGuard;

inline ThreadKeys thread_keys() { return c10::impl::tls_local_dispatch_key_set(); }
inline void set_thread_keys(ThreadKeys keys) { c10::impl::_force_tls_local_dispatch_key_set(keys); }
inline void set_key_included(c10::DispatchKey key, bool is_on) {
  c10::impl::tls_set_dispatch_key_included(key, is_on);
}
inline void set_key_excluded(c10::DispatchKey key, bool is_on) {
  c10::impl::tls_set_dispatch_key_excluded(key, is_on);
}

}  // namespace mezzo::detail::compat
