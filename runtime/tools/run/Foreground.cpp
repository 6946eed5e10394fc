#include "Foreground.h"

#include "Descendants.h"
#include "Descriptor.h"
#include "Job.h"

#include <csignal>
#include <string>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mezzo::run {

static sigset_t handledSignals() {
  sigset_t Handled;
  sigemptyset(&Handled);
  for (const int Signal :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU,
        SIGWINCH, SIGTSTP, SIGCONT, SIGCHLD, SIGPIPE})
    sigaddset(&Handled, Signal);
  return Handled;
}

static void forward(const Descriptor &Signals, int Signal) {
  writeAll(Signals.get(), std::string(1, static_cast<char>(Signal)));
}

struct Ending {
  int Status = 0;
  bool WasInterrupted = false;
};

static Ending forwardSignals(pid_t Job, const Descriptor &Signals) {
  const sigset_t Handled = handledSignals();
  Ending Result;
  while (waitpid(Job, &Result.Status, WNOHANG) != Job) {
    const int Signal = sigwaitinfo(&Handled, nullptr);
    Result.WasInterrupted |= Signal == SIGINT;
    if (Signal == SIGTSTP) {
      forward(Signals, SIGSTOP);
      raise(SIGSTOP);
    } else if (Signal > 0 && Signal != SIGCHLD && Signal != SIGPIPE) {
      forward(Signals, Signal);
    }
  }
  return Result;
}

int runInForeground(const Request &Asked) {
  openStandardStreams();
  // If SIGCHLD is inherited as ignored, waitpid cannot get exit codes.
  std::signal(SIGCHLD, SIG_DFL);
  const sigset_t Handled = handledSignals();
  sigset_t Inherited;
  sigprocmask(SIG_BLOCK, &Handled, &Inherited);
  adoptOrphans();

  Channel Signals = makePipe();
  const pid_t Job = checked(fork(), "start the job");
  if (Job == 0) {
    // In a session of their own, ranks get Ctrl-C once, and rank 0 can still
    // read the terminal. The name keeps this process clear of `killall`.
    setsid();
    prctl(PR_SET_NAME, "mezzo-job");
    Signals.Writer.close();
    _exit(runJob(Asked, std::move(Signals.Reader), Inherited));
  }
  Signals.Reader.close();

  const auto [Status, WasInterrupted] = forwardSignals(Job, Signals.Writer);
  if (WIFSIGNALED(Status)) {
    endDescendants();
    writeAll(STDERR_FILENO, "mezzo-run: the job's supervisor was killed\n");
    return 128 + WTERMSIG(Status);
  }
  // Die of SIGINT too: only then does a shell stop the loop that runs us.
  if (WasInterrupted && WEXITSTATUS(Status) == 128 + SIGINT) {
    raise(SIGINT);
    sigprocmask(SIG_SETMASK, &Inherited, nullptr);
  }
  return WEXITSTATUS(Status);
}

} // namespace mezzo::run
