#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <optional>

#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::autocast {

class Context;

/// Routes every op that a region calls through the op rules. Later calls do nothing.
void register_op_rules();

/// The kernel for the matrix products and writes that an idle region intercepts. See
/// Note [Idle regions].
void run_in_idle_region(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack);

/// Intercepts this thread's ops outside regions too, and those of a backward pass that it starts.
/// That costs time, so it acts only if `is_needed` is set or an observer is installed.
class VisibleOps {
 public:
  explicit VisibleOps(Context& context, bool is_needed);

 private:
  std::optional<compat::ForceKeys> keys_;
};

}  // namespace mezzo::detail::autocast
