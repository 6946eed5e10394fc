// The socket that mezzo-run and MPICH's mpirun give each rank.
#pragma once

#include <optional>
#include <string>

#include "transport/plugin.h"

namespace mezzo::transport {

class LauncherLink {
 public:
  /// Empty under other launchers. Throws mezzo::Error if the socket is not there.
  static std::optional<LauncherLink> open(const Joining& joining);

  /// Waits for every rank, and returns rank 0's `note`, which is one word. MPI_Init would wait too,
  /// but cannot say who is missing.
  std::string meet(const std::string& note);
  /// Tells the launcher that this rank ends well. MPI_Finalize does so itself.
  void leave();

 private:
  LauncherLink(const Joining& joining, int socket) : joining_(joining), socket_(socket) {}

  void send(const std::string& line) const;
  std::string receive() const;
  std::string ask(const std::string& line);
  std::optional<std::string> note_of(int rank);
  void end_if_ranks_are_missing();

  Joining joining_;
  int socket_;
  bool all_arrived_ = false;
};

}  // namespace mezzo::transport
