// Note [Each rank's noise]
// One process gives each example of a large batch its own noise and dropout, so ranks that share
// that batch must not all draw the same. During a pass over a shared loader, every rank but the
// first seeds its generators anew for each batch, from rank 0's state at the start of the pass,
// its own rank and the batch's place. So rank 0's state is all that a resumed run needs.
//
// When the pass ends or its iterator is dropped, ranks that were in step are so again, and a random
// split is the same on all. A program may yet train on the batches that it took. Its first backward
// pass shows that, and from then on such passes leave the ranks apart.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>

#include "data/generators.h"

namespace mezzo::detail::data {

/// The generators of a rank other than the first.
class RankNoise {
 public:
  /// Remembers the program's own states and their seed. The digest is of rank 0's at that point.
  void begin_pass(GeneratorStates states, uint64_t seed, uint64_t first_ranks_digest);
  /// `first_ranks` are rank 0's states at this point.
  void end_pass(c10::Device device, const GeneratorStates& first_ranks);

 private:
  /// Empty if they were rank 0's.
  GeneratorStates own_states_;
};

/// Seeds the generators for a batch. Until stop_watching_seeds(), a seed that the program sets on
/// this thread is made the rank's own too, before the next op can draw from it.
void seed_for_batch(c10::Device device, size_t rank, uint64_t pass_seed, uint64_t place);
/// Whether the seed is still one that was made for this rank.
bool draws_own_noise();
/// Watching costs each op a little, so it ends with the forward pass.
void stop_watching_seeds();

}  // namespace mezzo::detail::data
