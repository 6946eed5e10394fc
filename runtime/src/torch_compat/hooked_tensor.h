// Tensors that call a hook before they give out their data pointer. Lazy tensors need this, since
// taking a pointer bypasses the dispatcher.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <memory>

namespace mezzo::detail::compat {

class PointerHook {
 public:
  virtual ~PointerHook() = default;
  virtual void before_pointer() = 0;
};

/// A tensor with no shape yet, that carries kLazyKey and calls `hook` before anything can get its
/// pointer.
at::Tensor make_hooked_tensor(std::shared_ptr<PointerHook> hook, c10::Storage storage,
                              const at::TensorOptions& options);

/// Null unless `tensor` is a hooked tensor.
std::shared_ptr<PointerHook> pointer_hook_of(const at::Tensor& tensor);

/// Gives `tensor` the hook of `other`, whose storage it is about to take. Returns false, having
/// done nothing, unless both are hooked tensors.
bool share_hook(const at::Tensor& tensor, const at::Tensor& other);

/// `make_view` runs a view op on `tensor`, and must read no values. The view shares the hook.
at::Tensor hooked_view(const at::Tensor& tensor, c10::function_ref<at::Tensor()> make_view);

}  // namespace mezzo::detail::compat
