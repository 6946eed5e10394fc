#include "zero/merge_rule.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <utility>

#include "mezzo/autocast.h"

namespace mezzo::detail::zero {
namespace {

constexpr double kLeastShareChanged = 0.75;
/// Averaging unrelated values shrinks them. This is the least share of their squares that is left.
constexpr double kLeastShareKept = 0.8;

}  // namespace

at::Tensor mean_of_ranks(const at::Tensor& all) {
  const at::Tensor wide = all.to(upcast(all.scalar_type())), first = wide[0];
  return at::where(wide.eq(first).all(0), first, wide.mean(0)).to(all.scalar_type());
}

at::Tensor merged(const at::Tensor& all, const at::Tensor& own, const at::Tensor& before,
                  at::Tensor& unrelated_writes) {
  at::Tensor first = all[0], is_whole = at::ones({}, all.options().dtype(c10::kBool));
  if (before.defined()) {
    const at::Tensor changed = all.ne(before);
    first = all.gather(0, changed.to(c10::kByte).argmax(0, /*keepdim=*/true))[0];
    is_whole = changed.any(0).sum().ge(kLeastShareChanged * static_cast<double>(own.numel()));
  }
  if (!all.is_floating_point()) return first;
  const at::Tensor mean = mean_of_ranks(all);
  if (own.dim() == 0 || std::count(own.sizes().begin(), own.sizes().end(), own.numel()) != 0)
    return at::where(is_whole, mean, first);

  const auto dot = [](const at::Tensor& a, const at::Tensor& b) {
    return (a.to(c10::kFloat) * b).mean();
  };
  at::Tensor is_related = dot(mean, mean).ge(kLeastShareKept * dot(all, all));
  if (before.defined()) is_related = is_related | dot(mean, before).gt(0.5 * dot(before, before));
  at::Tensor result = at::where(is_whole & is_related, mean, first);
  if (!before.defined()) return result;
  const at::Tensor is_unrelated = is_whole & ~is_related;
  const at::Tensor earlier = unrelated_writes.defined() ? unrelated_writes.to(own.device())
                                                        : is_whole.new_zeros({}, c10::kLong);
  unrelated_writes = at::where(is_unrelated | earlier.ge(2), earlier + 1, 0);
  return at::where(unrelated_writes.ge(2), own, result);
}

}  // namespace mezzo::detail::zero
