// Stands between LibTorch's ops and its 16-bit kernels, some of which are wrong. It sits below
// autograd, on a key that every call passes, so it also covers backward passes, the products inside
// composite ops, and explicit casts.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "autocast/op_arguments.h"
#include "autocast/precision/kernel_verdicts.h"

namespace mezzo::detail::autocast {

class Context;

/// Installs the guard. Call it before the first 16-bit product. Later calls do nothing.
void guard_kernels(Context& context);
bool are_kernels_guarded(Context& context);

/// Whether the 16-bit kernel is right for an attention or recurrent op that a region is about to
/// lower. A new signature is tested first.
KernelVerdict verdict_on_whole_op(Context& context, const c10::OperatorHandle& op,
                                  const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
