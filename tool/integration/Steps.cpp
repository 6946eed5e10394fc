#include "tool/integration/Steps.h"

#include "tool/driver/Conversion.h"
#include "tool/driver/Subprocess.h"
#include "tool/integration/Manifest.h"

using namespace llvm;

namespace mezzo {

/// An ordinary run, on the sources of all these manifests.
static Expected<int> runOnSources(Words Flags, const Words &Manifests) {
  std::string BuildFolder;
  for (const std::string &Path : Manifests) {
    Expected<Manifest> Programs = Manifest::readFrom(Path);
    if (!Programs)
      return Programs.takeError();
    BuildFolder = Programs->BuildFolder;
    append_range(Flags, Programs->sources());
  }
  Flags.insert(Flags.end(), {"-j0", "-p", BuildFolder});
  Expected<CommandLine> Given = parseCommandLine(Flags);
  if (!Given)
    return Given.takeError();
  Given->IsForBuild = true;
  Configuration Settings(*Given);
  return runConversion(*Given, Settings);
}

Expected<int> runStep(StringRef Name, const Words &Arguments) {
  if (Name == "check")
    return runOnSources({"--diff", "--exit-code"}, Arguments);
  if (Name == "diff" || Name == "fix")
    return runOnSources({("--" + Name).str()}, Arguments);
  if (Name == "plan" && Arguments.size() == 1)
    return runPlanStep(Arguments[0]);

  Words All;
  if (Error Problem = withResponseFiles(Arguments).moveInto(All))
    return Problem;
  if (Name == "compile" && All.size() > 1)
    return runCompileStep(All[0], {All.begin() + 1, All.end()});
  if (Name == "guard" && All.size() > 1)
    return runGuardStep(All[0], {All.begin() + 1, All.end()});
  if (Name == "link" && All.size() > 2)
    return runLinkStep(All[0], All[1], {All.begin() + 2, All.end()});
  return createStringError(StepFlag + Name +
                           " is not a step of this version's mezzo_enable; "
                           "configure again");
}

} // namespace mezzo
