#include "Comparison.h"

#include "Text.h"

#include <cmath>
#include <numeric>

namespace mezzo::audit {

constexpr size_t JudgedSteps = 3;

static std::vector<double> knownAmong(std::vector<double> Values) {
  Values.erase(std::remove_if(Values.begin(), Values.end(),
                              [](double Each) { return std::isnan(Each); }),
               Values.end());
  return Values;
}

double median(std::vector<double> Values) {
  Values = knownAmong(std::move(Values));
  if (Values.empty())
    return Unknown;
  std::sort(Values.begin(), Values.end());
  return (Values[(Values.size() - 1) / 2] + Values[Values.size() / 2]) / 2;
}

double lossOf(const record::Step &Step) {
  if (Step.losses.empty())
    return Unknown;
  return std::accumulate(Step.losses.begin(), Step.losses.end(), 0.0);
}

template <class Iterator>
static GradientGap medianOfFirst(Iterator First, Iterator End) {
  const auto Of = [&](double GradientGap::*Field) {
    std::vector<double> Values;
    for (auto Gap = First; Gap != End && Values.size() < JudgedSteps; ++Gap)
      Values.push_back((*Gap).*Field);
    return median(Values);
  };
  return {Of(&GradientGap::Error), Of(&GradientGap::Norm),
          Of(&GradientGap::NormRatio), Of(&GradientGap::Cosine)};
}

GradientGap ParameterComparison::early() const {
  return medianOfFirst(Gaps.begin(), Gaps.end());
}

GradientGap ParameterComparison::late() const {
  return medianOfFirst(Gaps.rbegin(), Gaps.rend());
}

double Comparison::earlyError() const {
  std::vector<double> First = knownAmong(Errors);
  First.resize(std::min(First.size(), JudgedSteps * Losses.size()));
  return median(First);
}

double Comparison::largestLossGap() const {
  double Largest = Unknown;
  for (const LossComparison &Loss : Losses)
    Largest = std::fmax(Largest, Loss.Gap);
  return Largest;
}

/// \p Tested is null if that run had no gradient, which counts as zero.
static GradientGap gapBetween(const record::Gradient *Tested,
                              const record::Gradient &Reference) {
  double Distance = 0, Product = 0, TestedSize = 0, ReferenceSize = 0;
  for (size_t I = 0; I < Reference.sketch.size(); ++I) {
    const double Got =
        Tested && I < Tested->sketch.size() ? Tested->sketch[I] : 0;
    const double Wanted = Reference.sketch[I];
    Distance += (Got - Wanted) * (Got - Wanted);
    Product += Got * Wanted;
    TestedSize += Got * Got;
    ReferenceSize += Wanted * Wanted;
  }
  const double Norm = Tested ? Tested->norm : 0;
  return {std::sqrt(Distance / ReferenceSize), Norm, Norm / Reference.norm,
          Product / std::sqrt(TestedSize * ReferenceSize)};
}

static bool didTheSame(const Run &Tested, const Run &Reference, size_t Index) {
  const record::Step &Step = Tested.Steps[Index];
  const record::Step &Other = Reference.Steps[Index];
  const auto IsShared = [&](const record::Gradient &Gradient) {
    const size_t Number = Gradient.parameter;
    return Number < std::min(Tested.Parameters.size(),
                             Reference.Parameters.size()) &&
           Tested.Parameters[Number].shape ==
               Reference.Parameters[Number].shape;
  };
  return Step.optimizer == Other.optimizer &&
         Step.losses.size() == Other.losses.size() &&
         std::all_of(Step.gradients.begin(), Step.gradients.end(), IsShared);
}

/// Returns the error of the whole gradient.
static double compareStep(const record::Step &Tested,
                          const record::Step &Reference,
                          std::vector<ParameterComparison> &Parameters) {
  std::map<int, const record::Gradient *> Gradients;
  for (const record::Gradient &Gradient : Tested.gradients)
    Gradients[Gradient.parameter] = &Gradient;
  double Wrong = 0, Whole = 0;
  for (const record::Gradient &Wanted : Reference.gradients) {
    if (Wanted.norm == 0 || !std::isfinite(Wanted.norm))
      continue;
    const GradientGap Gap = gapBetween(Gradients[Wanted.parameter], Wanted);
    Parameters[Wanted.parameter].Gaps.push_back(Gap);
    Wrong += std::pow(Gap.Error * Wanted.norm, 2);
    Whole += Wanted.norm * Wanted.norm;
  }
  return std::sqrt(Wrong / Whole);
}

// Compares mean losses, which agree even if the runs draw different batches.
static LossComparison compareLosses(const Run &Tested, const Run &Reference,
                                    size_t Steps, int Optimizer) {
  std::vector<double> Differences;
  double Size = 0;
  for (size_t I = 0; I < Steps; ++I) {
    const double Wanted = lossOf(Reference.Steps[I]);
    const double Difference = lossOf(Tested.Steps[I]) - Wanted;
    if (Tested.Steps[I].optimizer != Optimizer || !std::isfinite(Difference))
      continue;
    Differences.push_back(Difference);
    Size += std::abs(Wanted);
  }
  if (Size == 0)
    return {};
  Size /= static_cast<double>(Differences.size());
  Differences.erase(Differences.begin(),
                    Differences.begin() +
                        static_cast<ptrdiff_t>(Differences.size() / 2));
  const auto Count = static_cast<double>(Differences.size());
  const double Mean =
      std::accumulate(Differences.begin(), Differences.end(), 0.0) / Count;
  double Squares = 0;
  for (const double Difference : Differences)
    Squares += (Difference - Mean) * (Difference - Mean);
  return {std::abs(Mean) / Size, std::sqrt(Squares) / Count / Size};
}

LossAtEnd compareEnds(const Run &Tested, const Run &Reference, int Optimizer) {
  const size_t Shared = std::min(Tested.Steps.size(), Reference.Steps.size());
  double Count = 0, Got = 0, Wanted = 0, Squares = 0;
  for (size_t I = Shared - (Shared + 3) / 4; I < Shared; ++I) {
    const double Own = lossOf(Tested.Steps[I]),
                 Other = lossOf(Reference.Steps[I]);
    if (Tested.Steps[I].optimizer != Optimizer ||
        Reference.Steps[I].optimizer != Optimizer ||
        !std::isfinite(Own - Other))
      continue;
    ++Count;
    Got += Own;
    Wanted += Other;
    Squares += (Own - Other) * (Own - Other);
  }
  const double Variance =
      std::fmax(Squares / Count - std::pow((Got - Wanted) / Count, 2), 0);
  return {Shared, Got / Count, Wanted / Count, std::sqrt(Variance / Count)};
}

static int optimizersOf(const Run &Recorded) {
  int Count = 1;
  for (const record::Step &Step : Recorded.Steps)
    Count = std::max(Count, Step.optimizer + 1);
  return Count;
}

Comparison compare(const Run &Tested, const Run &Reference) {
  Comparison Result;
  const int Optimizers = optimizersOf(Reference);
  for (const record::Parameter &Each : Reference.Parameters) {
    std::string Name = Each.name.empty()
                           ? text("parameter ", Result.Parameters.size())
                           : Each.name;
    if (Optimizers > 1)
      Name += text(" of optimizer ", Each.optimizer + 1);
    Result.Parameters.push_back({Name, Each.shape, {}});
  }
  const size_t Shared = std::min(Tested.Steps.size(), Reference.Steps.size());
  for (size_t I = 0; I < Shared && didTheSame(Tested, Reference, I); ++I) {
    const record::Step &Step = Tested.Steps[I];
    ++Result.Steps;
    Result.AppliedSteps += !Step.skipped;
    Result.Errors.push_back(Step.skipped ? Unknown
                                         : compareStep(Step, Reference.Steps[I],
                                                       Result.Parameters));
  }
  for (int Optimizer = 0; Optimizer < Optimizers; ++Optimizer)
    Result.Losses.push_back(
        compareLosses(Tested, Reference, Result.Steps, Optimizer));
  return Result;
}

} // namespace mezzo::audit
