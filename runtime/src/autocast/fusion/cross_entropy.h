// Cross-entropy on 16-bit logits, in fp32, with no matrix of its own.
#pragma once

#include <ATen/core/Tensor.h>

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

class Context;

/// `aten::cross_entropy_loss` on 16-bit or widened logits. Undefined if the case is LibTorch's.
at::Tensor fused_cross_entropy(Context& context, const OpArguments& arguments);

/// `aten::nll_loss` or `nll_loss_nd` on a deferred log_softmax, likewise.
at::Tensor fused_nll_loss(Context& context, const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
