#include "params/gradient_parts.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/scalar_tensor.h>

#include <map>

#include "env/backends.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::params {
namespace {

void accumulate_into(const at::Tensor& target, const ScaledValues& source, bool adds) {
  kernels::ShardSum sum;
  if (source.factor.defined()) sum.factor.value = source.factor.const_data_ptr<float>();
  sum.adds = adds;
  env::Kernels(target.device())
      ->accumulate({{source.values.const_data_ptr(), target.data_ptr(), target.numel()}},
                   env::kernel_type(source.values.scalar_type()), kernels::Dtype::fp32, sum);
}

}  // namespace

at::Tensor ScaledValues::true_values() const {
  at::Tensor wide = at::empty({values.numel()}, values.options().dtype(c10::kFloat));
  accumulate_into(wide, *this, /*adds=*/false);
  return wide;
}

void ScaledValues::widen() {
  if (!values.defined() || (values.scalar_type() == c10::kFloat && !factor.defined())) return;
  *this = {true_values(), {}};
}

void ScaledValues::add(const ScaledValues& other) {
  if (!other.values.defined()) return;
  if (!values.defined()) {
    *this = {other.true_values(), {}};
    return;
  }
  widen();
  if (other.values.device() == values.device()) return accumulate_into(values, other, true);
  values.add_(other.true_values().to(values.device()));
}

void PendingSums::run() {
  if (!sums.empty()) at::_foreach_add_(sums, terms);
  *this = {};
}

void GradientParts::add(const GradientParts& other, PendingSums& pending) {
  shard.add(other.shard);
  local.add(other.local);
  has_local |= other.has_local;
  const at::Tensor& term = other.ordinary;
  if (!term.defined()) return;
  if (!ordinary.defined()) {
    ordinary = term.clone();
  } else if (ordinary.is_sparse() || term.is_sparse() || ordinary.device() != term.device()) {
    // LibTorch adds sparse to dense, but not dense to sparse. The model may also have moved.
    const at::Tensor moved = ordinary.to(term.device());
    ordinary = moved.is_sparse() ? term + moved : moved + term;
  } else {
    pending.sums.push_back(ordinary);
    pending.terms.push_back(term);
  }
}

GradientParts GradientParts::snapshot() const {
  return {ordinary.defined() ? ordinary.clone() : ordinary, shard, local, has_local};
}

bool GradientParts::is_finite() const {
  if (ordinary.defined()) return ordinary.to_dense().isfinite().all().item<bool>();
  const auto finite = [](const ScaledValues& part) {
    return !part.values.defined() || part.true_values().isfinite().all().item<bool>();
  };
  return finite(shard) && finite(local);
}

void multiply_shards(const std::vector<GradientParts*>& gradients, const at::Tensor& factor) {
  const compat::PlainOps plain;
  // Gradients that shared a factor share its product. The map keeps the old factor alive, since its
  // address is the key.
  std::map<std::pair<const void*, c10::DeviceType>, std::pair<at::Tensor, at::Tensor>> products;
  for (GradientParts* gradient : gradients) {
    for (ScaledValues* part : {&gradient->shard, &gradient->local}) {
      if (!part->values.defined()) continue;
      auto& [old, product] =
          products[{compat::identity_of(part->factor), part->values.device().type()}];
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

void divide_each(const std::vector<GradientParts*>& gradients, int64_t divisor) {
  if (divisor == 1) return;
  std::vector<at::Tensor> ordinary;
  for (const GradientParts* gradient : gradients) {
    if (!gradient->ordinary.defined()) continue;
    // Old versions of LibTorch take only dense tensors in a list.
    if (gradient->ordinary.layout() == c10::kStrided) {
      ordinary.push_back(gradient->ordinary);
    } else {
      gradient->ordinary.div_(divisor);
    }
  }
  if (!ordinary.empty()) at::_foreach_div_(ordinary, divisor);
  multiply_shards(gradients, at::scalar_tensor(1.0 / static_cast<double>(divisor)));
}

void multiply_each(const std::vector<GradientParts*>& gradients, int64_t factor) {
  if (factor == 1) return;
  for (const GradientParts* gradient : gradients) {
    if (gradient->ordinary.defined()) gradient->ordinary.mul_(factor);
  }
  multiply_shards(gradients, at::scalar_tensor(static_cast<double>(factor)));
}

}  // namespace mezzo::detail::params
