#include "distributed/step_counts.h"

#include <cinttypes>
#include <cstdio>

#include "distributed/context.h"
#include "env/environment.h"

namespace mezzo::detail::distributed {

void StepCounts::print_if_asked(Context& context) {
  if (!context.job.is_distributed() || context.job.rank() != 0 ||
      env::variable("MEZZO_COUNT_COLLECTIVES") != "1") {
    return;
  }
  const Counts now = context.communication.counts();
  std::fprintf(stderr,
               "mezzo: counts gathers %" PRId64 " reductions %" PRId64 " others %" PRId64
               " rounds %" PRId64 " elements %" PRId64 "\n",
               now.gathers - last_.gathers, now.reductions - last_.reductions,
               now.others - last_.others, now.rounds - last_.rounds, now.elements - last_.elements);
  last_ = now;
}

}  // namespace mezzo::detail::distributed
