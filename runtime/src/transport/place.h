#pragma once

namespace mezzo::transport {

enum class Launcher { none, mezzo_run, mpirun, slurm, torchrun };

/// Where this process stands in its job.
struct Place {
  Launcher launcher = Launcher::none;
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
};

/// From the launcher's variables. Throws mezzo::Error if they make no sense.
Place find_place();

}  // namespace mezzo::transport
