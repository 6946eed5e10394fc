#include "Audit.h"

#include "Errors.h"
#include "Findings.h"
#include "Libraries.h"
#include "Text.h"

#include <cmath>
#include <iostream>

namespace mezzo::audit {

static void announce(const Options &Asked) {
  std::cerr << printable(
      text("mezzo-audit runs '", joined(Asked.Command, " "), "' up to ",
           2 + 3 * Asked.Types.size(), " times, for ", Asked.Steps,
           " steps each.\nIts checkpoints go to a temporary folder, and older "
           "files are not replaced or deleted.\n"));
}

static void requireTraining(const Run &Fp32) {
  if (Fp32.Ending == Run::End::Failed)
    throw AuditError("in fp32, the program " + Fp32.describeEnd());
  if (!Fp32.HasRuntime)
    throw AuditError(text("the program was not converted: no process loaded "
                          "mezzo's runtime. It ",
                          Fp32.describeEnd(), '\n', HowToConvert));
  if (Fp32.Steps.empty())
    throw AuditError(text(
        "the program never stepped. It ", Fp32.describeEnd(),
        "\nThe audit counts calls of mezzo::step. Give the arguments that make "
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

static Run runInFp32(const Options &Asked, const std::string &Name,
                     const record::Request &Request) {
  Run Fp32 = runProgram(Asked, Name, "fp32", Request);
  requireTraining(Fp32);
  return Fp32;
}

static TypeReport auditType(const Options &Asked, const std::string &Type,
                            const Report &Audit) {
  const Run &Reference = Audit.Reference.Real;
  TypeReport Tested;
  Tested.Type = Type;
  Tested.Real = runProgram(Asked, Type, Type, {Asked.Steps, false, false, {}});
  // Otherwise fp32's weights would be some updates ahead.
  const std::vector<int> Skipped = Tested.Real.skippedSteps();
  if (Skipped != Reference.skippedSteps() &&
      Skipped.size() < Tested.Real.Steps.size())
    Tested.Matched =
        runProgram(Asked, "fp32, skipping the steps that " + Type + " skipped",
                   "fp32", {Asked.Steps, false, false, Skipped});
  Tested.Gaps =
      compare(Tested.Real, Tested.Matched ? *Tested.Matched : Reference);
  if (Tested.Real.Ending != Run::End::Stalled)
    Tested.Traced = runProgram(Asked, Type + ", comparing each op with fp32",
                               Type, {Asked.Steps, true, false, {}});
  Tested.Ops = opsOf(Tested.Traced);
  if (!Tested.Traced.broke() && !Tested.Traced.Steps.empty() &&
      std::none_of(Tested.Ops.begin(), Tested.Ops.end(),
                   [](const Op &Each) { return Each.isLow(); }))
    throw AuditError(text("no op ran in ", Type,
                          ": the program's model was not converted.\nThe "
                          "summary of mezzo-tidy says which calls it left in "
                          "fp32, and why."));
  Tested.Findings = findingsFor(Tested, Audit);
  return Tested;
}

Report auditProgram(const Options &Asked) {
  refuseUnconverted(Asked.Command);
  announce(Asked);
  Report Audit;
  Audit.Command = Asked.Command;
  Audit.Reference.Real =
      runInFp32(Asked, "fp32", {Asked.Steps, false, false, {}});
  Audit.Noise.Real = runInFp32(Asked, "fp32 again, to measure the noise",
                               {Asked.Steps, false, true, {}});
  Audit.Noise.Gaps = compare(Audit.Noise.Real, Audit.Reference.Real);
  std::vector<double> Noises;
  for (size_t I = 0; I < Audit.Noise.Gaps.Parameters.size(); ++I)
    if (!Audit.Noise.Gaps.Parameters[I].Gaps.empty())
      Noises.push_back(Audit.noiseOf(I));
  Audit.UsualNoise = std::fmax(median(Noises), 0);
  for (const std::string &Type : Asked.Types)
    Audit.Types.push_back(auditType(Asked, Type, Audit));
  return Audit;
}

} // namespace mezzo::audit
