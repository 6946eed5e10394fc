#include "RankProcess.h"

#include "transport/variables.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

namespace mezzo::run {

StartError::StartError(const std::string &Program, int Cause)
    : std::runtime_error("cannot run '" + Program +
                         "': " + std::strerror(Cause)),
      ExitCode(Cause == ENOENT ? 127 : 126) {}

static void setNumber(const char *Name, int Value) {
  setenv(Name, std::to_string(Value).c_str(), 1);
}

// MPICH's and NCCL's network layers would listen on every interface.
static void keepToThisMachine() {
  setenv("UCX_TLS", "self,sm", 1);
  unsetenv("UCX_NET_DEVICES");
  for (const char *Interface :
       {"FI_TCP_IFACE", "FI_SOCKETS_IFACE",
        "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "NCCL_SOCKET_IFNAME"})
    setenv(Interface, "lo", 1);
}

static void setVariables(const Request &Asked, int Rank, int Threads, int Pmi) {
  setenv("MEZZO_LAUNCHER", "mezzo-run", 1);
  for (const char *Name : {"RANK", "LOCAL_RANK", "PMI_RANK"})
    setNumber(Name, Rank);
  for (const char *Name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "PMI_SIZE"})
    setNumber(Name, Asked.Ranks);
  setNumber("PMI_FD", Pmi);
  // MPI must not find a launcher that started mezzo-run itself.
  for (const char *Name : {"PMI_PORT", "PMIX_NAMESPACE", "NCCL_COMM_ID"})
    unsetenv(Name);
  if (Asked.Timeout)
    setenv("MEZZO_TIMEOUT", Asked.Timeout->c_str(), 1);
  if (!transport::is_set("OMP_NUM_THREADS"))
    setNumber("OMP_NUM_THREADS", Threads);
  // UCX would take SIGHUP as a request for its debug log.
  setenv("UCX_DEBUG_SIGNO", "0", 0);
  // Where ranks may not read each other's memory, tensors pass through a queue
  // of 64 such cells. MPICH's own size suits ranks that never sleep.
  setenv("MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_CELL_SIZE", "65536", 0);
  // MPICH requires that a cell fits into one of these.
  setenv("MPIR_CVAR_CH4_PACK_BUFFER_SIZE", "65536", 0);
  keepToThisMachine();
}

static void execute(const std::vector<std::string> &Command) {
  std::vector<char *> Words;
  Words.reserve(Command.size() + 1);
  for (const std::string &Word : Command)
    Words.push_back(const_cast<char *>(Word.c_str()));
  Words.push_back(nullptr);
  execvp(Words[0], Words.data());
}

RankProcess startRank(const Request &Asked, int Rank, const CoreShare &Share,
                      const sigset_t &Mask) {
  const Descriptor Null(
      checked(open("/dev/null", O_RDWR | O_CLOEXEC), "open /dev/null"));
  Channel Stderr = makePipe();
  Channel Stdout = Rank > 0 && Asked.ShowsAllStdout ? makePipe() : Channel();
  Channel Pmi = makeSocketPair();
  Channel Failure = makePipe();
  const pid_t Parent = getpid();
  const pid_t Pid = checked(fork(), "start a rank");
  if (Pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != Parent)
      _exit(EXIT_FAILURE);
    // Signals go to the whole group, so they reach a program inside a script.
    setpgid(0, 0);
    dup2(Stderr.Writer.get(), STDERR_FILENO);
    if (Rank > 0) {
      dup2(Null.get(), STDIN_FILENO);
      dup2((Asked.ShowsAllStdout ? Stdout.Writer : Null).get(), STDOUT_FILENO);
    }
    fcntl(Pmi.Writer.get(), F_SETFD, 0);
    setVariables(Asked, Rank, Share.Threads, Pmi.Writer.get());
    bindTo(Share);
    sigprocmask(SIG_SETMASK, &Mask, nullptr);
    execute(Asked.Command);
    writeAll(Failure.Writer.get(), std::to_string(errno));
    _exit(EXIT_FAILURE);
  }
  Failure.Writer.close();
  const std::string Cause = Failure.Reader.readSome();
  if (!Cause.empty())
    throw StartError(Asked.Command[0], std::stoi(Cause));
  return {Pid, std::move(Stderr.Reader), std::move(Stdout.Reader),
          std::move(Pmi.Reader)};
}

} // namespace mezzo::run
