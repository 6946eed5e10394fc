#pragma once

#include "distributed/communication_thread.h"
#include "distributed/step_counts.h"
#include "env/context.h"

namespace mezzo::detail::distributed {

/// Adds the connection to the other ranks. See Note [Contexts].
class Context : public env::Context {
 public:
  using env::Context::Context;

  CommunicationThread& communication = shared<CommunicationThread>(job);
  StepCounts& step_counts = shared<StepCounts>();
};

}  // namespace mezzo::detail::distributed
