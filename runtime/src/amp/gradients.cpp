#include "amp/gradients.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <c10/core/GradMode.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "amp/context.h"
#include "env/backends.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::amp {
namespace {

/// Calls `launch` on runs of `items` in which no two write the same memory. LibTorch lists a tied
/// parameter once for each use and treats it once for each, in order, which one launch cannot do.
template <class Item, class Memory, class Launch>
void launch_disjoint(const std::vector<Item>& items, Memory Item::* written, Launch launch) {
  ska::flat_hash_set<const void*> in_launch(2 * items.size());
  std::vector<Item> launch_items;
  launch_items.reserve(items.size());
  for (const Item& item : items) {
    if (item.count == 0) continue;
    if (!in_launch.insert(item.*written).second) {
      launch(launch_items);
      launch_items.clear();
      in_launch = {item.*written};
    }
    launch_items.push_back(item);
  }
  if (!launch_items.empty()) launch(launch_items);
}

at::Tensor stored_values(const at::Tensor& gradient) {
  if (gradient.is_sparse()) return gradient.coalesce().values();
  if (gradient.is_mkldnn()) return gradient.to_dense();
  return gradient.layout() == c10::kStrided ? gradient : gradient.values();
}

void multiply_gradient(at::Tensor& gradient, const at::Tensor& factor) {
  const c10::AutoGradMode keep_history(gradient.requires_grad());
  if (gradient.requires_grad() || gradient.layout() != c10::kStrided) {
    // A sparse gradient may share its values with another.
    gradient = gradient * factor.to(gradient.device());
  } else {
    gradient.mul_(factor.to(gradient.device()));
  }
}

}  // namespace

c10::Device home_device_of(const std::vector<at::Tensor>& leaves) {
  for (const at::Tensor& leaf : leaves) {
    if (!leaf.is_cpu() && env::has_kernels(leaf.device())) return leaf.device();
  }
  return c10::kCPU;
}

Gradients::Gradients(Context& context, c10::Device home) : home_(home), sharded_(context, home) {}

void Gradients::add(const at::Tensor& leaf, int32_t* flag, kernels::MarkUpdate flag_update) {
  entries_.push_back({leaf, &leaf.mutable_grad(), flag, flag_update});
}

void Gradients::add_value(at::Tensor& gradient) {
  entries_.push_back({{}, &gradient, nullptr, kernels::MarkUpdate::keep});
}

bool Gradients::kernels_can_take(const at::Tensor& gradient) const {
  return env::is_flat_fp32(gradient, home_) && !gradient.requires_grad();
}

// Autograd can give two leaves views of one buffer, as for `a.view(n) + b.view(n)`. Rescaling each
// in place would rescale both twice.
void Gradients::separate_shared_memory() {
  std::vector<at::Tensor*> shared;
  for (const Entry& entry : entries_) {
    at::Tensor& gradient = *entry.gradient;
    if (gradient.layout() != c10::kStrided || gradient.requires_grad()) continue;
    if (!gradient.is_non_overlapping_and_dense()) {
      gradient = gradient.clone();
    } else if (gradient.storage().use_count() > 1 || gradient.use_count() > 1) {
      shared.push_back(&gradient);
    }
  }
  const auto start = [](const at::Tensor* gradient) {
    return reinterpret_cast<uintptr_t>(gradient->const_data_ptr());
  };
  std::sort(shared.begin(), shared.end(), [&](auto* a, auto* b) { return start(a) < start(b); });
  uintptr_t taken_until = 0;
  for (at::Tensor* gradient : shared) {
    if (start(gradient) < taken_until) {
      *gradient = gradient->clone();
    } else {
      taken_until = start(gradient) + gradient->nbytes();
    }
  }
}

std::vector<kernels::GradientItem> Gradients::items(bool writes,
                                                    std::vector<at::Tensor>& norms) const {
  std::vector<kernels::GradientItem> items;
  items.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    const at::Tensor& gradient = *entry.gradient;
    if (kernels_can_take(gradient)) {
      auto* values = gradient.data_ptr<float>();
      items.push_back(
          {values, writes ? values : nullptr, gradient.numel(), entry.flag, entry.flag_update});
    } else {
      const at::Tensor norm = at::linalg_vector_norm(stored_values(gradient.detach()));
      norms.push_back(norm.to(home_, c10::kFloat));
      items.push_back({norms.back().const_data_ptr(), nullptr, 1, entry.flag, entry.flag_update});
    }
  }
  return items;
}

