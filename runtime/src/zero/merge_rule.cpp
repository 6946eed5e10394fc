#include "zero/merge_rule.h"

#include <ATen/ops/where.h>

#include "mezzo/autocast.h"

namespace mezzo::detail::zero {
namespace {

constexpr double kLeastShareChanged = 0.75;

}  // namespace

at::Tensor mean_of_ranks(const at::Tensor& all) {
  if (c10::isIntegralType(all.scalar_type(), /*includeBool=*/false))
    return all.sum(0).div(all.size(0), "floor").to(all.scalar_type());
  const at::Tensor wide = all.to(upcast(all.scalar_type())), first = wide[0];
  return at::where(wide.eq(first).all(0), first, wide.mean(0)).to(all.scalar_type());
}

at::Tensor merged(const at::Tensor& all, const at::Tensor& before, bool is_statistic) {
  const bool averages = is_statistic && all.is_floating_point();
  if (!before.defined()) return averages ? mean_of_ranks(all) : all[0];
  const at::Tensor changed = all.ne(before);
  at::Tensor first = all.gather(0, changed.to(c10::kByte).argmax(0, /*keepdim=*/true))[0];
  if (!averages) return first;
  const at::Tensor is_whole =
      changed.any(0).sum().ge(kLeastShareChanged * static_cast<double>(before.numel()));
  return at::where(is_whole, mean_of_ranks(all), first);
}

}  // namespace mezzo::detail::zero
