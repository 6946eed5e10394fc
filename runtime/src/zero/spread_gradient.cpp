#include "zero/spread_gradient.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>

#include "distributed/collectives.h"
#include "distributed/request.h"
#include "env/backends.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/stand_in.h"
#include "zero/gather.h"
#include "zero/partition.h"
#include "zero/reducer.h"

namespace mezzo::detail {
namespace {

/// Slices that one launch can measure.
struct SliceGroup {
  const ScaledValues* first;
  std::vector<kernels::GradientItem> items = {};
  std::vector<size_t> members = {};
};

at::Tensor square_sums_of(const SliceGroup& group) {
  const at::Tensor& values = group.first->values;
  at::Tensor sums =
      at::empty({static_cast<int64_t>(group.items.size())}, values.options().dtype(c10::kDouble));
  Kernels(values.device())
      ->square_sums(group.items, kernel_type(values.scalar_type()), sums.data_ptr<double>());
  const at::Tensor& factor = group.first->factor;
  return factor.defined() ? sums.mul_(factor.to(c10::kDouble).square()) : sums;
}

}  // namespace

void GradientParts::add(const GradientParts& other) {
  slice.add(other.slice);
  local.add(other.local);
  has_local |= other.has_local;
}

bool GradientParts::is_finite() const {
  const auto finite = [](const ScaledValues& part) {
    return !part.values.defined() || part.true_values().isfinite().all().item<bool>();
  };
  return finite(slice) && finite(local);
}

SpreadGradient::SpreadGradient(const at::Tensor& parameter, const config::Zero& zero, Home own_home)
    : Spread({parameter.numel(), c10::kFloat, parameter.device(), "this gradient"},
             Partition(parameter.numel()).padded_size()),
      partition(parameter.numel()),
      home(own_home),
      bucket_size(zero.reduce_bucket),
      communication_type(zero.communication_type) {}

std::shared_ptr<SpreadGradient> SpreadGradient::give(const at::Tensor& parameter,
                                                     const config::Zero& zero, Home own_home,
                                                     GradientParts parts) {
  auto gradient = spreads().make<SpreadGradient>(parameter, zero, own_home);
  gradient->parts = std::move(parts);
  parameter.mutable_grad() = gradient->window().stand_in(parameter);
  return gradient;
}

void SpreadGradient::apply_zeroing() {
  if (std::exchange(was_zeroed_, false)) parts = {};
}

ScaledValues& SpreadGradient::filled_slice() {
  if (!parts.slice.values.defined()) {
    parts.slice = {home.empty(partition.own_count(), c10::kFloat).zero_(), {}};
  }
  return parts.slice;
}

void SpreadGradient::clamp(double limit) {
  replace_slice(filled_slice().true_values().clamp_(-limit, limit));
}

std::vector<Piece> SpreadGradient::pieces(const at::Tensor& whole) const {
  if (parts.slice.values.defined()) return {{partition, parts.slice.true_values(), whole}};
  return {{partition, at::zeros({partition.own_count()}, window_.options()), whole}};
}

void SpreadGradient::open(bool builds_graph) {
  if (window_.memory().defined()) return;
  if (was_zeroed_) return window_.open(new_memory().zero_());
  reduce_local_parts({std::static_pointer_cast<SpreadGradient>(shared_from_this())});
  Spread::open(builds_graph);
}

void SpreadGradient::keep_writes() {
  apply_zeroing();
  replace_slice(partition.own_slice(window_.memory()).to(home.device));
}

void SpreadGradient::replace_slice(const at::Tensor& values) {
  const at::Tensor old = filled_slice().true_values();
  parts.slice = {at::where(old.isfinite(), values, old), {}};
}

std::shared_ptr<SpreadGradient> spread_gradient_of(const at::Tensor& parameter) {
  if (!parameter.defined() || !is_stand_in(parameter.grad())) return nullptr;
  return spreads().whole_behind<SpreadGradient>(parameter.grad(), parameter);
}

Norms norms_of(const SpreadGradients& gradients, c10::Device device) {
  const PlainOps plain;
  std::vector<SliceGroup> groups;
  for (size_t i = 0; i < gradients.size(); ++i) {
    const ScaledValues& slice = gradients[i]->filled_slice();
    const auto alike = std::find_if(groups.rbegin(), groups.rend(), [&](const SliceGroup& group) {
      return group.first->is_like(slice);
    });
    SliceGroup& group = alike != groups.rend() ? *alike : groups.emplace_back(SliceGroup{&slice});
    group.items.push_back({slice.values.const_data_ptr(), nullptr, slice.values.numel()});
    group.members.push_back(i);
  }
  Norms norms{{}, std::vector<int64_t>(gradients.size())};
  std::vector<at::Tensor> sums;
  int64_t position = 0;
  uint64_t key = 0;
  for (const SliceGroup& group : groups) {
    sums.push_back(square_sums_of(group).to(device));
    for (const size_t i : group.members) {
      norms.positions[i] = position++;
      key = digest(key, static_cast<int64_t>(gradients[i]->number()));
    }
  }
  const at::Tensor all = tensors_of_ranks("takes the norm of gradients", at::cat(sums), key);
  norms.values = all.sum(0).sqrt().to(c10::kFloat);
  return norms;
}

void multiply_each(const SpreadGradients& gradients, const at::Tensor& factor) {
  const PlainOps plain;
  // The old factor is kept, so that its address is not used again.
  std::map<std::pair<const void*, c10::DeviceType>, std::pair<at::Tensor, at::Tensor>> products;
  for (const std::shared_ptr<SpreadGradient>& gradient : gradients) {
    for (ScaledValues* part : {&gradient->parts.slice, &gradient->parts.local}) {
      if (!part->values.defined()) continue;
      auto& [old, product] =
          products[{part->factor.unsafeGetTensorImpl(), part->values.device().type()}];
      if (!product.defined()) {
        old = part->factor;
        const at::TensorOptions options = part->values.options().dtype(c10::kFloat);
        // A copy from the host would wait for the GPU.
        product = factor.is_cpu() ? at::full({}, factor.item(), options)
                                  : factor.to(options, false, /*copy=*/true);
        if (old.defined()) product.mul_(old);
      }
      part->factor = product;
    }
  }
}

}  // namespace mezzo::detail
