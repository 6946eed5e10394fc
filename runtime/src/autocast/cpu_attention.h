// Chooses the CPU's attention kernel. Without AMX, LibTorch's goes through generic products, and is
// several times slower than mezzo's. The two have the same results and layouts.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace mezzo::detail::autocast {

class Context;

/// These take the stack of `_scaled_dot_product_flash_attention_for_cpu`, or of its backward op.
/// They return false, having done nothing, if LibTorch's kernel should run.
bool run_own_attention(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack);
bool run_own_attention_backward(Context& context, const c10::OperatorHandle& op,
                                torch::jit::Stack& stack);

}  // namespace mezzo::detail::autocast
