#include <algorithm>
#include <vector>

#include "api/context.h"
#include "api/program_type.h"
#include "autocast/frozen_weights.h"
#include "autocast/precision/kernel_guard.h"
#include "env/backends.h"
#include "mezzo/weights.h"
#include "params/param_state.h"
#include "params/statistics.h"
#include "zero/registration.h"

namespace mezzo {

void lower_weights(detail::ModelRef model) {
  detail::Context& context = detail::current_context();
  if (model.module == nullptr) return;
  const std::vector<at::Tensor> parameters = detail::params::lowerable_parameters_of(*model.module);
  // A type that the program names later would no longer match this model.
  context.fix_precision(
      std::any_of(parameters.begin(), parameters.end(),
                  [](const at::Tensor& parameter) { return parameter.is_cpu(); }));
  for (const at::Tensor& parameter : parameters) detail::autocast::join_if_split(parameter);
  context.attach(*model.module);
  detail::zero::register_model(context, *model.module, context.zero_options(),
                               detail::params::Priority::model, detail::zero::Lowering::asked);
  if (context.settings().is_fp32()) return;
  detail::autocast::guard_kernels(context);
  context.masters.lower(parameters, context.settings().low_type());
  detail::params::guard_statistics(context, *model.module);
}

void lower_weights(detail::ModelRef model, c10::ScalarType type, bool non_blocking) {
  detail::Context& context = detail::current_context();
  if (detail::env::is_16_bit(type)) {
    detail::follow_program_type(context, type);
    lower_weights(model);
  } else if (model.module != nullptr) {
    model.module->to(type, non_blocking);
  }
}

void lower_weights(detail::ModelRef model, c10::Device device, c10::ScalarType type,
                   bool non_blocking) {
  // The host is about to read what is copied to it.
  if (model.module != nullptr) model.module->to(device, non_blocking && !device.is_cpu());
  lower_weights(model, type, non_blocking);
}

}  // namespace mezzo
