#include "Findings.h"

#include "Text.h"

#include <cmath>
#include <set>

namespace mezzo::audit {
namespace {

constexpr double NotableError = 0.05;
constexpr size_t FewestAppliedSteps = 2;
constexpr size_t MostOfAKind = 3;

using record::Values;

class Examiner {
public:
  Examiner(const TypeReport &OfType, const Report &InAudit)
      : Tested(OfType), Audit(InAudit), IsHalf(OfType.Type == "fp16") {}

  std::vector<Finding> examine() {
    findOverflow();
    findFailure();
    findNonFiniteLoss();
    findSkips();
    if (Audit.Infers)
      findWrongResults();
    else if (findComparisonSound())
      rankParameters();
    findAmplifiedRounding();
    findUnderflow();
    findWrongGradients();
    findLossGap();
    findWorseEnd();
    findRoundedWholeNumbers();
    listDecisions();
    std::stable_sort(
        Found.begin(), Found.end(),
        [](const Finding &A, const Finding &B) { return A.Effect > B.Effect; });
    return Found;
  }

private:
  void add(Verdict Effect, const char *Kind, const Op *Place, std::string Text,
           std::string Cure = "") {
    const auto IsAlike = [&](const Finding &Each) {
      return Each.Kind == Kind && Each.Effect == Effect;
    };
    Finding New{Effect,
                Kind,
                Place ? Place->region() : "",
                Place ? Place->name() : "",
                std::move(Text),
                std::move(Cure)};
    const auto IsSame = [&](const Finding &Each) {
      return IsAlike(Each) && Place && Each.Region == New.Region &&
             Each.OpName == New.OpName;
    };
    const size_t Alike = std::count_if(Found.begin(), Found.end(), IsAlike);
    if (Alike < MostOfAKind && std::none_of(Found.begin(), Found.end(), IsSame))
      Found.push_back(std::move(New));
  }

  bool hasFault() const {
    return std::any_of(Found.begin(), Found.end(), [](const Finding &Each) {
      return Each.Effect == Verdict::Unsafe;
    });
  }

  /// Returns the op at which the input of \p Each was last rounded to 16 bits.
  /// An fp32 island has to start there to help.
  const Op &originOf(const Op &Each, int Origin = record::kNoSite) const {
    if (Origin == record::kNoSite)
      Origin = Each.Forward.origin;
    return Tested.Ops.at(Origin == record::kNoSite ? &Each - Tested.Ops.data()
                                                   : Origin);
  }

  static std::string islandCure(const Op &Origin, const Op &Last) {
    return text("Wrap ", Origin.name(),
                // The cast at a region's end is not in the user's source.
                &Origin == &Last || Last.Site.op == "to"
                    ? ""
                    : " through " + Last.name(),
                " in mezzo::fp32([&] { return ...; })");
  }

  void findOverflow() {
    const std::vector<record::Overflow> &All = Tested.Traced.Overflows;
    const auto First = std::find_if(All.begin(), All.end(),
                                    [](auto &Each) { return !Each.backward; });
    if (First == All.end())
      return;
    const Op &Where = Tested.Ops.at(First->site);
    const Op &Origin = originOf(Where, First->origin);
    add(Verdict::Unsafe, "overflow", &Origin,
        text(Where.name(), " made the first value that is not finite, in step ",
             First->step + 1, ".",
             First->largest > 0
                 ? " In fp32 its values reach " + figure(First->largest) + "."
                 : ""),
        islandCure(Origin, Where) +
            (IsHalf ? ", with what follows until values are below 65504 again. "
                      "Or set MEZZO_PRECISION=bf16."
                    : "."));
  }

  /// Returns the op of the last overflow, if that was in a gradient. Lowering
  /// the loss scale has cured the earlier ones.
  const Op *lastGradientOverflow() const {
    const std::vector<record::Overflow> &All = Tested.Traced.Overflows;
    return All.empty() || !All.back().backward
               ? nullptr
               : &Tested.Ops.at(All.back().site);
  }

