// Note [Checks]
// A *check* measures whether 16 bits change what a model computes. It follows one thread's ops, in
// regions and outside, and gives each result an fp32 shadow (see Note [Shadows]). It starts when a
// site that is due runs in 16 bits, so a model that runs wholly in fp32 is never checked. It ends
// at the next backward pass, or when no shadow is left. Where it finds harm, the sites most to
// blame move to fp32, and the tensors that the program holds get their shadows' values.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include "autocast/precision/followed_op.h"

namespace mezzo::detail::autocast {

class Context;

/// Makes kCheckKey usable. Later calls do nothing.
void register_check_key();

bool is_checking();

/// Call it before a product. It ends a check that did not see that product, which happens when a
/// guard such as InferenceMode has ended and removed kCheckKey.
void end_lapsed_check(Context& context);

/// Calls `run`, which runs a product in 16 bits. A check follows it if one is running, or `is_due`.
void run_lowered_product(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                         const LoweredCall& call, bool is_due, c10::function_ref<void()> run);

/// Calls `upcast`, which may replace `result` by an fp32 copy, and passes the shadow on. With
/// `is_output` the result is leaving all regions, and is checked for harm.
void follow_upcast(at::Tensor& result, bool is_output, c10::function_ref<void()> upcast);
/// Runs `work`, which may materialize lazy tensors outside any op, and keeps their shadows valid.
void follow_materializing(c10::function_ref<void()> work) noexcept;

/// Ends this thread's check. Call it before a backward pass from `roots`.
void close_check(Context& context, const std::vector<at::Tensor>& roots);
/// Forgets this thread's check, with no conclusion.
void drop_check();

}  // namespace mezzo::detail::autocast
