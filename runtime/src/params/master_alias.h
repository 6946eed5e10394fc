#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::params {

class Context;

/// The master of `parameter`, as a leaf whose gradient goes to the parameter. Undefined if the
/// parameter has no master. `pins` is as for Masters::expose.
at::Tensor master_alias(Context& context, const at::Tensor& parameter, bool pins);

}  // namespace mezzo::detail::params
