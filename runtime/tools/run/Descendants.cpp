#include "Descendants.h"

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace mezzo::run {

static pid_t parentOf(const std::filesystem::path &Process) {
  std::ifstream Status(Process / "status");
  for (std::string Line; std::getline(Status, Line);)
    if (Line.rfind("PPid:", 0) == 0)
      return std::stoi(Line.substr(5));
  return 0;
}

// Only direct children are safe to kill by PID, because a PID is not reused
// until its parent has reaped it. Their children then become ours, and the next
// call kills those.
static void killChildren() {
  std::error_code Ignored;
  for (const auto &Entry :
       std::filesystem::directory_iterator("/proc", Ignored)) {
    const auto Pid = static_cast<pid_t>(
        std::strtol(Entry.path().filename().c_str(), nullptr, 10));
    if (Pid > 0 && parentOf(Entry.path()) == getpid())
      kill(Pid, SIGKILL);
  }
}

void adoptOrphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

void endDescendants(std::chrono::milliseconds Patience) {
  const auto Deadline = std::chrono::steady_clock::now() + Patience;
  for (pid_t Ended = 0; (Ended = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (Ended > 0)
      continue;
    if (std::chrono::steady_clock::now() >= Deadline)
      killChildren();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

} // namespace mezzo::run
