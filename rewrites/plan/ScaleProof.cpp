#include "rewrites/plan/ScaleProof.h"

#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {
namespace {

constexpr auto IsWeightSource =
    IsSite<site::Parameters, site::Weights, site::Trainable>;

class ScaleProof {
public:
  ScaleProof(const ModelAnalysis &Models, ArrayRef<const Site *> Scalings,
             ArrayRef<const Site *> Unscalings)
      : Models(Models), Calls(Models.Calls), Flows(Models.Flows),
        Unscalings(Unscalings),
        ScaledLoss(Flows.downstreamOf(
            [&](const Site &Found) { return is_contained(Scalings, &Found); },
            FlowKind::Reshaped)),
        Tested(Flows.downstreamOf(
            [](const Site &Found) {
              return Found.has(&site::Operand::IsTested);
            },
            FlowKind::Widened, isLayerOrProduct)),
        Optimized(
            Flows.upstreamOf(IsSite<site::Optimizer>, FlowKind::Reshaped)) {}

  std::optional<Note> run() {
    findOtherReaders();
    findMissedParameters();
    // The second walk stands for the next turn of a loop.
    for (const Function *Root : Calls.roots())
      walk(*Root, walk(*Root, {}));
    return Doubt;
  }

private:
  /// Which backward calls have added to the gradients.
  struct Held {
    bool Scaled = false, Plain = false;
  };

  void doubt(const Site &Cause, const char *Reason) {
    if (!Doubt)
      Doubt = Note{Cause.Where, Reason};
  }

  void findOtherReaders() {
    const ValueSet Differentiated =
        Flows.upstreamOf(IsSite<site::Backward>, FlowKind::Reshaped);
    const ValueSet Parameters = Flows.downstreamOf(
        [&](const Site &Found) {
          return Found.is<site::Parameters, site::Weights>() ||
                 (Found.is<site::Trainable>() && Optimized.contains(Found));
        },
        FlowKind::Reshaped, isLayerOrProduct);
    for (const Site *Found : Calls.sites())
      if (Found->is<site::Operand>() && ScaledLoss.contains(*Found) &&
          (!Differentiated.contains(*Found) ||
           Found->has(&site::Operand::IgnoresScale)))
        doubt(*Found, "this reads the scaled loss");
      else if (Found->is<site::GradientRequest>() ||
               (Found->is<site::GradientUse>() && !Parameters.contains(*Found)))
        doubt(*Found, "this may read a gradient that is never unscaled");
  }

  void findMissedParameters() {
    const ValueSet Divided = Flows.upstreamOf(
        [&](const Site &Found) { return is_contained(Unscalings, &Found); },
        FlowKind::Widened, IsSite<site::GradientUse>);
    const ValueSet Covered = Flows.upstreamOf(
        [&](const Site &Found) {
          return Found.is<site::GradientUse>() && Divided.contains(Found);
        },
        FlowKind::Reshaped, isLayerOrProduct);
    StringSet<> CoveredModels;
    for (const Site *Found : Calls.sites()) {
      if (Found->has(&site::Weights::IsOfOptimizer) && Covered.contains(*Found))
        return;
      if (const auto *All = Found->getIf<site::Parameters>();
          All && !All->Model.empty() && Covered.contains(*Found))
        CoveredModels.insert(All->Model);
    }
    for (const Site *Found : Calls.sites())
      if (const auto *All = Found->getIf<site::Parameters>();
          IsWeightSource(*Found) && Optimized.contains(*Found) &&
          !Covered.contains(*Found) &&
          (!All || !CoveredModels.contains(All->Model)))
        doubt(*Found,
              "the gradients of these parameters may never be unscaled");
  }

  Held pass(const Site &Found, Held Now) {
    if (Found.is<site::Backward>()) {
      (ScaledLoss.contains(Found) ? Now.Scaled : Now.Plain) = true;
    } else if (Found.is<site::Step>()) {
      Now.Plain = false;
    } else if (is_contained(Unscalings, &Found)) {
      if (Now.Plain)
        doubt(Found, "this may divide gradients that were not scaled");
      Now = {};
    } else if (Now.Scaled &&
               (Found.is<site::Clip, site::ValueClip>() ||
                (Found.is<site::Operand>() && Models.readsGradient(Found) &&
                 !Tested.contains(Found) &&
                 !Found.has(&site::Operand::IgnoresScale)))) {
      doubt(Found, "this may use gradients before they are unscaled");
    }
    for (const Function *Target : Calls.targetsOf(Found))
      Now = walk(*Target, Now);
    return Now;
  }

  /// Takes every branch, in the order of the text.
  Held walk(const Function &Defined, Held Now) {
    const std::tuple Key(&Defined, Now.Scaled, Now.Plain);
    if (const auto [Known, IsNew] = Walked.try_emplace(Key, Now); !IsNew)
      return Known->second;
    auto InOrder = to_vector(make_pointer_range(Defined.Sites));
    stable_sort(InOrder, [](const Site *One, const Site *Other) {
      return One->Where.End < Other->Where.End;
    });
    for (const Site *Found : InOrder)
      Now = pass(*Found, Now);
    return Walked[Key] = Now;
  }

  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const FlowGraph &Flows;
  const ArrayRef<const Site *> Unscalings;
  const ValueSet ScaledLoss, Tested, Optimized;
  std::map<std::tuple<const Function *, bool, bool>, Held> Walked;
  std::optional<Note> Doubt;
};

} // namespace

std::optional<Note> findDependenceOnScale(const ModelAnalysis &Models,
                                          ArrayRef<const Site *> Scalings,
                                          ArrayRef<const Site *> Unscalings) {
  return ScaleProof(Models, Scalings, Unscalings).run();
}

} // namespace mezzo
