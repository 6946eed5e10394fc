#pragma once

#include "amp/context.h"

namespace mezzo::detail::recompute {

/// This layer has no state of its own. See Note [Contexts].
class Context : public amp::Context {
 public:
  using amp::Context::Context;
};

}  // namespace mezzo::detail::recompute
