#include "autocast/upcast.h"

#include <c10/core/GradMode.h>

#include <algorithm>

#include "autocast/context.h"
#include "autocast/fusion/fusions.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/type_changes.h"
#include "autocast/precision/harm_check.h"
#include "autocast/region.h"
#include "params/master_alias.h"
#include "torch_compat/tensor_internals.h"
#include "torch_compat/views.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::autocast {
namespace {

// The other 16-bit type cannot have come from a region, so the program asked for it.
bool has_regions_type(Context& context, const at::Tensor& tensor) {
  return tensor.defined() && tensor.scalar_type() == context.settings().low_type();
}

/// The results that share one storage.
struct SharedResults {
  const c10::StorageImpl* storage;
  int count;
  /// Their base tensor. One that has autograd history is preferred.
  compat::WeakTensor base;
  at::Tensor wide;
};

const c10::StorageImpl* storage_behind(const at::Tensor& tensor) {
  const bool is_dense = tensor.layout() == c10::kStrided && !tensor.is_nested();
  return is_dense ? compat::identity_of(compat::storage_as_it_is(tensor)) : nullptr;
}

bool upcast_as_view(at::Tensor& tensor, SharedResults& shared) {
  const at::Tensor base = shared.base.lock();
  if (shared.count < 2 || (tensor.requires_grad() && !shared.base.is(compat::base_of(tensor))))
    return false;
  if (!shared.wide.defined()) {
    materialize(tensor);
    const bool is_full = base.defined() && base.is_non_overlapping_and_dense() &&
                         base.numel() == compat::storage_elements(base);
    if (!is_full && tensor.requires_grad()) return false;
    const c10::AutoGradMode keep_history(is_full && base.requires_grad());
    shared.wide = (is_full ? base : tensor.as_strided({compat::storage_elements(tensor)}, {1}, 0))
                      .to(c10::kFloat);
  }
  if (tensor.requires_grad() && !shared.wide.requires_grad()) return false;
  const c10::AutoGradMode keep_history(tensor.requires_grad());
  const at::Tensor full = tensor.requires_grad() ? shared.wide : shared.wide.detach();
  const bool is_all = tensor.sizes() == full.sizes() && tensor.strides() == full.strides();
  tensor =
      is_all ? full : full.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return true;
}

void upcast_tensor(Context& context, at::Tensor& tensor, SharedResults* shared) {
  // In the fp32 program this result was the parameter itself, so return an alias of its master.
  if (at::Tensor master = params::master_alias(context, tensor, /*pins=*/false); master.defined()) {
    tensor = std::move(master);
    return;
  }
  if (shared != nullptr && upcast_as_view(tensor, *shared)) return;
  const c10::AutoGradMode keep_history(tensor.requires_grad());
  tensor = context.fusions().apply(Fusion::logits, tensor.numel()) ? widened(tensor)
                                                                   : tensor.to(c10::kFloat);
}

}  // namespace

void upcast_results(Context& context, c10::function_ref<void(TensorEdit)> each,
                    bool leaves_region) {
  if (context.settings().is_fp32()) return;
  std::vector<SharedResults> storages;
  const auto find = [&](const at::Tensor& tensor) {
    const auto is_its = [&](const SharedResults& one) {
      return one.storage == storage_behind(tensor);
    };
    const auto found = std::find_if(storages.begin(), storages.end(), is_its);
    return found != storages.end() ? &*found : nullptr;
  };
  bool has_any = false;
  each([&](at::Tensor& tensor) {
    if (!has_regions_type(context, tensor)) return;
    has_any = true;
    if (storage_behind(tensor) == nullptr) return;
    SharedResults* shared = find(tensor);
    if (shared == nullptr)
      shared = &storages.emplace_back(SharedResults{storage_behind(tensor), 0, {}, {}});
    if (++shared->count == 1 || tensor.requires_grad())
      shared->base = compat::WeakTensor(compat::base_of(tensor));
  });
  if (!has_any && !is_checking()) return;
  each([&](at::Tensor& tensor) {
    follow_upcast(tensor, /*is_output=*/region_depth() == (leaves_region ? 1 : 0), [&] {
      if (has_regions_type(context, tensor)) upcast_tensor(context, tensor, find(tensor));
    });
  });
}

}  // namespace mezzo::detail::autocast
