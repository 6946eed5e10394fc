#include "region/weight_copies.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include <atomic>

#include "region/unscaled_backward.h"
#include "support/backends.h"
#include "support/settings.h"
#include "support/streams.h"
#include "support/views.h"

namespace mezzo::detail {
namespace {

std::atomic<int64_t> weights_epoch{0};

// A small slice of a large tensor is cheaper to cast alone. Attention uses thirds of a weight.
constexpr int64_t kLargestWaste = 4;

at::Tensor base_of(const at::Tensor& tensor) {
  return tensor.is_view() ? at::Tensor(tensor._base()) : tensor;
}

bool can_be_copied(const at::Tensor& weight) {
  return weight.defined() && has_kernels(weight.device()) && is_flat_fp32(weight, weight.device());
}

/// To autograd this is a cast of `weight`. The engine converts the gradient back to fp32.
struct LoweredWeight : torch::autograd::Function<LoweredWeight> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& weight,
                            const c10::Storage* data, c10::ScalarType type) {
    context->set_materialize_grads(false);
    return same_view_of(*data, weight, type);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    if (gradients[0].defined()) warn_if_backward_is_unscaled(gradients[0].scalar_type());
    return {gradients[0], {}, {}};
  }
};

}  // namespace

bool is_weight(const at::Tensor& tensor) {
  const at::Tensor base = base_of(tensor);
  return base.requires_grad() && base.is_leaf();
}

at::Tensor WeightCopies::lower(const at::Tensor& tensor, c10::ScalarType type,
                               int64_t elements_used) {
  const at::Tensor weight = base_of(tensor);
  const bool is_worth_keeping = type == settings().low_type() && is_weight(weight) &&
                                can_be_copied(weight) && tensor.scalar_type() == c10::kFloat &&
                                !tensor.is_neg() && tensor.is_alias_of(weight) &&
                                storage_elements(weight) <= kLargestWaste * elements_used;
  if (!is_worth_keeping) return tensor.to(type);

  if (const int64_t epoch = weights_epoch.load(); epoch != epoch_) {
    release();
    epoch_ = epoch;
  }
  const c10::StorageImpl* key = weight.storage().unsafeGetStorageImpl();
  if (copies_.count(key) == 0) copy_group_of(weight, type);
  Copy& copy = copies_.at(key);
  // Nothing orders another stream after the cast, or before the copy is freed.
  if (copy.stream != current_stream(weight.device())) return tensor.to(type);
  copy.used = true;
  if (!c10::GradMode::is_enabled()) return same_view_of(copy.data, tensor, type);
  return LoweredWeight::apply(tensor, &copy.data, type);
}

void WeightCopies::copy_group_of(const at::Tensor& weight, c10::ScalarType type) {
  std::vector<kernels::CopyItem> items;
  std::vector<Copy> made;
  const auto add = [&](const at::Tensor& member) {
    const int64_t count = storage_elements(member);
    const at::Tensor data = at::empty({count}, at::TensorOptions(type).device(member.device()));
    items.push_back({member.storage().data(), data.data_ptr(), count});
    made.push_back(
        {member.storage(), data.storage(), WeakTensor(member), current_stream(member.device())});
  };
  add(weight);
  if (const Group* group = groups_.find(weight)) {
    for (const WeakTensor& remembered : **group) {
      const at::Tensor member = remembered.lock();
      if (can_be_copied(member) && member.device() == weight.device() &&
          !member.is_alias_of(weight) &&
          copies_.count(member.storage().unsafeGetStorageImpl()) == 0) {
        add(member);
      }
    }
  }
  Kernels(weight.device())->cast(items, kernels::Dtype::fp32, kernel_type(type));
  ++launches_;
  for (const Copy& copy : made) copies_.emplace(copy.source.unsafeGetStorageImpl(), copy);
}

void WeightCopies::forget(const at::Tensor& written) {
  if (written.has_storage()) copies_.erase(written.storage().unsafeGetStorageImpl());
}

void WeightCopies::release() {
  if (copies_.empty()) return;
  const auto used = std::make_shared<std::vector<WeakTensor>>();
  for (const auto& [key, copy] : copies_) {
    const at::Tensor weight = copy.weight.lock();
    if (!copy.used || !weight.defined()) continue;
    used->push_back(copy.weight);
    groups_[weight] = used;
  }
  copies_.clear();
}

void WeightCopies::weights_changed() { ++weights_epoch; }

}  // namespace mezzo::detail
