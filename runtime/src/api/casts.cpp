#include <c10/core/GradMode.h>

#include "api/context.h"
#include "api/program_type.h"
#include "autocast/masks.h"
#include "autocast/precision/kernel_guard.h"
#include "autocast/region.h"
#include "env/backends.h"
#include "mezzo/casts.h"
#include "mezzo/precision.h"
#include "torch_compat/dispatch_keys.h"

namespace mezzo {
namespace detail {
namespace {

bool stays_in_fp32(detail::Context& context) {
  return context.settings().is_fp32() || autocast::current_mode() == RegionMode::fp32;
}

}  // namespace

void cast_tensor(at::Tensor& tensor, c10::ScalarType type) {
  detail::Context& context = detail::current_context();
  if (!tensor.defined()) return;
  if (tensor.scalar_type() != c10::kFloat && !env::is_16_bit(tensor.scalar_type())) return;
  if (env::is_16_bit(type) && !context.settings().is_fp32()) autocast::guard_kernels(context);
  // The op rules would refuse to narrow.
  const detail::compat::ExcludeKeys no_rules(compat::kRegionKeys);
  const c10::AutoGradMode keep_history(tensor.requires_grad());
  tensor = tensor.to(type);
}

void lower_tensor(at::Tensor& tensor) {
  detail::Context& context = detail::current_context();
  if (stays_in_fp32(context) || !tensor.defined() || !context.settings().lowers_on(tensor.device()))
    return;
  // With no region, the cast of an input is the only sign that a forward pass begins.
  if (autocast::current_mode() == RegionMode::off && tensor.is_floating_point() &&
      tensor.is_leaf()) {
    context.masters.reconcile_watched();
    context.buffer_journal.begin_forward();
  }
  cast_tensor(tensor, context.settings().low_type());
}

}  // namespace detail

Precision precision() {
  detail::Context& context = detail::current_context();
  return context.settings().precision;
}

c10::ScalarType dtype(c10::ScalarType preferred) {
  detail::Context& context = detail::current_context();
  if (!detail::env::is_16_bit(preferred)) return preferred;
  detail::follow_program_type(context, preferred);
  if (detail::stays_in_fp32(context)) return c10::kFloat;
  detail::autocast::guard_kernels(context);
  return context.settings().low_type();
}

at::Tensor saturate(const at::Tensor& mask) {
  detail::Context& context = detail::current_context();
  if (context.settings().is_fp32() || !mask.defined()) return mask;
  const detail::compat::ExcludeKeys no_rules(detail::compat::kRegionKey);
  const c10::ScalarType type = context.settings().low_type();
  return detail::autocast::saturate_mask(mask, type, /*limit=*/detail::autocast::mask_value(type));
}

}  // namespace mezzo
