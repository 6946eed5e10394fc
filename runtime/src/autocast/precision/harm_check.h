// Note [Checks]
// A *check* follows one thread's ops, in regions and outside, and gives each result a shadow. It
// opens when a site that is due runs in 16 bits, so a model with nothing lowered has none. It
// closes at the next backward pass, or when nothing is left to follow. Where it finds harm, the
// sites most to blame move to fp32, and the tensors that the program holds get their shadows'
// values.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include "autocast/precision/followed_op.h"

namespace mezzo::detail::autocast {

class Context;

/// Makes kCheckKey usable. Later calls do nothing.
void register_check_key();

bool is_checking();

/// Before a product. If the open check has not seen it, a guard such as InferenceMode has ended and
/// taken the key along.
void end_lapsed_check(Context& context);

/// Calls `run`, which runs a product in 16 bits. A check follows it if one is open, or `is_due`.
void run_lowered_product(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                         const LoweredCall& call, bool is_due, c10::function_ref<void()> run);

/// `upcast` may replace `result` by an fp32 copy. An output, which leaves all regions, is judged.
void follow_upcast(at::Tensor& result, bool is_output, c10::function_ref<void()> upcast);
/// For work of the runtime's that may settle deferred tensors outside any op.
void follow_materializing(c10::function_ref<void()> work) noexcept;

/// Before a backward pass from `roots`.
void close_check(Context& context, const std::vector<at::Tensor>& roots);
/// Forgets this thread's check, with no conclusion.
void drop_check();

}  // namespace mezzo::detail::autocast
