#pragma once

#include "distributed/backend.h"

namespace mezzo::detail::distributed {

class Context;

/// Prints what each step has cost in communication, if MEZZO_COUNT_COLLECTIVES is 1.
class StepCounts {
 public:
  void print_if_asked(Context& context);

 private:
  Counts last_;
};

}  // namespace mezzo::detail::distributed