  void findFailure() {
    const Run &Real = Tested.Real;
    if (Tested.Long && Tested.Long->Ending == Run::End::Failed &&
        !Audit.Reference.Long->broke())
      add(Verdict::Unsafe, "failure", nullptr,
          "The program " + Tested.Long->describeEnd());
    const bool IsShort = Real.Steps.size() < Audit.Reference.Real.Steps.size();
    if (!Real.broke() && !IsShort) {
      if (Tested.Traced.broke())
        add(Verdict::Unclear, "untraced", nullptr,
            "Not every op was examined, since the traced run " +
                Tested.Traced.describeEnd());
      return;
    }
    if (const Op *Where = lastGradientOverflow(); Where && !hasFault() &&
                                                  !Real.Steps.empty() &&
                                                  Real.Steps.back().skipped)
      add(Verdict::Unsafe, "overflow", &originOf(*Where),
          text("The gradient that flows into ", originOf(*Where).name(),
               " is the first that is not finite, at any loss scale."),
          text("Scale the loss or the inputs down, or set "
               "MEZZO_PRECISION=bf16. Or: ",
               islandCure(originOf(*Where), *Where), "."));
    add(Real.Ending == Run::End::Failed ? Verdict::Unsafe : Verdict::Unclear,
        "failure", nullptr, "The program " + Real.describeEnd());
  }

  // The trace cannot see all causes, such as another rank's or a fusion's.
  void findNonFiniteLoss() {
    const std::vector<record::Step> &Steps = Tested.Real.Steps;
    for (size_t I = 0; I < Steps.size() && !hasFault(); ++I)
      if (!Steps[I].losses.empty() && !std::isfinite(lossOf(Steps[I])))
        add(Verdict::Unsafe, "loss", nullptr,
            text("The loss of step ", I + 1,
                 " is not finite, unlike in fp32."));
  }

  bool keepsSkipping() const {
    std::set<int> HaveUpdated;
    size_t Later = 0, Skipped = 0;
    for (const record::Step &Step : Tested.Real.Steps) {
      if (HaveUpdated.count(Step.optimizer) > 0) {
        ++Later;
        Skipped += Step.skipped;
      }
      if (!Step.skipped)
        HaveUpdated.insert(Step.optimizer);
    }
    return Skipped > std::max<size_t>(4, Later / 5);
  }

  void findSkips() {
    const size_t Skipped = Tested.Real.skippedSteps().size();
    if (Skipped == 0 || hasFault())
      return;
    const Op *Where = lastGradientOverflow();
    const std::string Text = text(
        Skipped, " of ", counted(Tested.Real.Steps.size(), "step"),
        " overflowed, and changed nothing",
        Where ? "; the last began in the gradient of " + Where->name() : "",
        ".");
    if (IsHalf && keepsSkipping())
      add(Verdict::Unclear, "skips", Where,
          Text + " That went on after the first updates.",
          "See with more --steps whether the loss scale settles, or set "
          "MEZZO_PRECISION=bf16.");
    else if (IsHalf)
      add(Verdict::Safe, "skips", Where, Text);
    else if (Skipped > Audit.Reference.Real.skippedSteps().size())
      add(Verdict::Unsafe, "skips", Where ? &originOf(*Where) : nullptr, Text,
          Where ? islandCure(originOf(*Where), *Where) + "." : "");
  }

  bool isRepeatable() const {
    const Comparison &Again = Audit.Noise.Gaps;
    constexpr double MostError = 0.01;
    return Again.Steps > 0 && !(Again.Errors.front() > MostError);
  }

