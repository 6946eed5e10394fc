#include "Cores.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <sched.h>
#include <string>

namespace mezzo::run {

static int firstNumberIn(int Cpu, const char *File, int Fallback) {
  std::ifstream Input("/sys/devices/system/cpu/cpu" + std::to_string(Cpu) +
                      "/topology/" + File);
  int Number = 0;
  return Input >> Number ? Number : Fallback;
}

std::vector<Core> allowedCores() {
  cpu_set_t Allowed;
  if (sched_getaffinity(0, sizeof Allowed, &Allowed) != 0)
    return {};
  std::map<std::pair<int, int>, Core> BySocket;
  for (int Cpu = 0; Cpu < CPU_SETSIZE; ++Cpu)
    if (CPU_ISSET(Cpu, &Allowed))
      BySocket[{firstNumberIn(Cpu, "physical_package_id", 0),
                firstNumberIn(Cpu, "thread_siblings_list", Cpu)}]
          .push_back(Cpu);
  std::vector<Core> Cores;
  Cores.reserve(BySocket.size());
  for (const auto &Entry : BySocket)
    Cores.push_back(Entry.second);
  return Cores;
}

static std::vector<Core> splitIntoThreads(const std::vector<Core> &Cores) {
  std::vector<Core> Threads;
  for (const Core &Whole : Cores)
    for (const int Cpu : Whole)
      Threads.push_back({Cpu});
  return Threads;
}

std::vector<CoreShare> shareCores(const std::vector<Core> &Cores, int Ranks,
                                  int WantedThreads) {
  std::vector<CoreShare> Shares(Ranks);
  const std::vector<Core> Units =
      Cores.size() >= Shares.size() ? Cores : splitIntoThreads(Cores);
  if (Units.size() < Shares.size())
    return Shares;
  for (size_t Unit = 0; Unit < Units.size(); ++Unit) {
    CoreShare &Share = Shares[Unit * Shares.size() / Units.size()];
    Share.Cpus.insert(Share.Cpus.end(), Units[Unit].begin(), Units[Unit].end());
    // The slowest rank sets the pace, so a spare core gets no thread.
    Share.Threads = static_cast<int>(Units.size() / Shares.size());
  }
  const auto IsTooSmall = [&](const CoreShare &Share) {
    return static_cast<int>(Share.Cpus.size()) < WantedThreads;
  };
  if (std::any_of(Shares.begin(), Shares.end(), IsTooSmall))
    for (CoreShare &Share : Shares)
      Share.Cpus.clear();
  return Shares;
}

void bindTo(const CoreShare &Share) {
  if (Share.Cpus.empty())
    return;
  cpu_set_t Chosen;
  CPU_ZERO(&Chosen);
  for (const int Cpu : Share.Cpus)
    CPU_SET(Cpu, &Chosen);
  sched_setaffinity(0, sizeof Chosen, &Chosen);
}

} // namespace mezzo::run
