#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <optional>

#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::autocast {

class Context;

/// Routes every op that a region calls through the op rules. Later calls do nothing.
void register_op_rules();

/// For a product or a write.
void run_in_idle_region(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack);

/// Brings this thread's ops to the rules outside a region too, and those of a backward pass that it
/// starts. That has a cost, so it acts only if it is needed, or there is an observer.
class VisibleOps {
 public:
  explicit VisibleOps(Context& context, bool is_needed);

 private:
  std::optional<compat::ForceKeys> keys_;
};

}  // namespace mezzo::detail::autocast