  bool findComparisonSound() {
    const auto Doubt = [&](const char *Kind, std::string Text,
                           std::string Cure) {
      if (!hasFault())
        add(Verdict::Unclear, Kind, nullptr, std::move(Text), std::move(Cure));
      return false;
    };
    const Comparison &Gaps = Tested.Gaps;
    if (Tested.Real.Steps.empty())
      return false;
    if (!isRepeatable())
      return Doubt("unrepeatable",
                   "Two fp32 runs differ from the first step on, so losses and "
                   "gradients cannot be compared.",
                   "Give every random number generator a fixed seed, and "
                   "load the batches in a fixed order.");
    if (Audit.UsualNoise > 0.1)
      return Doubt("unrepeatable",
                   "Two fp32 runs drift apart within a few steps, so gradients "
                   "cannot be compared.",
                   "Load the batches in a fixed order, or lower the learning "
                   "rate for the audit.");
    if (Tested.Matched && Tested.Matched->broke())
      return Doubt("diverged",
                   "In fp32, with the same steps skipped, the program " +
                       Tested.Matched->describeEnd(),
                   "");
    const size_t Shared =
        std::min(Tested.Real.Steps.size(), Audit.Reference.Real.Steps.size());
    if (Gaps.Steps < Shared &&
        (Gaps.AppliedSteps < FewestAppliedSteps || Gaps.Steps < Shared / 2))
      return Doubt("diverged",
                   text("From step ", Gaps.Steps + 1,
                        " on, the program made other calls than in fp32, so "
                        "the runs cannot be compared."),
                   "If it tests its gradients itself, leave the skipping to "
                   "mezzo::step.");
    if (Gaps.AppliedSteps < FewestAppliedSteps)
      return Doubt("too-short",
                   text("Too few steps changed the weights to compare them: ",
                        Gaps.AppliedSteps, "."),
                   Tested.Real.Ending == Run::End::ByItself
                       ? "Let the program train for longer."
                       : "Raise --steps.");
    IsComparable = true;
    return true;
  }

  void rankParameters() {
    const std::vector<ParameterComparison> &All = Tested.Gaps.Parameters;
    for (size_t I = 0; I < All.size(); ++I) {
      const GradientGap Early = All[I].early();
      if (Audit.isNoise(I) || std::isnan(Early.Error))
        continue;
      HasShrunkGradient = HasShrunkGradient || Early.NormRatio < 0.8 ||
                          All[I].late().NormRatio < 0.1;
      if (Early.Error <= SuspectGradientError)
        continue;
      // Rounding adds noise to a fragile gradient. If its norm has collapsed,
      // the cause is something else.
      if (Audit.isFragile(I) && Early.NormRatio > 0.1)
        add(Verdict::Safe, "gradient", nullptr,
            text("The gradient of '", All[I].Name, "' is ",
                 percent(Early.Error),
                 " off. It is what is left when large terms cancel, and "
                 "unusually noisy in fp32 too."));
      else
        Suspects.emplace_back(Early, &All[I]);
    }
    std::stable_sort(Suspects.begin(), Suspects.end(), [](auto &A, auto &B) {
      return A.first.Error > B.first.Error;
    });
  }

  std::vector<const Op *> opsThatAddMuch(Values Op::*Direction) const {
    std::vector<const Op *> Many;
    for (const Op *Each : opsThatLoseMost(Tested.Ops, Tested.Ops.size()))
      if (shareOf(Each->*Direction, &Values::added_error) > LargeAddedError)
        Many.push_back(Each);
    return Many;
  }

  void addRounding(Verdict Effect, const Op &Each, const char *Remark) {
    const Op &Origin = originOf(Each);
    std::string Text =
        text("The result of ", Each.name(), " is ",
             percent(shareOf(Each.Forward, &Values::error)), " off.");
    if (&Origin != &Each)
      Text += text(" It magnifies the rounding of values that have been ",
                   Tested.Type, " since ", Origin.name(), ".");
    if (Origin.Forward.whole_numbers_changed > 0)
      Text +=
          text(" That changes ", percent(Origin.Forward.whole_numbers_changed),
               " of some whole numbers, such as positions.");
    add(Effect, "rounding", &Origin, Text + Remark,
        islandCure(Origin, Each) + ".");
  }

  void findAmplifiedRounding() {
    for (const Op *Each : opsThatAddMuch(&Op::Forward))
      if (Each->Forward.reach > LargeReach)
        addRounding(Verdict::Unsafe, *Each, "");
    // After a fault, other ops may only be passing its error on.
    if (hasFault())
      return;
    for (const Op *Each : opsThatLoseMost(Tested.Ops, Tested.Ops.size())) {
      const double Added = shareOf(Each->Forward, &Values::added_error);
      if (Added > LargeAddedError && hasWrongGradient())
        addRounding(Verdict::Unclear, *Each,
                    " That may be why gradients differ.");
      else if (Added > NotableError && Each->Forward.reach > NotableError)
        addRounding(Verdict::Safe, *Each, "");
    }
  }

