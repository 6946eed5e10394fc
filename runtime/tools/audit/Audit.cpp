#include "Audit.h"

#include "Errors.h"
#include "Findings.h"
#include "Libraries.h"
#include "Text.h"

#include <cmath>
#include <iostream>

namespace mezzo::audit {

static void announce(const Options &Asked) {
  const size_t Profiles = Asked.SkipsProfile ? 0 : 1 + Asked.Types.size();
  std::cerr << printable(
      text("mezzo-audit runs '", joined(Asked.Command, " "), "' up to ",
           2 + 3 * Asked.Types.size() + Profiles, " times, for ", Asked.steps(),
           Asked.Steps ? " steps each." : " steps each, and then for longer.",
           "\nWhat it writes goes to a temporary folder, so your files "
           "stay as they are.\n"));
}

static void requireSteps(const Run &Fp32, bool Infers) {
  if (Fp32.Ending == Run::End::Failed)
    throw AuditError("in fp32, the program " + Fp32.describeEnd());
  if (!Fp32.HasRuntime)
    throw AuditError(text("the program was not converted: no process loaded "
                          "mezzo's runtime. It ",
                          Fp32.describeEnd(), '\n', HowToConvert));
  const bool DidBackward = std::any_of(
      Fp32.Steps.begin(), Fp32.Steps.end(),
      [](const record::Step &Each) { return !Each.losses.empty(); });
  if (Fp32.Steps.empty() || (Infers && DidBackward))
    throw AuditError(text(
        "the program never stepped. It ", Fp32.describeEnd(),
        "\nThe audit counts calls of mezzo::step, or with no backward pass, "
        "regions. Give the arguments that make "
        "it train, and see whether mezzo-tidy left its steps as they were."));
  if (Fp32.broke())
    throw AuditError("in fp32, the program " + Fp32.describeEnd());
  for (size_t I = 0; I < Fp32.Steps.size(); ++I)
    if (!Fp32.Steps[I].losses.empty() && !std::isfinite(lossOf(Fp32.Steps[I])))
      throw AuditError(
          text("the loss of step ", I + 1,
               " is not finite even in fp32, so 16 bits are not "
               "the cause.\nCheck the data and the learning rate."));
}

static record::Request requestFor(const Options &Asked, const Report &Audit) {
  record::Request Request;
  Request.steps = Asked.steps();
  Request.infers = Audit.Infers;
  return Request;
}

static Run runInFp32(const Options &Asked, const std::string &Name,
                     const record::Request &Request) {
  Run Fp32 = runProgram(Asked, Name, "fp32", Request);
  requireSteps(Fp32, Request.infers);
  return Fp32;
}

static TypeReport auditType(const Options &Asked, const std::string &Type,
                            const Report &Audit) {
  const Run &Reference = Audit.Reference.Real;
  TypeReport Tested;
  Tested.Type = Type;
  const record::Request Plain = requestFor(Asked, Audit);
  Tested.Real = runProgram(Asked, Type, Type, Plain);
  // Compare with an fp32 run that skips the same steps. Otherwise fp32's
  // weights would be some updates ahead.
  const std::vector<int> Skipped = Tested.Real.skippedSteps();
  if (Skipped != Reference.skippedSteps() &&
      Skipped.size() < Tested.Real.Steps.size()) {
    record::Request Matching = Plain;
    Matching.withheld = Skipped;
    Tested.Matched =
        runProgram(Asked, "fp32, skipping the steps that " + Type + " skipped",
                   "fp32", Matching);
  }
  Tested.Gaps =
      compare(Tested.Real, Tested.Matched ? *Tested.Matched : Reference);
  record::Request Tracing = Plain;
  Tracing.traces = true;
  if (Tested.Real.Ending != Run::End::Stalled)
    Tested.Traced = runProgram(Asked, Type + ", comparing each op with fp32",
                               Type, Tracing);
  Tested.Ops = opsOf(Tested.Traced);
  const std::vector<record::Step> &Steps = Tested.Traced.Steps;
  if (!Tested.Traced.broke() && !Steps.empty() &&
      std::none_of(Tested.Ops.begin(), Tested.Ops.end(),
                   [](const Op &Each) {
                     return Each.isLow() || !Each.Site.file.empty();
                   }) &&
      std::none_of(Steps.begin(), Steps.end(),
                   [](const record::Step &Each) { return Each.regions > 0; }))
    throw AuditError(text("no op ran in ", Type,
                          ": the program's model was not converted.\nThe "
                          "summary of mezzo-tidy says which calls it left in "
                          "fp32, and why."));
  return Tested;
}

// Harm grows as the loss falls, so the first steps may not show it.
static void runForLonger(const Options &Asked, Report &Audit) {
  constexpr double MostSteps = 2000, MostSeconds = 30;
  if (Asked.Steps || Audit.Infers ||
      Audit.Reference.Real.Ending != Run::End::AfterLastStep)
    return;
  const auto StepsFor = [&](const Trial &Tried) {
    return static_cast<int>(
        std::fmin(MostSteps, MostSeconds / Tried.secondsPerStep()));
  };
  record::Request Request;
  Request.is_brief = true;
  Request.steps = StepsFor(Audit.Reference);
  if (Request.steps < 2 * Asked.steps())
    return;
  Audit.Reference.Long = runProgram(Asked, "fp32, for longer", "fp32", Request);
  Request.nudges = true;
  Audit.Noise.Long =
      runProgram(Asked, "fp32 again, for longer", "fp32", Request);
  Request.nudges = false;
  for (TypeReport &Each : Audit.Types) {
    Request.steps = std::min(StepsFor(Audit.Reference), StepsFor(Each));
    if (!Each.Real.broke() && Request.steps >= 2 * Asked.steps())
      Each.Long =
          runProgram(Asked, Each.Type + ", for longer", Each.Type, Request);
  }
}

static Profile profileOf(const Options &Asked, const std::string &Type,
                         const Run &Real, const Report &Audit) {
  // The first two steps make the optimizer's state, and are checked for harm.
  constexpr int FirstSteps = 2, MostSteps = 10;
  record::Request Request = requestFor(Asked, Audit);
  Request.is_brief = true;
  Request.steps = std::min(static_cast<int>(Real.Steps.size()), MostSteps);
  Request.profiles_after = std::min(FirstSteps, Request.steps - 1);
  Profile Made;
  Made.Type = Type;
  if (Request.profiles_after < 1) {
    Made.Notes.push_back(
        text(Type, " has no profile, which needs at least two steps."));
    return Made;
  }
  Made.Recorded = runProgram(Asked, Type + ", profiling", Type, Request);
  if (Made.Recorded.Ending != Run::End::AfterLastStep)
    Made.Notes.push_back(text("In the run that profiles ", Type,
                              ", the program ", Made.Recorded.describeEnd()));
  return Made;
}

static void profileEachType(const Options &Asked, Report &Audit) {
  std::vector<Profile *> Profiles;
  const auto Add = [&](const std::string &Type, Trial &Tried) {
    Tried.Profiled = profileOf(Asked, Type, Tried.Real, Audit);
    Profiles.push_back(&*Tried.Profiled);
  };
  Add("fp32", Audit.Reference);
  for (TypeReport &Each : Audit.Types)
    Add(Each.Type, Each);
  sumUp(Profiles);
}

Report auditProgram(const Options &Asked) {
  refuseUnconverted(Asked.Command);
  announce(Asked);
  Report Audit;
  Audit.Command = Asked.Command;
  Audit.Infers = Asked.Infers;
  Run &Fp32 = Audit.Reference.Real;
  Fp32 = runProgram(Asked, "fp32", "fp32", requestFor(Asked, Audit));
  if (!Audit.Infers && Fp32.HasRuntime && Fp32.Steps.empty() &&
      Fp32.Ending == Run::End::ByItself) {
    Audit.Infers = true;
    Fp32 = runProgram(Asked, "fp32, with regions for steps", "fp32",
                      requestFor(Asked, Audit));
  }
  requireSteps(Fp32, Audit.Infers);
  record::Request Nudging = requestFor(Asked, Audit);
  Nudging.nudges = true;
  Audit.Noise.Real =
      runInFp32(Asked, "fp32 again, to measure the noise", Nudging);
  Audit.Noise.Gaps = compare(Audit.Noise.Real, Audit.Reference.Real);
  std::vector<double> Noises;
  for (size_t I = 0; I < Audit.Noise.Gaps.Parameters.size(); ++I)
    if (!Audit.Noise.Gaps.Parameters[I].Gaps.empty())
      Noises.push_back(Audit.noiseOf(I));
  Audit.UsualNoise = std::fmax(median(Noises), 0);
  for (const std::string &Type : Asked.Types)
    Audit.Types.push_back(auditType(Asked, Type, Audit));
  if (!Asked.SkipsProfile)
    profileEachType(Asked, Audit);
  runForLonger(Asked, Audit);
  for (TypeReport &Each : Audit.Types)
    Each.Findings = findingsFor(Each, Audit);
  return Audit;
}

} // namespace mezzo::audit
