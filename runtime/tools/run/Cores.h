// Sharing out the processor's cores.
#pragma once

#include <vector>

namespace mezzo::run {

struct CoreShare {
  /// The CPUs that a rank is bound to. With none it may use any.
  std::vector<int> Cpus;
  int Threads = 1;
};

/// The hardware threads of one physical core.
using Core = std::vector<int>;

/// The cores that this process may use, socket by socket.
std::vector<Core> allowedCores();

/// Gives each rank a run of neighbouring cores. Ranks are left unbound if they
/// outnumber the cores, or if the user wants more threads than a share holds.
std::vector<CoreShare> shareCores(const std::vector<Core> &Cores, int Ranks,
                                  int WantedThreads);

/// Binds this process. Binding only affects speed, so a failure is ignored.
void bindTo(const CoreShare &Share);

} // namespace mezzo::run
