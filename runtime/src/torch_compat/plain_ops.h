#pragma once

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::compat {

/// For the runtime's own work on weights, whatever mode the caller is in: no op rules, no history,
/// and results that can be written later, which those made in inference mode cannot.
class PlainOps {
  c10::InferenceMode no_inference_{false};
  c10::NoGradGuard no_grad_;
  c10::impl::ExcludeDispatchKeyGuard no_rules_{kMezzoKeys};
};

}  // namespace mezzo::detail::compat
