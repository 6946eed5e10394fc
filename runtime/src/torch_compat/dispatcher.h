#pragma once

#include <ATen/TracerMode.h>
#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/core/boxing/impl/boxing.h>
#include <torch/library.h>

namespace mezzo::detail::compat {

/// Does kLazyKey's original job: it saves the thread's state for Python's tensor subclasses.
using PythonSnapshotGuard = at::impl::MaybeSetTLSOnEntryGuard;

/// Calls a boxed kernel with unboxed arguments.
template <class Signature>
using BoxedCall = c10::impl::BoxedKernelWrapper<Signature>;

/// Takes LibTorch's own fallback off a key, which may have only one, and returns it. Ops go on
/// running it until another is registered.
c10::KernelFunction take_fallback(c10::DispatchKey key);

/// Sends every op that has `key` to `Kernel`, for the rest of the process. Later calls do nothing.
template <c10::BoxedKernel::BoxedKernelFunction_withDispatchKeys* Kernel>
void register_fallback(c10::DispatchKey key) {
  [[maybe_unused]] static const auto* registration = [&] {
    auto* library = new torch::Library(torch::Library::IMPL, "_", key, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<Kernel>());
    return library;
  }();
}

/// Sends every op that has kGraphKey to `kernel`, for the rest of the process. Call it once.
void register_graph_kernel(c10::BoxedKernel::BoxedKernelFunction_withDispatchKeys* kernel);

/// Whether TorchScript's tracer is recording this thread's ops.
inline bool is_tracing() { return at::tracer::impl::is_dispatch_enabled(); }

}  // namespace mezzo::detail::compat
