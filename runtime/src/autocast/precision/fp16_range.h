// Ops whose result leaves fp16's range though their inputs are finite run again in fp32.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include "autocast/precision/sites.h"
#include "mezzo/autocast.h"

namespace mezzo::detail::autocast {

class Context;

/// A callback that runs the op on the stack under the rules of `mode`.
using RunOp = c10::function_ref<void(RegionMode mode, bool may_fuse)>;

/// Runs a product, or an arithmetic op if `site` is null, and repeats it in fp32 if it overflows.
/// Reading a result makes the host wait for a GPU. So while a GPU trains, results are read only
/// during checks and for some passes after watch_range_closely().
void run_within_range(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                      Site* site, RunOp run);

/// Makes the next passes look for overflow on a GPU too. Call it after a step that overflowed.
void watch_range_closely(Context& context);
void count_pass_for_range(Context& context);

}  // namespace mezzo::detail::autocast
