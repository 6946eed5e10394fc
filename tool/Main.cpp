#include "tool/driver/ConfigurationQueries.h"
#include "tool/driver/Conversion.h"
#include "tool/driver/LoadedChecks.h"
#include "tool/integration/OutputFolder.h"
#include "tool/integration/Steps.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/WithColor.h"

#include <csignal>

using namespace llvm;
using namespace mezzo;

static Expected<int> run(CommandLine Given) {
  // `--list-checks` and the like need no source. They then use the working
  // directory.
  if (Given.Sources.empty())
    Given.Sources = {"-"};
  Configuration Settings(Given);
  bool HasChecks = false;
  for (const std::string &Source : Given.Sources) {
    auto Options = Settings.optionsFor(Source);
    if (!Options)
      return Options.takeError();
    HasChecks |= !checkNames(*Options->Checks).empty();
  }

  const std::string &First = Given.Sources.front();
  if (Given.Asked == Task::DumpConfig) {
    dumpConfiguration(cantFail(Settings.optionsFor(First)));
    return 0;
  }
  if (Given.Asked == Task::VerifyConfig) {
    auto Layers = Settings.layersFor(First);
    if (!Layers)
      return Layers.takeError();
    Layers->push_back({Given.Overrides, "the command line"});
    return verifyConfiguration(*Layers) ? 0 : 1;
  }
  if (!HasChecks && !Given.AllowNoChecks)
    return createStringError(
        "no checks are enabled; mezzo's are named 'mezzo-*'");
  if (Given.Asked == Task::ListChecks) {
    listChecks(cantFail(Settings.optionsFor(First)));
    return 0;
  }
  // A build needs its copies even if they have no edits.
  if (Given.OutputFolder.empty())
    return HasChecks ? runConversion(Given, Settings) : 0;
  if (Error Problem = fillOutputFolder(Given, Settings))
    return Problem;
  return 0;
}

static Expected<int> run(const Words &Arguments) {
  if (StringRef Step = Arguments.empty() ? StringRef() : Arguments.front();
      Step.consume_front(StepFlag))
    return runStep(Step, {Arguments.begin() + 1, Arguments.end()});
  Expected<CommandLine> Given = parseCommandLine(Arguments);
  return Given ? run(std::move(*Given)) : Given.takeError();
}

int main(int Count, const char **Arguments) {
  const InitLLVM Llvm(Count, Arguments);
  setBugReportMsg(
      "mezzo-tidy crashed. Please report it, with this backtrace.\n");
  // A file size limit is a failed write, which LLVM would take for a crash.
  std::signal(SIGXFSZ, SIG_IGN);
  Expected<int> ExitCode = run(Words(Arguments + 1, Arguments + Count));
  if (ExitCode)
    return *ExitCode;
  WithColor::error(errs(), "mezzo-tidy")
      << toString(ExitCode.takeError()) << "\n";
  return 1;
}
