// Layer and RMS norms that read either type, and write the one that their consumer wants.
#pragma once

#include <ATen/core/Tensor.h>

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

class Context;

/// `aten::layer_norm` as a lazy fp32 tensor. Undefined if the call cannot be fused.
at::Tensor fused_layer_norm(Context& context, const OpArguments& arguments);
/// `aten::rms_norm`, likewise.
at::Tensor fused_rms_norm(Context& context, const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
