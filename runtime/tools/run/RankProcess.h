// Starting one rank: its streams, its variables and its cores.
#pragma once

#include "CommandLine.h"
#include "Cores.h"
#include "Descriptor.h"

#include <csignal>
#include <stdexcept>
#include <sys/types.h>

namespace mezzo::run {

struct RankProcess {
  /// This is also the ID of the rank's process group.
  pid_t Pid = 0;
  Descriptor Stderr;
  /// Open only under --all-stdout, and never for rank 0.
  Descriptor Stdout;
  Descriptor Pmi;
};

struct StartError : std::runtime_error {
  StartError(const std::string &Program, int Cause);
  /// 127 if the program was not found, and otherwise 126, as in a shell.
  int ExitCode;
};

/// The rank is killed if the calling thread ends. `Mask` is the signals that
/// it starts with blocked.
RankProcess startRank(const Request &Asked, int Rank, const CoreShare &Share,
                      const sigset_t &Mask);

} // namespace mezzo::run
