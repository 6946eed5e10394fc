#include "zero/averaging.h"

#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cstddef>

#include "distributed/collectives.h"
#include "env/backends.h"
#include "env/device_value.h"
#include "env/job.h"
#include "mezzo/autocast.h"
#include "torch_compat/plain_ops.h"
#include "zero/layout.h"
#include "zero/roster.h"
#include "zero/spread_gradient.h"

namespace mezzo::detail {
namespace {

c10::ScalarType scalar_type_of(kernels::Dtype type) {
  if (type == kernels::Dtype::fp32) return c10::kFloat;
  return type == kernels::Dtype::fp16 ? c10::kHalf : c10::kBFloat16;
}

at::Tensor& defined_gradient_of(const at::Tensor& parameter) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (!gradient.defined()) gradient = at::zeros_like(parameter, upcast(parameter.scalar_type()));
  return gradient;
}

}  // namespace

std::optional<Share> share_of(const Member& member, const at::Tensor& parameter, bool is_scaled) {
  if (!can_be_sliced(parameter)) return std::nullopt;
  // A replicated gradient holds earlier passes too, which 16 bits would round again and again.
  c10::ScalarType type = member.is_sharded() ? parameter.scalar_type() : c10::kFloat;
  if (member.options.communication_type) type = scalar_type_of(*member.options.communication_type);
  if (type == c10::kHalf && !is_scaled) type = c10::kFloat;
  Share share{member.number, parameter.numel(), type, member.options.reduce_bucket};
  share.may_stay_narrow = is_16_bit(type) && type == parameter.scalar_type();
  share.overlaps = member.options.overlaps;
  return share;
}

at::Tensor flat_gradient_of(const at::Tensor& parameter) {
  at::Tensor& gradient = defined_gradient_of(parameter);
  gradient = in_layout_of(parameter, gradient, parameter.device());
  return flat_view(gradient);
}

void average_alone(const at::Tensor& parameter) {
  at::Tensor& gradient = defined_gradient_of(parameter);
  const at::Tensor mean = tensors_of_ranks("averages a gradient", gradient.to_dense()).mean(0);
  gradient = parameter.is_sparse() ? mean.to_sparse() : mean;
}

void settle_gradients(const std::vector<at::Tensor>& parameters) {
  if (!roster().in_use()) return;
  const PlainOps plain;
  SpreadGradients sharded;
  for (const at::Tensor& parameter : parameters) {
    if (auto gradient = spread_gradient_of(parameter)) sharded.push_back(std::move(gradient));
  }
  reduce_local_parts(sharded);
  settle_whole_gradients(parameters);
}

void settle_whole_gradients(const std::vector<at::Tensor>& parameters) {
  if (!roster().in_use()) return;
  const PlainOps plain;
  std::vector<Share> shares;
  std::vector<at::Tensor> wholes;
  for (const at::Tensor& parameter : parameters) {
    const std::shared_ptr<Member> member = roster().find(parameter);
    if (!member || member->is_sharded() || !parameter.grad().defined()) continue;
    if (std::exchange(member->owes_average, false) && is_distributed()) {
      if (std::optional<Share> share = share_of(*member, parameter, /*is_scaled=*/false)) {
        shares.push_back(std::move(*share));
        wholes.push_back(flat_gradient_of(parameter));
      } else {
        average_alone(parameter);
      }
    }
    member->note_averaged(parameter.grad());
  }
  Reducer reducer(shares, {});
  for (size_t i = 0; i < shares.size(); ++i) reducer.offer(i, wholes[i]);
  reducer.finish();
}

void agree_on_culprit(const DeviceSummary& summary) {
  if (!is_distributed()) return;
  const PlainOps plain;
  const at::Tensor culprit = summary.bytes().view(c10::kInt).select(
      0, offsetof(kernels::GradientSummary, culprit) / sizeof(int32_t));
  culprit.copy_(tensors_of_ranks("judges a step", culprit).amax(0));
}

bool has_local_parts(const std::vector<at::Tensor>& parameters) {
  return std::any_of(parameters.begin(), parameters.end(), [](const at::Tensor& parameter) {
    const std::shared_ptr<SpreadGradient> gradient = spread_gradient_of(parameter);
    return gradient && gradient->parts.has_local;
  });
}

}  // namespace mezzo::detail
