#include "torch_compat/autograd_internals.h"

#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

namespace mezzo::detail::compat {
namespace {

namespace impl = torch::autograd::impl;

/// Shares the parameter's gradient and the node that adds to it. A cast would do for reading, but
/// it rounds the gradient, and autograd treats writes to a leaf differently.
class AliasMeta : public torch::autograd::AutogradMeta {
 public:
  explicit AliasMeta(const at::Tensor& parameter) : parameter_(parameter) {
    if (!parameter.requires_grad() || !parameter.is_leaf()) return;
    requires_grad_ = true;
    grad_accumulator_ = accumulator_ = impl::grad_accumulator(parameter);
  }

  const at::Tensor& grad() const override { return parameter_.grad(); }
  at::Tensor& mutable_grad() override { return parameter_.mutable_grad(); }

 private:
  at::Tensor parameter_;
  /// Keeps the node alive, since LibTorch's own pointer to it is weak.
  NodePointer accumulator_;
};

class GradientHook : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::function<void(const at::Tensor&)> hook) : hook_(std::move(hook)) {}

  void operator()(const at::Tensor& leaf) override { hook_(leaf); }

 private:
  std::function<void(const at::Tensor&)> hook_;
};

}  // namespace

Edge gradient_edge(const at::Tensor& tensor) { return impl::gradient_edge(tensor); }

void share_history(const at::Tensor& tensor, const at::Tensor& other) {
  impl::set_gradient_edge(tensor, impl::gradient_edge(other));
}

NodePointer accumulator_of(const at::Tensor& leaf) { return impl::try_get_grad_accumulator(leaf); }

void share_gradient(const at::Tensor& alias, const at::Tensor& parameter) {
  impl::set_version_counter(alias, impl::version_counter(parameter));
  alias.unsafeGetTensorImpl()->set_autograd_meta(std::make_unique<AliasMeta>(parameter));
}

void share_version(const at::Tensor& copy, const at::Tensor& tensor) {
  if (!copy.is_inference() && !tensor.is_inference())
    impl::set_version_counter(copy, impl::version_counter(tensor));
}

void move_hooks(const at::Tensor& alias, const at::Tensor& parameter) {
  const auto hooks = impl::get_autograd_meta(alias)->cpp_hooks_list_;
  if (!hooks) return;
  for (const auto& hook : *hooks) {
    if (!hook) continue;
    parameter.register_hook(
        [hook](const at::Tensor& gradient) { return at::Tensor(hook(gradient)); });
  }
}

void after_each_gradient(const at::Tensor& leaf, std::function<void(const at::Tensor&)> hook) {
  impl::set_post_acc_grad_hooks(leaf, std::make_unique<GradientHook>(std::move(hook)));
}

bool looks_like_parameter(const at::Tensor& tensor) {
  const auto* meta = impl::get_autograd_meta(tensor);
  return meta != nullptr && !meta->is_view_ && !meta->grad_fn_;
}

}  // namespace mezzo::detail::compat
