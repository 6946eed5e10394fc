#include "params/param_storage.h"

#include <torch/nn/utils/clip_grad.h>

#include "env/backends.h"
#include "torch_compat/views.h"

namespace mezzo::detail::params {

at::Tensor ParamStorage::read_master(const at::Tensor& parameter) {
  return masters_.read(parameter);
}

at::Tensor ParamStorage::expose_master(const at::Tensor& parameter, bool pins) {
  return masters_.expose(parameter, pins);
}

void ParamStorage::rebind_master(const at::Tensor& parameter, const at::Tensor& /*exposed*/,
                                 const at::Tensor& values) {
  masters_.rebind(parameter, values);
}

bool ParamStorage::has_fp32_values(const at::Tensor& parameter) {
  // The look-up comes first, since it also notices a parameter that has left 16 bits.
  return masters_.find(parameter).defined() || !env::is_16_bit(parameter.scalar_type());
}

std::optional<GradientParts> ParamStorage::gradient(const at::Tensor& parameter) {
  if (!parameter.grad().defined()) return std::nullopt;
  return GradientParts{parameter.grad(), {}, {}};
}

// Autograd can give two leaves views of one buffer, and the program may hold a gradient too.
std::optional<GradientParts> ParamStorage::steal_gradient(const at::Tensor& parameter) {
  const at::Tensor& own = parameter.grad();
  const bool has_one_owner = own.defined() && own.layout() == c10::kStrided &&
                             !own.requires_grad() && own.use_count() == 1 &&
                             own.storage().use_count() == 1 && own.is_non_overlapping_and_dense();
  return has_one_owner ? gradient(parameter) : std::nullopt;
}

void ParamStorage::set_gradient(const at::Tensor& parameter, GradientParts parts) {
  parameter.mutable_grad() = std::move(parts.ordinary);
}

void ParamStorage::clamp_gradient(const at::Tensor& parameter, double limit) {
  torch::nn::utils::clip_grad_value_(parameter, limit);
}

bool ParamStorage::was_gradient_cleared(const at::Tensor& parameter, int64_t version) {
  const at::Tensor& own = parameter.grad();
  return !own.defined() || (own._version() != version && !own.to_dense().any().item<bool>());
}

GradientParts ParamStorage::sum_from_tensor(const at::Tensor& parameter, const at::Tensor& sum) {
  return {sum.to(parameter.device()), {}, {}};
}

at::Tensor ParamStorage::weights_of(const at::Tensor& parameter) {
  if (!env::is_16_bit(parameter.scalar_type())) return parameter;
  const at::Tensor master = masters_.find(parameter);
  return master.defined() ? master : parameter;
}

bool ParamStorage::fits_kernels(const at::Tensor& parameter, const optim::StateTensors& state,
                                c10::Device device) {
  for (const at::Tensor* tensor :
       {&parameter.grad(), state.momentum, state.variance, state.max_variance}) {
    if (tensor == nullptr) continue;
    if (!env::is_flat_fp32(*tensor, device) || !compat::has_same_layout(*tensor, parameter))
      return false;
  }
  return env::is_flat_fp32(weights_of(parameter), device);
}

UpdateTarget ParamStorage::begin_update(const at::Tensor& parameter) {
  const at::Tensor weights = weights_of(parameter);
  return {weights,
          weights.is_same(parameter) ? at::Tensor() : parameter,
          {parameter.grad(), {}},
          weights.const_data_ptr()};
}

}  // namespace mezzo::detail::params
