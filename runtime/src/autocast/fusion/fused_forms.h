#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "autocast/op_arguments.h"
#include "mezzo/autocast.h"

namespace mezzo::detail::autocast {

class Context;

/// The fused form of an op with one result, which is undefined if the call cannot be fused.
struct FusedForm {
  at::Tensor (*run)(Context& context, const OpArguments& arguments) = nullptr;
  /// If false, the form computes in fp32, so it also serves in mezzo::fp32 and outside regions.
  bool needs_lowered_region = false;
  /// A lesser form to try if `run` has declined, once the arguments have been cast.
  decltype(run) run_after_casts = nullptr;
};

/// `run` is null if the op has no fused form.
FusedForm fused_form_of(const c10::FunctionSchema& schema);

/// Returns whether it has replaced `arguments`, at the top of `stack`, by the op's result.
bool try_fused_form(Context& context, FusedForm form, RegionMode mode, const OpArguments& arguments,
                    torch::jit::Stack& stack);

}  // namespace mezzo::detail::autocast
