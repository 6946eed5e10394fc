#include "Report.h"

#include "Text.h"

#include <cmath>

namespace mezzo::audit {

const char *nameOf(Verdict Given) {
  if (Given == Verdict::Safe)
    return "safe";
  return Given == Verdict::Unsafe ? "unsafe" : "unclear";
}

const char *Finding::severity() const {
  if (Effect == Verdict::Safe)
    return "note";
  return Effect == Verdict::Unsafe ? "fault" : "doubt";
}

double Trial::secondsPerStep() const {
  std::map<int, std::vector<double>> ByOptimizer;
  for (const record::Step &Step : Real.Steps)
    if (!Step.skipped)
      ByOptimizer[Step.optimizer].push_back(Step.seconds);
  double Seconds = 0, Steps = 0;
  for (const auto &[Optimizer, Times] : ByOptimizer) {
    // Leave out the first step, which includes the program's start or the
    // creation of the optimizer's state.
    if (Times.size() < 2)
      continue;
    const auto Count = static_cast<double>(Times.size());
    Seconds += Count * median({Times.begin() + 1, Times.end()});
    Steps += Count;
  }
  return Steps > 0 ? Seconds / Steps : Unknown;
}

double Trial::peakBytes() const {
  return Real.Steps.empty() ? Unknown
                            : static_cast<double>(Real.Steps.back().peak_bytes);
}

Verdict TypeReport::verdict() const {
  Verdict Worst = Verdict::Safe;
  for (const Finding &Each : Findings)
    Worst = std::max(Worst, Each.Effect);
  return Worst;
}

Verdict Report::verdict() const {
  Verdict Worst = Verdict::Safe;
  for (const TypeReport &Each : Types)
    Worst = std::max(Worst, Each.verdict());
  return Worst;
}

double Report::speedOf(const Trial &Tried) const {
  return Reference.secondsPerStep() / Tried.secondsPerStep();
}

double Report::memoryOf(const Trial &Tried) const {
  return Tried.peakBytes() / Reference.peakBytes();
}

double Report::noiseOf(size_t Parameter) const {
  // One more than is judged, since the weights are only moved after step 1.
  constexpr size_t Steps = 4;
  double Largest = 0;
  if (Parameter >= Noise.Gaps.Parameters.size())
    return Largest;
  const std::vector<GradientGap> &Gaps = Noise.Gaps.Parameters[Parameter].Gaps;
  for (size_t I = 0; I < std::min(Steps, Gaps.size()); ++I)
    Largest = std::fmax(Largest, Gaps[I].Error);
  return Largest;
}

bool Report::isNoise(size_t Parameter) const {
  return noiseOf(Parameter) > 0.1;
}

bool Report::isFragile(size_t Parameter) const {
  return noiseOf(Parameter) > std::max(1e-4, 100 * UsualNoise);
}

std::pair<std::string, std::string> Report::advice() const {
  const TypeReport *Best = nullptr;
  // bf16 needs no loss scale, so fp16 must be clearly faster.
  const auto Merit = [&](const TypeReport &Each) {
    return std::pair(!Each.Real.Setup.is_emulated,
                     speedOf(Each) * (Each.Type == "bf16" ? 1.1 : 1));
  };
  for (const TypeReport &Each : Types)
    if (Each.verdict() == Verdict::Safe &&
        (!Best || Merit(Each) > Merit(*Best)))
      Best = &Each;
  if (!Best)
    return {"fp32",
            "Stay in fp32 for now: no 16-bit type was shown to be safe."};

  std::string Warnings;
  for (const TypeReport &Each : Types)
    if (Each.verdict() == Verdict::Unsafe)
      Warnings += Each.Type + " is unsafe. ";
  const double Speed = speedOf(*Best), Memory = memoryOf(*Best);
  const double Jitter = std::max(speedOf(Noise), 1 / speedOf(Noise));
  const bool IsEmulated = Best->Real.Setup.is_emulated;
  const std::string Gain = text(
      "runs at ", ratio(Speed), " fp32's speed, in ", ratio(Memory),
      " its memory.", IsEmulated ? " This processor only emulates it." : "");
  if (std::isnan(Speed))
    return {IsEmulated ? "fp32" : Best->Type,
            text(Warnings, Best->Type,
                 " is safe. There were too few steps to time it.")};
  if (Jitter > 1.15 && std::max(Speed, 1 / Speed) < Jitter * Jitter)
    return {IsEmulated ? "fp32" : Best->Type,
            text(Warnings, Best->Type, " is safe, and ", Gain,
                 " But two fp32 runs differ by ", ratio(Jitter),
                 ", so which is faster is not known.")};
  if (Speed > 1.05 || (Speed > 0.95 && Memory < 0.9))
    return {Best->Type, text(Warnings, "Use MEZZO_PRECISION=", Best->Type,
                             ": it is safe, and ", Gain)};
  return {"fp32", text(Warnings, "Use MEZZO_PRECISION=fp32 here: ", Best->Type,
                       " is safe, but ", Gain)};
}

std::vector<std::vector<std::string>> summaryOf(const Report &Audit) {
  std::vector<std::vector<std::string>> Rows{
      {"run", "verdict", "step", "speed", "memory", "skipped", "loss gap",
       Audit.Infers ? "result error" : "gradient error"}};
  const auto Add = [&](const std::string &Name, const std::string &Judged,
                       const Trial &Tried) {
    Rows.push_back({Name, Judged, duration(Tried.secondsPerStep()),
                    ratio(Audit.speedOf(Tried)), mebibytes(Tried.peakBytes()),
                    text(Tried.Real.skippedSteps().size()),
                    percent(Tried.Gaps.largestLossGap()),
                    percent(Tried.Gaps.earlyError())});
  };
  Add("fp32", "", Audit.Reference);
  Add("fp32 again", "noise", Audit.Noise);
  for (const TypeReport &Each : Audit.Types)
    Add(Each.Type + (Each.Real.Setup.is_emulated ? ", emulated" : ""),
        nameOf(Each.verdict()), Each);
  return Rows;
}

} // namespace mezzo::audit
