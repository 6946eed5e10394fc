#pragma once

#include "distributed/communication_thread.h"
#include "env/context.h"

namespace mezzo::detail::distributed {

/// Adds the connection to the other ranks. See Note [Contexts].
class Context : public env::Context {
 public:
  using env::Context::Context;

  CommunicationThread& communication = shared<CommunicationThread>(job);
};

}  // namespace mezzo::detail::distributed
