#include "torch_compat/dispatcher.h"

#include <unordered_map>
#include <utility>

#include "torch_compat/dispatch_keys.h"
#include "torch_compat/version.h"

namespace mezzo::detail::compat {
namespace {

using Fallbacks = std::array<c10::impl::AnnotatedKernel, c10::num_runtime_entries>;
Fallbacks& fallbacks_of(c10::Dispatcher& dispatcher);

// An explicit instantiation may name a private member.
template <Fallbacks c10::Dispatcher::* Member>
struct DispatcherAccess {
  friend Fallbacks& fallbacks_of(c10::Dispatcher& dispatcher) { return dispatcher.*Member; }
};
template struct DispatcherAccess<&c10::Dispatcher::backendFallbackKernels_>;

c10::BoxedKernel::BoxedKernelFunction_withDispatchKeys* graph_kernel = nullptr;

#if MEZZO_TORCH_SINCE(2, 11)
/// What kGraphKey ran before mezzo took it.
struct FunctorchKernels {
  c10::KernelFunction fallback;
  std::unordered_map<c10::OperatorHandle, c10::SafeKernelFunction> of_op;
};
FunctorchKernels* functorch_kernels = nullptr;

void on_graph_key(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
  if (!thread_keys().included_.has(c10::DispatchKey::FuncTorchDynamicLayerFrontMode))
    return graph_kernel(op, keys, stack);
  const auto own = functorch_kernels->of_op.find(op);
  if (own != functorch_kernels->of_op.end()) return own->second.callBoxed(op, keys, stack);
  functorch_kernels->fallback.callBoxed(op, keys, stack);
}

struct NoWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

void take_key_from_functorch() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  functorch_kernels = new FunctorchKernels{take_fallback(kGraphKey), {}};
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const c10::OperatorHandle op = *dispatcher.findOp(name);
    if (op.hasKernelForDispatchKey(kGraphKey))
      functorch_kernels->of_op.emplace(op, op.getComputedKernelForDispatchKey(kGraphKey));
  }
  // It warns of each kernel that is overridden.
  NoWarnings silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  static auto* handles = new std::vector<c10::RegistrationHandleRAII>;
  for (const auto& [op, kernel] : functorch_kernels->of_op) {
    handles->push_back(dispatcher.registerImpl(
        op.operator_name(), kGraphKey, c10::KernelFunction::makeFromBoxedFunction<&on_graph_key>(),
        std::nullopt, nullptr, "mezzo"));
  }
}
#else
void on_graph_key(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
  graph_kernel(op, keys, stack);
}
#endif

}  // namespace

c10::KernelFunction take_fallback(c10::DispatchKey key) {
  Fallbacks& fallbacks = fallbacks_of(c10::Dispatcher::singleton());
  return std::exchange(fallbacks[c10::getDispatchTableIndexForDispatchKey(key)], {}).kernel;
}

void register_graph_kernel(c10::BoxedKernel::BoxedKernelFunction_withDispatchKeys* kernel) {
  graph_kernel = kernel;
#if MEZZO_TORCH_SINCE(2, 11)
  take_key_from_functorch();
#endif
  register_fallback<&on_graph_key>(kGraphKey);
}

}  // namespace mezzo::detail::compat
