#include "Job.h"

#include "Descendants.h"
#include "Labeller.h"
#include "PmiServer.h"
#include "RankProcess.h"
#include "transport/variables.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace mezzo::run {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// After a failure the others may be about to print the same error and exit.
constexpr auto TimeToExit = 1s;
// After SIGTERM they may be writing something out.
constexpr auto TimeToTerminate = 4s;
// A rank's own child, such as `tee`, may still have output to pass on.
constexpr auto TimeForOrphans = 500ms;

/// One that the user should hear about.
struct Conclusion {
  int ExitCode = EXIT_FAILURE;
  std::string Message;
};

Conclusion describeEnd(int Rank, int Status) {
  const std::string Name = "rank " + std::to_string(Rank);
  if (WIFSIGNALED(Status))
    return {128 + WTERMSIG(Status),
            Name + " was killed by signal " + std::to_string(WTERMSIG(Status)) +
                " (" + strsignal(WTERMSIG(Status)) + ")"};
  if (Status == 0)
    return {EXIT_FAILURE, Name + " ended while the others still needed it"};
  return {WEXITSTATUS(Status),
          Name + " exited with code " + std::to_string(WEXITSTATUS(Status))};
}

Descriptor watchChildren() {
  sigset_t Child;
  sigemptyset(&Child);
  sigaddset(&Child, SIGCHLD);
  return Descriptor(checked(signalfd(-1, &Child, SFD_CLOEXEC), "watch ranks"));
}

class Supervisor {
public:
  Supervisor(std::vector<pid_t> Started, PmiServer Server, Descriptor Forwarded)
      : Pids(std::move(Started)), Pmi(std::move(Server)),
        Signals(std::move(Forwarded)) {}

  /// Returns when every rank has ended, or when the rest are to be killed.
  std::optional<Conclusion> watch() {
    while (Signals.isOpen() && isAnyRunning()) {
      handleEvents();
      if (!TroubleBegan && (Verdict || findDeserter()))
        TroubleBegan = Clock::now();
      if (!TroubleBegan || !isAnyRunning())
        continue;
      const auto Since = Clock::now() - *TroubleBegan;
      if (Since > TimeToExit + TimeToTerminate)
        break;
      if (Since > TimeToExit && !IsTerminating)
        terminate();
    }
    const bool IsMeantToTrain = transport::is_set("MEZZO_CONFIG");
    if (!Verdict && IsMeantToTrain && rankCount() > 1 && !Pmi.hasHadClients())
      return Conclusion{
          EXIT_SUCCESS,
          "no rank connected to the others, so each ran alone. Was "
          "the program converted with mezzo-tidy --fix?"};
    return Verdict;
  }

private:
  int rankCount() const { return static_cast<int>(Pids.size()); }

  bool isAnyRunning() const {
    return std::any_of(Pids.begin(), Pids.end(),
                       [](pid_t Pid) { return Pid != 0; });
  }

  void handleEvents() {
    std::vector<pollfd> Sources;
    Sources.reserve(Pids.size() + 2);
    for (int Rank = 0; Rank < rankCount(); ++Rank)
      Sources.push_back({Pmi.socketOf(Rank), POLLIN, 0});
    Sources.push_back({Signals.get(), POLLIN, 0});
    Sources.push_back({Children.get(), POLLIN, 0});
    poll(Sources.data(), Sources.size(), TroubleBegan ? 50 : -1);
    for (int Rank = 0; Rank < rankCount(); ++Rank)
      if (Sources[Rank].revents != 0)
        Pmi.serve(Rank);
    if (Sources[Pids.size()].revents != 0)
      for (const char Signal : Signals.readSome())
        signalAll(Signal);
    if (Sources.back().revents != 0)
      reap();
  }

  void reap() {
    Children.readSome();
    int Status = 0;
    for (pid_t Pid = 0; (Pid = waitpid(-1, &Status, WNOHANG)) > 0;) {
      const auto Found = std::find(Pids.begin(), Pids.end(), Pid);
      if (Found == Pids.end())
        continue;
      *Found = 0;
      if (Status != 0 && !IsTerminating)
        blame(describeEnd(static_cast<int>(Found - Pids.begin()), Status));
    }
  }

  // A large process takes a while to die, so the ranks that fail for want of
  // one that was killed may be reaped before it.
  void blame(const Conclusion &Found) {
    constexpr int Killed = 128 + SIGKILL;
    if (!Verdict || (Found.ExitCode == Killed && Verdict->ExitCode != Killed))
      Verdict = Found;
  }

  std::optional<int> findDeserter() const {
    for (int Rank = 0; Rank < rankCount(); ++Rank)
      if (Pids[Rank] == 0 && Pmi.isNeeded(Rank))
        return Rank;
    return std::nullopt;
  }

  void terminate() {
    if (!Verdict)
      Verdict = describeEnd(findDeserter().value_or(0), 0);
    IsTerminating = true;
    signalAll(SIGTERM);
    signalAll(SIGCONT);
  }

  void signalAll(int Signal) const {
    for (const pid_t Pid : Pids)
      if (Pid != 0 && killpg(Pid, Signal) != 0)
        kill(Pid, Signal);
  }

  /// By rank, and 0 once it has ended.
  std::vector<pid_t> Pids;
  PmiServer Pmi;
  Descriptor Signals;
  Descriptor Children = watchChildren();
  std::optional<Conclusion> Verdict;
  std::optional<Clock::time_point> TroubleBegan;
  bool IsTerminating = false;
};

std::optional<Conclusion> startAndWatch(const Request &Asked,
                                        Descriptor Signals,
                                        const sigset_t &RankMask,
                                        std::optional<Labeller> &Output) {
  const auto WantedThreads = static_cast<int>(std::strtol(
      transport::text_variable("OMP_NUM_THREADS").c_str(), nullptr, 10));
  const std::vector<CoreShare> Shares =
      shareCores(allowedCores(), Asked.Ranks, WantedThreads);
  std::vector<pid_t> Pids;
  std::vector<Descriptor> Sockets;
  std::vector<LabelledStream> Streams;
  for (int Rank = 0; Rank < Asked.Ranks; ++Rank) {
    RankProcess Started = startRank(Asked, Rank, Shares[Rank], RankMask);
    Pids.push_back(Started.Pid);
    Sockets.push_back(std::move(Started.Pmi));
    Streams.emplace_back(std::move(Started.Stderr), STDERR_FILENO, Rank);
    if (Started.Stdout.isOpen())
      Streams.emplace_back(std::move(Started.Stdout), STDOUT_FILENO, Rank);
  }
  Output.emplace(std::move(Streams));
  return Supervisor(std::move(Pids), PmiServer(std::move(Sockets)),
                    std::move(Signals))
      .watch();
}

} // namespace

int runJob(const Request &Asked, Descriptor Signals, const sigset_t &RankMask) {
  adoptOrphans();
  std::optional<Labeller> Output;
  std::optional<Conclusion> Outcome;
  try {
    Outcome = startAndWatch(Asked, std::move(Signals), RankMask, Output);
  } catch (const StartError &Error) {
    Outcome = {Error.ExitCode, Error.what()};
  } catch (const std::system_error &Error) {
    Outcome = {EXIT_FAILURE, Error.what()};
  }
  endDescendants(TimeForOrphans);
  // The ranks' own words come first.
  Output.reset();
  if (!Outcome)
    return EXIT_SUCCESS;
  writeAll(STDERR_FILENO, "mezzo-run: " + Outcome->Message + "\n");
  return Outcome->ExitCode;
}

} // namespace mezzo::run
