#include "transport/place.h"

#include <cstdlib>

#include "transport/variables.h"

namespace mezzo::transport {
namespace {

constexpr int kMostRanks = 1 << 20;

Place read_place(Launcher launcher, const char* rank, const char* world_size,
                 const char* local_rank) {
  Place place;
  place.launcher = launcher;
  place.world_size = number_variable(world_size, 1, kMostRanks);
  place.rank = number_variable(rank, 0, place.world_size - 1);
  if (place.world_size == 1) return place;
  place.local_rank = std::nullopt;
  if (is_set(local_rank)) place.local_rank = number_variable(local_rank, 0, place.world_size - 1);
  return place;
}

Place read_torch_place(Launcher launcher) {
  return read_place(launcher, "RANK", "WORLD_SIZE", "LOCAL_RANK");
}

// A batch script and an interactive shell see the task count too, but are one process.
bool is_srun_task() {
  constexpr unsigned long kFirstReservedStep = 0xfffffff0;
  return is_set("SLURM_STEP_NUM_TASKS") && is_set("SLURM_STEP_ID") && !is_set("SLURM_PTY_PORT") &&
         std::strtoul(text_variable("SLURM_STEP_ID").c_str(), nullptr, 10) < kFirstReservedStep;
}

}  // namespace

// Launchers nest, as in `srun torchrun`, so the likely inner ones come first.
Place find_place() {
  if (text_variable("MEZZO_LAUNCHER") == "mezzo-run") return read_torch_place(Launcher::mezzo_run);
  if (is_set("TORCHELASTIC_RUN_ID")) return read_torch_place(Launcher::torchrun);
  if (is_set("OMPI_COMM_WORLD_SIZE")) {
    return read_place(Launcher::mpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                      "OMPI_COMM_WORLD_LOCAL_RANK");
  }
  if (is_set("MPI_LOCALRANKID") || (is_set("PMI_SIZE") && !is_set("SLURM_STEP_ID"))) {
    return read_place(Launcher::mpirun, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID");
  }
  // Scripts set torchrun's variables too: as copies of Slurm's, or for ranks that they start.
  const bool has_torch_variables = is_set("RANK") && is_set("WORLD_SIZE");
  if (is_srun_task() && (!has_torch_variables ||
                         text_variable("WORLD_SIZE") == text_variable("SLURM_STEP_NUM_TASKS"))) {
    return read_place(Launcher::slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID");
  }
  return has_torch_variables ? read_torch_place(Launcher::torchrun) : Place{};
}

}  // namespace mezzo::transport
