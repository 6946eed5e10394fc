#pragma once

#include <optional>

namespace mezzo::transport {

enum class Launcher { none, mezzo_run, mpirun, slurm, torchrun };

/// Where this process stands in its job.
struct Place {
  Launcher launcher = Launcher::none;
  int rank = 0;
  int world_size = 1;
  /// Empty if the launcher does not say, as some that start one process in each container do not.
  std::optional<int> local_rank = 0;

  /// A machine's ranks are assigned to its `count` GPUs round-robin.
  int gpu_among(int count) const { return local_rank.value_or(rank) % count; }
};

/// From the launcher's variables. Throws mezzo::Error if they make no sense.
Place find_place();

}  // namespace mezzo::transport
