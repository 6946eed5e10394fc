#pragma once

#include "data/loaders.h"
#include "session/context.h"

namespace mezzo::detail::data {

/// Adds the positions of the process's data loaders. See Note [Contexts].
class Context : public session::Context {
 public:
  using session::Context::Context;

  Loaders& loaders = shared<Loaders>();
};

}  // namespace mezzo::detail::data
