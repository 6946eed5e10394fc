// Cross-entropy on 16-bit logits, computed in fp32 with no temporary as large as the logits.
#pragma once

#include <ATen/core/Tensor.h>

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

class Context;

/// `aten::cross_entropy_loss` on 16-bit or widened logits. Undefined if the call cannot be fused.
at::Tensor fused_cross_entropy(Context& context, const OpArguments& arguments);

/// `aten::nll_loss` or `nll_loss_nd` on a lazy log_softmax, likewise.
at::Tensor fused_nll_loss(Context& context, const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
