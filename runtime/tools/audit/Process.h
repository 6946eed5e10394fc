// One child at a time, which never outlives the audit.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <sys/types.h>
#include <vector>

namespace mezzo::audit {

/// From now on SIGINT, SIGTERM, SIGHUP and SIGPIPE make Process::wait throw
/// Interrupted.
void catchInterrupts();

class Process {
public:
  /// Starts \p Command with no input. Its stdout and stderr go to \p Output.
  /// Throws AuditError if the command cannot be started.
  Process(const std::vector<std::string> &Command,
          const std::map<std::string, std::string> &Variables,
          const std::filesystem::path &Output);
  Process(const Process &) = delete;
  Process &operator=(const Process &) = delete;
  /// Kills it, and all that it has started.
  ~Process();

  /// Waits for a moment. Returns waitpid's status once it has ended.
  std::optional<int> wait();

private:
  pid_t Pid = 0;
  std::optional<int> Status;
};

/// Finds \p Word as a shell would. Empty if it names no program.
std::filesystem::path programNamed(const std::string &Word);

/// Runs \p Command to its end, and returns its stdout and stderr together.
std::string outputOf(const std::vector<std::string> &Command,
                     const std::map<std::string, std::string> &Variables);

class TemporaryFolder {
public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder();

  const std::filesystem::path &path() const { return Path; }

private:
  std::filesystem::path Path;
};

} // namespace mezzo::audit
