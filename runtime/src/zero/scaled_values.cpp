#include "zero/scaled_values.h"

#include <ATen/ops/empty.h>

#include "env/backends.h"

namespace mezzo::detail::zero {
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

}  // namespace mezzo::detail::zero
