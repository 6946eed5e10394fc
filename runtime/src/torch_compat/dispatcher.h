#pragma once

#include <ATen/TracerMode.h>
#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/core/boxing/impl/boxing.h>

namespace mezzo::detail::compat {

/// What the key of lazy tensors does for Python's tensor subclasses, in a process that has any.
using PythonSnapshotGuard = at::impl::MaybeSetTLSOnEntryGuard;

/// Calls a boxed kernel with unboxed arguments.
template <class Signature>
using BoxedCall = c10::impl::BoxedKernelWrapper<Signature>;

/// Whether TorchScript's tracer is recording this thread's ops.
inline bool is_tracing() { return at::tracer::impl::is_dispatch_enabled(); }

}  // namespace mezzo::detail::compat
