#pragma once

#include "amp/context.h"
#include "env/warnings.h"

namespace mezzo::detail::recompute {

/// Adds the warning about random numbers that differ in a replay. See Note [Contexts].
class Context : public amp::Context {
 public:
  using amp::Context::Context;

  env::WarningOnce other_draws_warning;
};

}  // namespace mezzo::detail::recompute
