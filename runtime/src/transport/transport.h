// The collectives that ranks use, on raw pointers. Nothing here needs LibTorch. MPI and NCCL are
// behind plugins, so a program on one rank needs neither.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "mezzo/kernels/backend.h"
#include "transport/place.h"

namespace mezzo::transport {

/// One thread connects, makes every call, and closes. All ranks make the same calls in the same
/// order. A call that fails, or waits longer than MEZZO_TIMEOUT, ends the process with a message
/// that names the ranks at fault.
///
/// Buffers are in the transport's own memory, which is the host's or one GPU's, and may be larger
/// than 2 GiB. On a GPU the work is only queued, on LibTorch's current stream. On the CPU it is
/// done on return.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Gives `all` each rank's `mine`, in rank order. Both are on the host. It waits for the ranks,
  /// but not for work on any stream.
  virtual void exchange(const void* mine, void* all, size_t bytes) = 0;

  /// `rows` has one row for each rank, and this rank has filled its own.
  virtual void all_gather(void* rows, size_t row_bytes) = 0;

  /// Each rank's `rows` have one row for each rank. This rank gets the sum of those meant for it,
  /// as `terms()` rows that it has yet to add up.
  virtual void reduce_scatter(const void* rows, void* terms, size_t row_elements,
                              kernels::Dtype type) = 0;
  /// MPI has no 16-bit sums, so it delivers every rank's row. NCCL delivers one.
  virtual int terms() const = 0;

  /// From rank 0.
  virtual void broadcast(void* buffer, size_t bytes) = 0;

  /// Ends a successful run. Without it, the other ranks conclude that this one has failed.
  virtual void close() = 0;
};

/// Uses NCCL on `gpu`, or MPI if that is empty. Throws mezzo::Error, with advice, if it cannot.
std::unique_ptr<Transport> connect(const Place& place, std::optional<int> gpu);

/// Whether the program has started MPI itself. It loads nothing.
bool program_started_mpi();

}  // namespace mezzo::transport
