#include "zero/averaging.h"

#include <ATen/ops/zeros_like.h>

#include <algorithm>

#include "mezzo/autocast.h"
#include "ranks/collectives.h"
#include "support/optimizers.h"
#include "weights/plain_ops.h"
#include "zero/layout.h"
#include "zero/roster.h"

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
  Share share{parameter.numel(), type, member.options.reduce_bucket};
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
  std::vector<Share> shares;
  std::vector<at::Tensor> wholes;
  std::vector<std::pair<std::shared_ptr<Member>, at::Tensor>> replicated;
  for (const at::Tensor& parameter : distinct(parameters)) {
    const std::shared_ptr<Member> member = roster().find(parameter);
    if (!member || !parameter.grad().defined()) continue;
    if (member->is_sharded()) {
      sharded.push_back(spread_gradient_of(parameter));
      continue;
    }
    replicated.emplace_back(member, parameter);
    if (!std::exchange(member->owes_average, false) || !is_distributed()) continue;
    if (std::optional<Share> share = share_of(*member, parameter, /*is_scaled=*/false)) {
      shares.push_back(std::move(*share));
      wholes.push_back(flat_gradient_of(parameter));
    } else {
      average_alone(parameter);
    }
  }
  reduce_local_parts(sharded);

  Reducer reducer(shares, {});
  for (size_t i = 0; i < shares.size(); ++i) {
    const at::Tensor& flat = wholes[i];
    // Only this rank has marked its overflow. As NaN, it outlasts a clamp on the others too.
    reducer.offer(i, flat.add_(flat * 0));
  }
  reducer.finish();
  for (const auto& [member, parameter] : replicated) member->note_averaged(parameter.grad());
}

bool has_local_parts(const std::vector<at::Tensor>& parameters) {
  return std::any_of(parameters.begin(), parameters.end(), [](const at::Tensor& parameter) {
    const std::shared_ptr<SpreadGradient> gradient = spread_gradient_of(parameter);
    return gradient && gradient->parts.has_local;
  });
}

}  // namespace mezzo::detail