void Gradients::rescale(const at::Tensor& scale, bool divide) {
  if (entries_.empty()) return;
  for (const Entry& entry : entries_) {
    // A true-scale gradient would underflow in 16 bits.
    at::Tensor& gradient = *entry.gradient;
    if (env::is_16_bit(gradient.scalar_type())) gradient = gradient.to(c10::kFloat);
  }
  kernels::Factor factor;
  if (scale.defined()) {
    factor = {scale.const_data_ptr<float>(), divide};
    separate_shared_memory();
    for (const Entry& entry : entries_) {
      if (!kernels_can_take(*entry.gradient)) {
        multiply_gradient(*entry.gradient, divide ? scale.reciprocal() : scale);
      }
    }
  }
  std::vector<at::Tensor> norms;
  auto batch = items(/*writes=*/scale.defined(), norms);
  int64_t bytes = 0;
  for (const kernels::GradientItem& item : batch) bytes += item.count * (scale.defined() ? 8 : 4);
  const env::KernelEvent event("mezzo::kernel::rescale", bytes);
  env::Kernels(home_)->rescale(batch, kernels::Dtype::fp32, factor, /*max_norm=*/0, nullptr);
}

env::DeviceSummary Gradients::measure(double max_norm) {
  for (Entry& entry : entries_) entry.gradient = &sharded_.add(entry.leaf, *entry.gradient);
  sharded_.measure();
  env::DeviceSummary summary(home_);
  std::vector<at::Tensor> norms;
  auto batch = items(/*writes=*/false, norms);
  env::Kernels(home_)->rescale(batch, kernels::Dtype::fp32, {}, max_norm, summary.get());
  return summary;
}

bool Gradients::are_flat_and_apart() const {
  std::vector<std::pair<uintptr_t, uintptr_t>> ranges;
  ranges.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    const at::Tensor& gradient = *entry.gradient;
    if (!kernels_can_take(gradient)) return false;
    const auto start = reinterpret_cast<uintptr_t>(gradient.const_data_ptr());
    if (gradient.numel() > 0) ranges.emplace_back(start, start + gradient.nbytes());
  }
  std::sort(ranges.begin(), ranges.end());
  const auto overlap = [](const auto& one, const auto& next) { return next.first < one.second; };
  return sharded_.size() == 0 &&
         std::adjacent_find(ranges.begin(), ranges.end(), overlap) == ranges.end();
}

void Gradients::clip_if_skipped(const env::DeviceSummary& summary) const {
  const compat::PlainOps plain;
  const env::DeviceSummary gated(home_);
  gated.bytes().copy_(summary.bytes());
  const at::Tensor culprit =
      gated.float_at(offsetof(kernels::GradientSummary, culprit)).view(c10::kInt);
  gated.float_at(offsetof(kernels::GradientSummary, clip_factor)).masked_fill_(culprit.lt(0), 1);
  clip(gated);
}

void Gradients::clip(const env::DeviceSummary& summary) const {
  const at::Tensor factor = summary.float_at(offsetof(kernels::GradientSummary, clip_factor));
  std::vector<kernels::GradientItem> batch;
  for (const Entry& entry : entries_) {
    const at::Tensor& gradient = *entry.gradient;
    if (kernels_can_take(gradient)) {
      batch.push_back({gradient.data_ptr(), gradient.data_ptr<float>(), gradient.numel()});
    } else {
      multiply_gradient(*entry.gradient, factor);
    }
  }
  sharded_.multiply(factor);
  const env::Kernels kernels(home_);
  launch_disjoint(batch, &kernels::GradientItem::target,
                  [&](const auto& launch_items) { kernels->clip(launch_items, summary.get()); });
}

}  // namespace mezzo::detail::amp
