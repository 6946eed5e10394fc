#pragma once

#include <ATen/TracerMode.h>
#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/core/boxing/impl/boxing.h>

namespace mezzo::detail::compat {

/// Does kLazyKey's original job: it saves the thread's state for Python's tensor subclasses.
using PythonSnapshotGuard = at::impl::MaybeSetTLSOnEntryGuard;

/// Calls a boxed kernel with unboxed arguments.
template <class Signature>
using BoxedCall = c10::impl::BoxedKernelWrapper<Signature>;

/// Whether TorchScript's tracer is recording this thread's ops.
inline bool is_tracing() { return at::tracer::impl::is_dispatch_enabled(); }

}  // namespace mezzo::detail::compat
