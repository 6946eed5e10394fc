#include "Run.h"

#include "Errors.h"
#include "Guard.h"
#include "Process.h"
#include "Progress.h"
#include "Text.h"
#include "audit/encoding.h"

#include <chrono>
#include <cstring>
#include <deque>
#include <fstream>
#include <sys/wait.h>

namespace mezzo::audit {
namespace {

/// Follows the file of entries as it grows.
class EntryReader {
public:
  EntryReader(std::filesystem::path Folder, Run &Into)
      : RunFolder(std::move(Folder)), Result(Into) {}

  void catchUp() {
    checkGreeting();
    std::ifstream File(RunFolder / record::kEntriesFile, std::ios::binary);
    File.seekg(Offset);
    const std::string Bytes = text(File.rdbuf());
    std::string_view Rest = Bytes;
    while (auto Entry = record::take_entry(Rest))
      std::visit([&](auto &Each) { keep(std::move(Each)); }, *Entry);
    Offset += static_cast<std::streamoff>(Bytes.size() - Rest.size());
  }

private:
  void checkGreeting() {
    int Protocol = 0;
    if (Result.HasRuntime ||
        !(std::ifstream(RunFolder / record::kGreetingFile) >> Protocol))
      return;
    if (Protocol != record::kProtocol)
      throw AuditError("the program uses another version of mezzo's runtime.\n"
                       "Run the mezzo-audit that was installed with that.");
    Result.HasRuntime = true;
  }

  void keep(record::Setup Entry) { Result.Setup = std::move(Entry); }
  void keep(record::Parameter Entry) {
    Result.Parameters.push_back(std::move(Entry));
  }
  void keep(record::Site Entry) { Result.Sites.push_back(std::move(Entry)); }
  void keep(record::Overflow Entry) { Result.Overflows.push_back(Entry); }
  void keep(record::Decision Entry) {
    Result.Decisions.push_back(std::move(Entry));
  }
  void keep(record::Step Entry) { Result.Steps.push_back(std::move(Entry)); }

  std::filesystem::path RunFolder;
  Run &Result;
  std::streamoff Offset = 0;
};

} // namespace

/// Leaves out LibTorch's stack traces, which would crowd out the error message.
static std::string lastLinesOf(const std::filesystem::path &Output) {
  constexpr size_t MostLines = 8, LongestLine = 400;
  std::deque<std::string> Lines;
  std::ifstream File(Output);
  for (std::string Line; std::getline(File, Line);) {
    if (Line.empty() || Line.find("frame #") != std::string::npos ||
        Line.find("mezzo: precision ") != std::string::npos)
      continue;
    Lines.push_back("  | " + Line.substr(0, LongestLine));
    if (Lines.size() > MostLines)
      Lines.pop_front();
  }
  return joined({Lines.begin(), Lines.end()}, "\n");
}

static void noteExit(int Status, Run &Result) {
  Result.Ending = Status == 0 ? Run::End::ByItself : Run::End::Failed;
  if (WIFSIGNALED(Status))
    Result.Cause = text("was ended by signal ", WTERMSIG(Status), " (",
                        strsignal(WTERMSIG(Status)), ")");
  else
    Result.Cause = text("exited with status ", WEXITSTATUS(Status));
}

static void follow(Process &Program, EntryReader &Reader, Progress &Line,
                   const Options &Asked, size_t Steps, Run &Result) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds Patience(30);
  Clock::time_point LastStep = Clock::now();
  bool HasRemarked = false;
  while (true) {
    const std::optional<int> Status = Program.wait();
    const size_t Before = Result.Steps.size();
    Reader.catchUp();
    if (Result.Steps.size() >= Steps)
      return;
    if (Status)
      return noteExit(*Status, Result);
    if (Result.Steps.size() > Before) {
      LastStep = Clock::now();
      Line.show(Result.Steps.size());
    }
    const Clock::duration Waited = Clock::now() - LastStep;
    if (Waited > std::chrono::seconds(Asked.TimeoutSeconds)) {
      Result.Ending = Run::End::Stalled;
      Result.Cause =
          text("made no step for ", Asked.TimeoutSeconds, " s (see --timeout)");
      return;
    }
    if (Result.Steps.empty() && Waited > Patience &&
        !std::exchange(HasRemarked, true))
      Line.remark(Result.HasRuntime
                      ? "still waiting for the program's first step. If it "
                        "only infers, give --infer"
                      : "no process has loaded mezzo's runtime yet: was the "
                        "program converted?");
  }
}

Run runProgram(const Options &Asked, const std::string &Name,
               const std::string &Precision, const record::Request &Request) {
  const TemporaryFolder Folder;
  if (!(std::ofstream(Folder.path() / record::kRequestFile, std::ios::binary)
        << record::encode(Request) << std::flush))
    throw AuditError(text("cannot write in ", Folder.path().string(),
                          ".\nSet TMPDIR to a folder with more room."));
  std::map<std::string, std::string> Variables = guardFiles(Folder.path());
  Variables[record::kFolderVariable] = Folder.path();
  Variables["MEZZO_PRECISION"] = Precision;
  // A fusion never makes the tensors that a trace is there to look at.
  if (Request.traces)
    Variables["MEZZO_FUSIONS"] = "none";

  Run Result;
  Progress Line(Name, Request.steps);
  EntryReader Reader(Folder.path(), Result);
  {
    Process Program(Asked.Command, Variables, Folder.path() / "output");
    follow(Program, Reader, Line, Asked, Request.steps, Result);
  }
  if (Result.Ending != Run::End::AfterLastStep)
    Result.LastOutput = lastLinesOf(Folder.path() / "output");
  if (!Result.Steps.empty() && Result.Setup.precision != Precision)
    throw AuditError(text("the program ran in ", Result.Setup.precision,
                          " when it was asked for ", Precision,
                          ".\nRemove MEZZO_PRECISION from its command or its "
                          "script, since the audit sets that."));
  return Result;
}

std::string Run::describeEnd() const {
  const std::string When =
      Steps.empty() ? " before its first step."
                    : " after " + counted(Steps.size(), "step") + ".";
  return Cause + When +
         (LastOutput.empty() ? "" : " Its output ends:\n" + LastOutput);
}

std::vector<int> Run::skippedSteps() const {
  std::vector<int> Skipped;
  for (size_t I = 0; I < Steps.size(); ++I)
    if (Steps[I].skipped)
      Skipped.push_back(static_cast<int>(I));
  return Skipped;
}

} // namespace mezzo::audit