  void findUnderflow() {
    constexpr double SmallestNormal = 0x1p-14;
    for (const Op *Each : opsThatAddMuch(&Op::Backward)) {
      const Op &Origin = originOf(*Each);
      const Values &Gradient = Each->Backward;
      const double Flushed = shareOf(Gradient, &Values::flushed);
      if (IsHalf && (Flushed > 0.1 || Gradient.largest < SmallestNormal)) {
        add(HasShrunkGradient ? Verdict::Unsafe : Verdict::Safe, "underflow",
            &Origin,
            text("The gradient that flows into ", Origin.name(),
                 " is too small for fp16, even with the loss scale: ",
                 percent(Flushed), " of it becomes zero.",
                 HasShrunkGradient
                     ? ""
                     : " No parameter's gradient has shrunk from it."),
            islandCure(Origin, Origin) +
                ", with the layers that only it depends on. Or set "
                "MEZZO_PRECISION=bf16.");
      } else if (hasWrongGradient() && !hasFault()) {
        add(Verdict::Unclear, "rounding", &Origin,
            text("Terms cancel in the gradient of ", Each->name(),
                 ", which leaves it ",
                 percent(shareOf(Gradient, &Values::error)), " off."),
            islandCure(Origin, *Each) + ".");
      }
    }
  }

  bool hasWrongGradient() const {
    return !Suspects.empty() && Suspects[0].first.Error > WrongGradientError;
  }

  void findWrongGradients() {
    if (Suspects.empty())
      return;
    const auto &[Gap, Parameter] = Suspects[0];
    std::string Text = text("The gradient of '", Parameter->Name, "' is ");
    Text += Gap.NormRatio == 0
                ? "zero, unlike in fp32"
                : text(percent(Gap.Error), " off (norm ", ratio(Gap.NormRatio),
                       ", cosine ", figure(Gap.Cosine, 2), ")");
    if (Suspects.size() > 1)
      Text += text(", and ", Suspects.size() - 1,
                   Suspects.size() == 2 ? " other is" : " others are", " over ",
                   percent(SuspectGradientError), " off");
    if (hasFault())
      add(Verdict::Unsafe, "gradient", nullptr, Text + ".");
    else if (!hasWrongGradient())
      add(Verdict::Safe, "gradient", nullptr, Text + ".");
    else
      add(Verdict::Unclear, "gradient", nullptr,
          Text +
              ", but no op is sure to be the cause. The runs may have sampled "
              "or chosen differently, or small errors may add up.",
          "Compare the loss curves over more --steps.");
  }

  void findLossGap() {
    const std::vector<LossComparison> &Losses = Tested.Gaps.Losses;
    const std::vector<LossComparison> &Noise = Audit.Noise.Gaps.Losses;
    for (size_t I = 0; IsComparable && I < Losses.size(); ++I) {
      const double NoiseGap = I < Noise.size() ? std::fmax(Noise[I].Gap, 0) : 0;
      if (Losses[I].Gap >
          LargeLossGap + 3 * (NoiseGap + Losses[I].StandardError))
        add(Verdict::Unsafe, "loss", nullptr,
            text("The loss",
                 Losses.size() > 1 ? text(" of optimizer ", I + 1) : "",
                 " ends ", percent(Losses[I].Gap),
                 " away from fp32's, where two fp32 runs end ",
                 percent(NoiseGap), " apart."));
    }
  }

