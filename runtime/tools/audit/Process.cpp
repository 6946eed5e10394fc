#include "Process.h"

#include "Descendants.h"
#include "Descriptor.h"
#include "Errors.h"
#include "Text.h"

#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace mezzo::audit {

static volatile std::sig_atomic_t CaughtSignal = 0;

void catchInterrupts() {
  for (const int Signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE})
    if (std::signal(Signal, [](int Caught) { CaughtSignal = Caught; }) ==
        SIG_IGN)
      std::signal(Signal, SIG_IGN);
}

Process::Process(const std::vector<std::string> &Command,
                 const std::map<std::string, std::string> &Variables,
                 const std::filesystem::path &Output) {
  const run::Descriptor Null(
      run::checked(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null"));
  const run::Descriptor Log(run::checked(
      open(Output.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
      "create a temporary file"));
  std::vector<char *> Words;
  Words.reserve(Command.size() + 1);
  for (const std::string &Word : Command)
    Words.push_back(const_cast<char *>(Word.c_str()));
  Words.push_back(nullptr);

  run::adoptOrphans();
  run::Channel Failure = run::makePipe();
  Pid = run::checked(fork(), "start the program");
  if (Pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // Away from the terminal, so that Ctrl-C cannot make it save and exit.
    setsid();
    const rlimit NoCore{0, 0};
    setrlimit(RLIMIT_CORE, &NoCore);
    dup2(Null.get(), STDIN_FILENO);
    dup2(Log.get(), STDOUT_FILENO);
    dup2(Log.get(), STDERR_FILENO);
    for (const auto &[Name, Value] : Variables)
      setenv(Name.c_str(), Value.c_str(), 1);
    execvp(Words[0], Words.data());
    run::writeAll(Failure.Writer.get(), std::strerror(errno));
    _exit(EXIT_FAILURE);
  }
  Failure.Writer.close();
  if (const std::string Cause = Failure.Reader.readSome(); !Cause.empty()) {
    run::endDescendants();
    throw AuditError(text("cannot run '", Command[0], "': ", Cause));
  }
}

Process::~Process() {
  // Kill the whole group at once, or a script would go on to its next command.
  if (!Status)
    kill(-Pid, SIGKILL);
  run::endDescendants();
}

std::optional<int> Process::wait() {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  if (CaughtSignal != 0)
    throw Interrupted{CaughtSignal};
  if (int Ended = 0; !Status && waitpid(Pid, &Ended, WNOHANG) == Pid)
    Status = Ended;
  return Status;
}

static bool isProgram(const std::filesystem::path &File) {
  std::error_code Ignored;
  return std::filesystem::is_regular_file(File, Ignored) &&
         access(File.c_str(), X_OK) == 0;
}

std::filesystem::path programNamed(const std::string &Word) {
  if (Word.find('/') != std::string::npos)
    return isProgram(Word) ? std::filesystem::absolute(Word) : "";
  const char *Path = std::getenv("PATH");
  std::istringstream Folders(Path ? Path : "");
  for (std::string Folder; std::getline(Folders, Folder, ':');)
    if (isProgram(std::filesystem::path(Folder) / Word))
      return std::filesystem::absolute(std::filesystem::path(Folder) / Word);
  return "";
}

std::string outputOf(const std::vector<std::string> &Command,
                     const std::map<std::string, std::string> &Variables) {
  const TemporaryFolder Folder;
  Process Running(Command, Variables, Folder.path() / "output");
  while (!Running.wait()) {
  }
  return text(std::ifstream(Folder.path() / "output").rdbuf());
}

TemporaryFolder::TemporaryFolder() {
  const char *Named = std::getenv("TMPDIR");
  const std::filesystem::path Parent = Named && *Named ? Named : "/tmp";
  std::string Pattern =
      std::filesystem::absolute(Parent) / "mezzo-audit-XXXXXX";
  if (!mkdtemp(Pattern.data()))
    throw AuditError(text("cannot create a folder in ", Parent.string(), ": ",
                          std::strerror(errno), ".\nSet TMPDIR to another."));
  Path = Pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code Ignored;
  std::filesystem::remove_all(Path, Ignored);
}

} // namespace mezzo::audit
