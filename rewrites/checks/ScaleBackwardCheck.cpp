// mezzo-scale-backward redirects every backward call, clip and optimizer step
// to mezzo, whose loss scale replaces the program's own. It also attaches the
// model, and marks the code that reads a 16-bit parameter directly.
//
// Finds:   matchers/sites/LibraryCalls.cpp: recordTraining
//          matchers/sites/FollowingStep.cpp: describeFollowingStep
//          matchers/sites/WeightUses.cpp: recordWeightUses
// Decides: rewrites/plan/ScalingPlanner.cpp: planSite, requirePairs
//          rewrites/plan/WeightPlanner.cpp: markWeights, replaceOwnCasts
//          rewrites/plan/OwnScalePlanner.cpp: scalesLoss, unscales
//          rewrites/plan/ScaleProof.cpp: findDependenceOnScale
//          rewrites/plan/CapturePlanner.cpp: planCapture
#include "rewrites/checks/Describe.h"

namespace mezzo {

static Finding describeRedirection(const Decision &Made, const std::string &Why,
                                   const std::string &Function) {
  return {&Made, Why + "; call 'mezzo::" + Function + "'",
          redirectCall(*Made.Subject, "mezzo::" + Function)};
}

static Finding describeStep(const Decision &Made) {
  const Site &Step = *Made.Subject;
  const CallSyntax &Syntax = Step.get<site::Step>().Syntax;
  Edits Fix = redirectCall(Step, "mezzo::step",
                           /*KeepArguments=*/Syntax.HasArguments);
  // Only the form with a closure returns what LibTorch's step does.
  if (Syntax.ResultIsUsed && !Syntax.HasArguments)
    Fix.back().Text += ", nullptr";
  return {&Made, "a step must be skipped after an overflow; call 'mezzo::step'",
          std::move(Fix)};
}

static Finding describeClip(const Decision &Made) {
  const auto &Call = Made.Subject->get<site::Clip>();
  const bool Steps = Made.What == Action::StepInClip;
  Finding Clip =
      Steps ? describeRedirection(
                  Made, "this clip can run in the kernel of the next step",
                  "clip_and_step")
            : describeRedirection(Made, "clipping can run on fused kernels",
                                  "clip_grad_norm_");
  if (Steps)
    Clip.Fix.back().Text += Call.Optimizer + ", ";
  // The result must stay a double: it may go to `auto`, std::max or printf.
  if (Call.Syntax.ResultIsUsed)
    Clip.Fix.push_back(appendTo(*Made.Subject, ".value()"));
  return Clip;
}

static Finding describeWeights(const Decision &Made, llvm::StringRef Source) {
  const Site &Subject = *Made.Subject;
  const auto InsertCall = [&](const std::string &Why,
                              const std::string &Function) {
    const auto &Use = Subject.get<site::Parameters>();
    return Finding{
        &Made,
        Why + "; call '" + Function + "'",
        {insertStatement(Use.Insertion, Function + "(" + Use.Model + ");",
                         Source)}};
  };
  switch (Made.What) {
  case Action::AttachModel:
    return InsertCall(
        "mezzo must know this model, to name its weights in "
        "messages and to restore any buffers after a skipped step",
        "mezzo::attach");
  case Action::LowerWeights:
    return InsertCall("this model's weights can be 16-bit, with fp32 masters",
                      "mezzo::lower_weights");
  case Action::ConvertModelCast:
    return describeRedirection(
        Made,
        "small updates vanish in 16-bit weights that have no fp32 masters",
        "lower_weights");
  case Action::DropTypeChoice:
    return {&Made,
            "the converted model casts what it needs and returns fp32, so this "
            "tensor can stay fp32",
            Subject.get<site::TypeChoice>().Dtype.empty()
                ? wrapInCall(Subject, "mezzo::upcast")
                : Edits{replace(Subject, "torch::kFloat")}};
  case Action::KeepLayer:
    return {&Made,
            "this call stays in fp32, but its weights are 16-bit; wrap it in "
            "'mezzo::fp32'",
            wrapInRegion(Subject, "mezzo::fp32")};
  default:
    const std::string Mark = Subject.get<site::Operand>().IsList
                                 ? "mezzo::weights"
                                 : "mezzo::weight";
    return {&Made,
            "a parameter must be whole and fp32 here; wrap it in '" + Mark +
                "'",
            wrapInCall(Subject, Mark)};
  }
}

Finding describeScaleBackward(const Decision &Made, llvm::StringRef Source) {
  switch (Made.What) {
  case Action::ConvertBackward:
    return describeRedirection(Made, "16-bit gradients need a loss scale",
                               "backward");
  case Action::CheckBackward:
    return describeRedirection(Made,
                               "16-bit gradients need a loss scale, and no "
                               "step would catch an overflow",
                               "checked_backward");
  case Action::ConvertDerivative:
    return describeRedirection(Made, "a 16-bit derivative needs a loss scale",
                               "grad");
  case Action::ConvertStep:
    return describeStep(Made);
  case Action::StepIfNotClipped: {
    Finding Step = describeStep(Made);
    Step.Fix.front().Text.insert(0, "else ");
    return Step;
  }
  case Action::DropStep:
    return {&Made,
            "a step must be skipped after an overflow; leave this one to "
            "'mezzo::clip_and_step'",
            {removeStatement(*Made.Subject, Source)}};
  case Action::ConvertClip:
  case Action::StepInClip:
    return describeClip(Made);
  case Action::ConvertValueClip:
    return describeRedirection(Made, "this clip could hide an overflow",
                               "clip_grad_value_");
  case Action::DropScale:
    return {&Made,
            "mezzo's loss scale takes the place of this one; wrap it in "
            "'mezzo::no_scale'",
            wrapInCall(*Made.Subject, "mezzo::no_scale")};
  case Action::PrepareCapture:
    return {&Made,
            "a replay would bypass mezzo's checks, so a run that captures this "
            "graph is in fp32 from then on; "
            "wrap it in 'mezzo::prepare_capture'",
            wrapInCall(*Made.Subject, "mezzo::prepare_capture")};
  default:
    return describeWeights(Made, Source);
  }
}

} // namespace mezzo
