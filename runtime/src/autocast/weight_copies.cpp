#include "autocast/weight_copies.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include "autocast/context.h"
#include "autocast/frozen_weights.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/region_lazy_tensors.h"
#include "autocast/rounded_weights.h"
#include "autocast/unscaled_backward.h"
#include "env/backends.h"
#include "torch_compat/streams.h"
#include "torch_compat/tensor_internals.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

// A storage is copied only if it is at most this many times the part in use. A smaller part is
// cheaper to cast alone. Attention uses thirds of a weight.
constexpr int64_t kLargestWaste = 4;

bool can_be_copied(const at::Tensor& weight) {
  return weight.defined() && env::has_kernels(weight.device()) &&
         env::is_flat_fp32(weight, weight.device());
}

/// How many storage elements lie between the tensor's first and last, inclusive.
int64_t span_of(const at::Tensor& tensor) {
  int64_t span = 1;
  for (int64_t i = 0; i < tensor.dim(); ++i) span += (tensor.size(i) - 1) * tensor.stride(i);
  return span;
}

/// To autograd this is a cast of `weight`. Autograd converts the gradient back to fp32.
struct LoweredWeight : torch::autograd::Function<LoweredWeight> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& /*weight*/,
                            const at::Tensor* low) {
    context->set_materialize_grads(false);
    return *low;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    if (gradients[0].defined()) warn_if_backward_is_unscaled(gradients[0].scalar_type());
    return {gradients[0], {}};
  }
};

at::Tensor with_edge_to(const at::Tensor& weight, const at::Tensor& low) {
  return c10::GradMode::is_enabled() && weight.requires_grad() ? LoweredWeight::apply(weight, &low)
                                                               : low;
}

}  // namespace

at::Tensor WeightCopies::lower(Context& context, const at::Tensor& tensor, c10::ScalarType type,
                               int64_t elements_used) {
  if (type == context.settings().low_type()) {
    split_if_frozen(context, tensor);
    if (const at::Tensor low = rounded_view_of(context, tensor); low.defined())
      return with_edge_to(tensor, low);
  }
  const at::Tensor weight = compat::base_of(tensor);
  const bool is_worth_keeping = type == context.settings().low_type() &&
                                compat::is_weight(weight) && can_be_copied(weight) &&
                                tensor.scalar_type() == c10::kFloat && !tensor.is_neg() &&
                                compat::shares_storage(tensor, weight) &&
                                compat::storage_elements(weight) <= kLargestWaste * elements_used;
  if (!is_worth_keeping || tensor.numel() == 0) return tensor.to(type);

  const c10::Stream stream = compat::current_stream(weight.device());
  const c10::StorageImpl* key = compat::identity_of(weight.storage());
  auto found = copies_.find(key);
  if (found == copies_.end()) {
    const c10::InferenceMode can_be_saved(false);
    const at::Tensor data = at::empty({compat::storage_elements(weight)},
                                      at::TensorOptions(type).device(weight.device()));
    found = copies_.emplace(key, Copy{weight.storage(), data, stream}).first;
  } else if (found->second.stream != stream || found->second.data.scalar_type() != type) {
    // Nothing orders another stream after the cast, or before the copy is freed.
    return tensor.to(type);
  } else {
    materialize_readers_of(found->second.data);
    if (graph::Scope* scope = graph::Scope::current())
      scope->before_write(found->second.data.storage());
  }
  const at::Tensor& data = found->second.data;
  const std::vector<kernels::CopyItem> items{{tensor.const_data_ptr(),
                                              compat::address_in(data, tensor.storage_offset()),
                                              span_of(tensor)}};
  const env::KernelEvent event("mezzo::kernel::cast", 6 * items.front().count);
  env::Kernels(weight.device())->cast(items, kernels::Dtype::fp32, env::kernel_type(type));
  return with_edge_to(tensor, compat::same_view_of(data.storage(), tensor, type));
}

void WeightCopies::forget(const at::Tensor& written) {
  if (!copies_.empty() && written.layout() == c10::kStrided) {
    copies_.erase(compat::identity_of(compat::storage_as_it_is(written)));
  }
}

}  // namespace mezzo::detail::autocast