  // Compares the final loss with the plain fp32 run, which skips no steps to
  // match this one.
  void findWorseEnd() {
    const Run &Fp32 = Audit.Reference.longest();
    for (size_t I = 0;
         IsComparable && !hasFault() && I < Tested.Gaps.Losses.size(); ++I) {
      const auto Optimizer = static_cast<int>(I);
      const LossAtEnd End = compareEnds(Tested.longest(), Fp32, Optimizer);
      const LossAtEnd Noise =
          compareEnds(Audit.Noise.longest(), Fp32, Optimizer);
      // Two losses near zero can differ by any factor, so ignore tiny gaps.
      const double Negligible = 1e-9 * std::abs(lossOf(Fp32.Steps.front()));
      const double Excess = End.Tested - End.Reference - Negligible -
                            LargeLossGap * std::abs(End.Reference) -
                            3 * std::abs(Noise.Tested - Noise.Reference);
      // A gap within three standard errors may come from unlucky batches, so it
      // is unclear rather than unsafe.
      if (Excess > 0)
        add(Excess > 3 * End.StandardError ? Verdict::Unsafe : Verdict::Unclear,
            "loss", nullptr,
            text("After ", counted(End.Steps, "step"), " the loss is ",
                 figure(End.Tested), ", where two fp32 runs have ",
                 figure(End.Reference), " and ", figure(Noise.Tested), "."),
            Tested.Real.Setup.lowers_all ? "Unset MEZZO_LOWER." : "");
    }
  }

  void findWrongResults() {
    if (Tested.Real.Steps.empty() || hasFault())
      return;
    if (!isRepeatable())
      return add(Verdict::Unclear, "unrepeatable", nullptr,
                 "Two fp32 runs differ from the first region on, so results "
                 "cannot be compared.",
                 "Give every random number generator a fixed seed.");
    for (const ParameterComparison &Result : Tested.Gaps.Parameters) {
      const auto IsWrong = [](const GradientGap &Gap) {
        return !(Gap.Error <= WrongResultError);
      };
      const auto First =
          std::find_if(Result.Gaps.begin(), Result.Gaps.end(), IsWrong);
      if (First == Result.Gaps.end())
        continue;
      const std::string Text = text(
          "In step ", First - Result.Gaps.begin() + 1, ", ", Result.Name,
          std::isfinite(First->Error) ? " is " + percent(First->Error) + " off."
                                      : " is not finite, unlike in fp32.");
      if (First == Result.Gaps.begin() || !std::isfinite(First->Error))
        add(Verdict::Unsafe, "result", nullptr, Text);
      else
        add(Verdict::Unclear, "result", nullptr,
            Text +
                " That is a fault, unless earlier results steer the program.");
    }
  }

  void listDecisions() {
    for (const record::Decision &Each : Tested.longest().Decisions)
      Found.push_back({Verdict::Safe, "decision", "", Each.name,
                       text("From step ", Each.step + 1, " on, ", Each.name,
                            " runs in fp32: ", Each.reason, "."),
                       ""});
    if (Tested.Real.Decisions.empty() && !Tested.Traced.broke() &&
        std::none_of(Tested.Ops.begin(), Tested.Ops.end(),
                     [](const Op &Each) { return Each.isLow(); }))
      add(Verdict::Safe, "not-lowered", nullptr,
          "No product is large enough to gain from 16 bits here, so all run in "
          "fp32.");
  }

  void findRoundedWholeNumbers() {
    for (const Op &Each : Tested.Ops) {
      const auto IsAboutIt = [&](const Finding &Earlier) {
        return Earlier.Region == Each.region() && Earlier.OpName == Each.name();
      };
      if (Each.Forward.whole_numbers_changed > 0 &&
          std::none_of(Found.begin(), Found.end(), IsAboutIt))
        add(Verdict::Safe, "whole-numbers", &Each,
            text(Each.name(), " takes whole numbers, and ", Tested.Type,
                 " changes up to ", percent(Each.Forward.whole_numbers_changed),
                 " of them. Neighbours above ", IsHalf ? 2048 : 256,
                 " become equal."),
            "If they are positions or counts that must differ: " +
                islandCure(Each, Each) + ".");
    }
  }

  const TypeReport &Tested;
  const Report &Audit;
  bool IsHalf;
  bool IsComparable = false;
  /// Parameters with a large error, worst first.
  std::vector<std::pair<GradientGap, const ParameterComparison *>> Suspects;
  bool HasShrunkGradient = false;
  std::vector<Finding> Found;
};

} // namespace

std::vector<Finding> findingsFor(const TypeReport &Tested,
                                 const Report &Audit) {
  return Examiner(Tested, Audit).examine();
}

} // namespace mezzo::audit
