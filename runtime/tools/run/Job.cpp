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

/// How a job ended, if the user needs to be told.
struct Outcome {
  int ExitCode = EXIT_FAILURE;
  std::string Message;
};

Outcome describeEnd(int Rank, int Status) {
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
  std::optional<Outcome> watch() {
    while (Signals.isOpen() && isAnyRunning()) {
      handleEvents();
      if (!FailureTime && (Failure || findEarlyExit()))
        FailureTime = Clock::now();
      if (!FailureTime || !isAnyRunning())
        continue;
      const auto Since = Clock::now() - *FailureTime;
      if (Since > TimeToExit + TimeToTerminate)
        break;
      if (Since > TimeToExit && !IsTerminating)
        terminate();
    }
    const bool IsMeantToTrain = transport::is_set("MEZZO_CONFIG");
    if (!Failure && IsMeantToTrain && rankCount() > 1 && !Pmi.hasHadClients())
      return Outcome{EXIT_SUCCESS,
                     "no rank connected to the others, so each ran alone. Was "
                     "the program converted with mezzo-tidy --fix?"};
    return Failure;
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
    poll(Sources.data(), Sources.size(), FailureTime ? 50 : -1);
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
        recordFailure(
            describeEnd(static_cast<int>(Found - Pids.begin()), Status));
    }
  }

  // The first failure is reported, unless a later rank got SIGKILL. A large
  // process takes a while to die, so the ranks that fail because it is gone may
  // be reaped before it.
  void recordFailure(const Outcome &Found) {
    constexpr int Killed = 128 + SIGKILL;
    if (!Failure || (Found.ExitCode == Killed && Failure->ExitCode != Killed))
      Failure = Found;
  }

  /// Returns a rank that has ended while the others still need it.
  std::optional<int> findEarlyExit() const {
    for (int Rank = 0; Rank < rankCount(); ++Rank)
      if (Pids[Rank] == 0 && Pmi.isNeeded(Rank))
        return Rank;
    return std::nullopt;
  }

  void terminate() {
    if (!Failure)
      Failure = describeEnd(findEarlyExit().value_or(0), 0);
    IsTerminating = true;
    signalAll(SIGTERM);
    signalAll(SIGCONT);
  }

  void signalAll(int Signal) const {
    for (const pid_t Pid : Pids)
      if (Pid != 0 && killpg(Pid, Signal) != 0)
        kill(Pid, Signal);
  }

  /// Each rank's process, or 0 once it has ended.
  std::vector<pid_t> Pids;
  PmiServer Pmi;
  Descriptor Signals;
  Descriptor Children = watchChildren();
  std::optional<Outcome> Failure;
  std::optional<Clock::time_point> FailureTime;
  bool IsTerminating = false;
};

std::optional<Outcome> startAndWatch(const Request &Asked, Descriptor Signals,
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
  std::optional<Outcome> Result;
  try {
    Result = startAndWatch(Asked, std::move(Signals), RankMask, Output);
  } catch (const StartError &Error) {
    Result = {Error.ExitCode, Error.what()};
  } catch (const std::system_error &Error) {
    Result = {EXIT_FAILURE, Error.what()};
  }
  endDescendants(TimeForOrphans);
  // Finish copying the ranks' output, so that our message is the last line.
  Output.reset();
  if (!Result)
    return EXIT_SUCCESS;
  writeAll(STDERR_FILENO, "mezzo-run: " + Result->Message + "\n");
  return Result->ExitCode;
}

} // namespace mezzo::run
