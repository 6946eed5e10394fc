// Divides a checkpoint's tensors among the ranks. Each writes its own shards, they share out the
// tensors that all of them have, and rank 0 writes the rest.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/context.h"
#include "checkpoint/tensors.h"

namespace mezzo::detail::checkpoint {

/// One rank's tensors, by the role of their file: "model" or "state".
using Part = std::map<std::string, std::vector<NamedTensor>>;

struct Division {
  /// With one rank, that is rank 0, and the others get nothing. It makes no collective call.
  Division(Context& context, const Part& all, int ranks);

  Part own;
  std::map<std::string, ShardLayout> shards;
  /// The names of the tensors that all ranks together write. Only rank 0 knows them all.
  std::set<std::string> names;
  /// Ranks with the same digest have divided alike.
  uint64_t digest = 0;
};

uint64_t bytes_in(const Part& part);

/// Copies the tensors to the host, so that training can go on while they are written.
Part snapshot_of(const Part& part);

}  // namespace mezzo::detail::checkpoint
