// The dispatch keys that mezzo borrows from LibTorch, and guards for a thread's key sets.
#pragma once

#include <c10/core/DispatchKeySet.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "torch_compat/version.h"

namespace mezzo::detail::compat {

/// Applies the op rules in a region. LibTorch reserves the key for out-of-tree devices. It sits
/// above autograd, so casts are differentiated, and it is not the CPU's or CUDA's, so stock
/// autocast is left as it is.
constexpr c10::DispatchKey kRegionKey = c10::DispatchKey::AutocastPrivateUse1;

/// Replaces kRegionKey in an idle region. Only products and writes stop at it. See
/// Note [Idle regions].
constexpr c10::DispatchKey kIdleRegionKey = c10::DispatchKey::AutocastIPU;

/// Lets a check follow ops. It is above the keys of lazy and sharded tensors, so it sees each op as
/// the program calls it. See Note [Checks].
constexpr c10::DispatchKey kCheckKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

/// Defers ops, so that they can be fused. It sits below autograd, where a backward pass is just
/// more ops. See Note [Graphs].
#if MEZZO_TORCH_SINCE(2, 11)
/// No key is free there. A thread that includes `Fake` has every tensor taken for a fake one, so
/// mezzo shares this key with functorch. See register_graph_kernel().
constexpr c10::DispatchKey kGraphKey = c10::DispatchKey::FuncTorchDynamicLayerBackMode;
#else
/// LibTorch reserves it for an out-of-tree library.
constexpr c10::DispatchKey kGraphKey = c10::DispatchKey::Fake;
#endif

/// Has no kernels. While a thread excludes it, its regions are in fp32. See `mezzo::fp32_keys`.
constexpr c10::DispatchKey kLoweringKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

constexpr c10::DispatchKeySet kRegionKeys({kRegionKey, kIdleRegionKey});
constexpr c10::DispatchKeySet kMezzoKeys({kRegionKey, kIdleRegionKey, kCheckKey, kGraphKey});

/// Carried by lazy tensors. It is the only key above autograd, where composite ops are still
/// intact, that ordinary tensors lack and `Tensor::type()` ignores. No view or `set_data` inherits
/// it. A materialized tensor keeps it, since another stream may still have to wait for the values.
constexpr c10::DispatchKey kLazyKey = c10::DispatchKey::PythonTLSSnapshot;

/// Guards the 16-bit kernels. It is on for every thread, and last before the device's kernel.
constexpr c10::DispatchKey kGuardKey = c10::DispatchKey::BackendSelect;

/// Carried by proxies (see Note [Proxies]). LibTorch reserves it for an out-of-tree library. It
/// sits above autograd and the regions' key, so a composite op such as cuDNN's LSTM finds its
/// weights in memory from start to end.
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
inline bool is_key_excluded(c10::DispatchKey key) { return thread_keys().excluded_.has(key); }
inline void set_key_excluded(c10::DispatchKey key, bool is_on) {
  c10::impl::tls_set_dispatch_key_excluded(key, is_on);
}

}  // namespace mezzo::detail::compat
