#include "params/master_alias.h"

#include <torch/csrc/autograd/variable.h>

#include "params/context.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail::params {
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
  /// LibTorch's own pointer is weak.
  compat::NodePointer accumulator_;
};

}  // namespace

at::Tensor master_alias(Context& context, const at::Tensor& parameter, bool pins) {
  at::Tensor alias = context.storage_of(parameter).expose_master(parameter, pins);
  if (!alias.defined() || parameter.is_inference()) return alias;
  impl::set_version_counter(alias, impl::version_counter(parameter));
  alias.unsafeGetTensorImpl()->set_autograd_meta(std::make_unique<AliasMeta>(parameter));
  return alias;
}

}  // namespace mezzo::detail::params
