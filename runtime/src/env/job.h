#pragma once

#include <c10/core/Device.h>

#include <atomic>
#include <exception>

#include "transport/place.h"

namespace mezzo::detail::env {

/// This process's place among the ranks, and whether it trains alone or with them.
class Job {
 public:
  /// Reads the launcher's variables.
  Job();

  /// The rank and world size from the launcher. Throws mezzo::Error if its variables are invalid
  /// and the program has asked for distributed training.
  const transport::Place& place() const;

  /// Whether mezzo keeps several ranks in step. Launchers other than mezzo-run also start
  /// independent processes, so there a program must opt in: by a config, an engine or a call from
  /// ranks.h.
  bool is_distributed();
  void ask_for_ranks();

  /// Whether there are several ranks, and the program has started MPI between them itself.
  bool communicates_itself();
  /// Records that mezzo is connecting the ranks, so that its MPI is not taken for the program's.
  void note_connection() { has_connected_ = true; }

  /// These count only ranks that train together, so a process that trains alone is rank 0 of 1.
  int world_size() { return is_distributed() ? place().world_size : 1; }
  int rank() { return is_distributed() ? place().rank : 0; }
  /// Whether this is the rank that prints and logs.
  bool is_main_rank() { return rank() == 0; }

  /// This rank's GPU, or the CPU if there is none.
  c10::Device device() const;
  /// Makes `torch::kCUDA` mean this rank's GPU.
  void make_own_gpu_current();

 private:
  bool wants_ranks() const;

  transport::Place place_;
  std::exception_ptr fault_;
  std::atomic<bool> was_asked_{false};
  std::atomic<bool> has_connected_{false};
  std::atomic<bool> has_own_mpi_{false};
};

}  // namespace mezzo::detail::env
