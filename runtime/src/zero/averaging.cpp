#include "zero/averaging.h"

#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cstddef>

#include "distributed/collectives.h"
#include "env/backends.h"
#include "mezzo/autocast.h"
#include "params/param_registry.h"
#include "torch_compat/plain_ops.h"
#include "zero/context.h"
#include "zero/distributed_storage.h"
#include "zero/layout.h"
#include "zero/sharded_gradient.h"

namespace mezzo::detail::zero {
namespace {

c10::ScalarType scalar_type_of(kernels::Dtype type) {
  if (type == kernels::Dtype::fp32) return c10::kFloat;
  return type == kernels::Dtype::fp16 ? c10::kHalf : c10::kBFloat16;
}

}  // namespace

std::optional<ReducedGradient> reduction_of(const params::ParamState& state,
                                            const at::Tensor& parameter, bool is_scaled) {
  if (!can_be_flattened(parameter)) return std::nullopt;
  c10::ScalarType type = distributed_storage(state).reduction_type(parameter);
  if (state.options.communication_type) type = scalar_type_of(*state.options.communication_type);
  if (type == c10::kHalf && !is_scaled) type = c10::kFloat;
  ReducedGradient reduction{state.number, parameter.numel(), type, state.options.reduce_bucket};
  reduction.may_stay_narrow =
      env::is_16_bit(type) && type == distributed_storage(state).reduction_type(parameter);
  if (state.options.stage == 3) {
    reduction.layer = state.layer;
    // Biases and norms have a bucket of their own type, which must not go with every layer.
    constexpr int64_t kSmallestBucketOfVectors = 1 << 22;
    if (parameter.dim() < 2)
      reduction.bucket_size = std::max(reduction.bucket_size, kSmallestBucketOfVectors);
  }
  reduction.overlaps = state.options.overlaps;
  return reduction;
}

at::Tensor& defined_gradient_of(const at::Tensor& parameter) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (!gradient.defined()) gradient = at::zeros_like(parameter, upcast(parameter.scalar_type()));
  return gradient;
}

at::Tensor flat_gradient_of(const at::Tensor& parameter) {
  at::Tensor& gradient = defined_gradient_of(parameter);
  gradient = in_layout_of(parameter, gradient, parameter.device());
  return flat_view(gradient);
}

void average_alone(Context& context, const at::Tensor& parameter) {
  at::Tensor& gradient = defined_gradient_of(parameter);
  const at::Tensor mean =
      distributed::tensors_of_ranks(context, "averages a gradient", gradient.to_dense()).mean(0);
  gradient = parameter.is_sparse() ? mean.to_sparse() : mean;
}

void reduce_gradients(Context& context, const std::vector<at::Tensor>& parameters,
                      LocalParts local_parts) {
  if (!context.params.has_distributed()) return;
  const compat::PlainOps plain;
  OwedGradients owed;
  params::ParamStates with_gradients;
  for (const at::Tensor& parameter : parameters) {
    std::shared_ptr<params::ParamState> state = context.params.find_distributed(parameter);
    if (!state || !parameter.grad().defined()) continue;
    distributed_storage(*state).hand_over_owed(parameter, owed);
    with_gradients.push_back(std::move(state));
  }
  if (local_parts == LocalParts::reduce) reduce_local_parts(context, owed.with_local_parts);

  std::vector<ReducedGradient> reductions;
  std::vector<at::Tensor> values;
  for (const at::Tensor& parameter : owed.unaveraged) {
    if (auto reduction =
            reduction_of(context.params.of(parameter), parameter, /*is_scaled=*/false)) {
      reductions.push_back(std::move(*reduction));
      values.push_back(flat_gradient_of(parameter));
    } else {
      average_alone(context, parameter);
    }
  }
  Reducer reducer(context, reductions, {});
  for (size_t i = 0; i < reductions.size(); ++i) reducer.offer(i, values[i]);
  reducer.finish();
  for (const std::shared_ptr<params::ParamState>& state : with_gradients)
    distributed_storage(*state).note_reduced(state->parameter.lock());
}

void agree_on_found_inf(Context& context, const env::DeviceSummary& summary) {
  if (!context.job.is_distributed()) return;
  const compat::PlainOps plain;
  const at::Tensor first_non_finite = summary.bytes().view(c10::kInt).select(
      0, offsetof(kernels::GradientSummary, culprit) / sizeof(int32_t));
  first_non_finite.copy_(
      distributed::tensors_of_ranks(context, "is in a step", first_non_finite).amax(0));
}

bool has_local_parts(Context& context, const std::vector<at::Tensor>& parameters) {
  return std::any_of(parameters.begin(), parameters.end(), [&](const at::Tensor& parameter) {
    const std::shared_ptr<ShardedGradient> gradient = sharded_gradient_of(context, parameter);
    return gradient && gradient->parts.has_local;
  });
}

}  // namespace mezzo::detail::zero
