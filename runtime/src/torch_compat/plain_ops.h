#pragma once

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::compat {

/// A scope for the runtime's own tensor work, whatever mode the caller is in. It turns off the op
/// rules, checks and autograd. It also leaves inference mode, so that results can be written later.
class PlainOps {
  c10::InferenceMode no_inference_{false};
  c10::NoGradGuard no_grad_;
  c10::impl::ExcludeDispatchKeyGuard no_rules_{kMezzoKeys};
};

}  // namespace mezzo::detail::compat
