#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::params {

class Context;

/// The master of `parameter`, as a leaf that autograd takes for the parameter itself. Undefined if
/// it has no master. `pins` is as for Masters::lend.
at::Tensor master_alias(Context& context, const at::Tensor& parameter, bool pins);

}  // namespace mezzo::detail::params
