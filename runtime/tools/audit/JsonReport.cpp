// Other programs read these keys, so none may go or change its meaning.
#include "Outputs.h"

#include <nlohmann/json.hpp>

namespace mezzo::audit {

using Json = nlohmann::ordered_json;

static std::string textOf(const Json &Whole) {
  return Whole.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

static Json orNull(const std::string &Text) {
  return Text.empty() ? Json() : Json(Text);
}

static Json stepsAsJson(const Trial &Tried) {
  Json Steps = Json::array();
  for (size_t I = 0; I < Tried.Real.Steps.size(); ++I) {
    const record::Step &Step = Tried.Real.Steps[I];
    Steps.push_back(
        {{"optimizer", Step.optimizer + 1},
         {"loss", lossOf(Step)},
         {"skipped", Step.skipped},
         {"loss_scale", Step.scale},
         {"gradient_error",
          I < Tried.Gaps.Errors.size() ? Tried.Gaps.Errors[I] : Unknown}});
  }
  return Steps;
}

static Json parametersAsJson(const Trial &Tried, const Report &Audit) {
  Json Parameters = Json::array();
  for (size_t I = 0; I < Tried.Gaps.Parameters.size(); ++I) {
    const ParameterComparison &Each = Tried.Gaps.Parameters[I];
    const GradientGap Gap = Each.early();
    Parameters.push_back({{"name", Each.Name},
                          {"shape", Each.Shape},
                          {"norm", Gap.Norm},
                          {"norm_ratio", Gap.NormRatio},
                          {"cosine", Gap.Cosine},
                          {"error", Gap.Error},
                          {"noise", Audit.noiseOf(I)},
                          {"is_noise", Audit.isNoise(I)}});
  }
  return Parameters;
}

static Json withCost(Json Object, const Cost &Given) {
  Object["seconds"] = Given.seconds();
  Object["bytes"] = Given.bytes();
  for (size_t I = 0; I < PhaseNames.size(); ++I)
    Object["phases"][PhaseNames[I]] = {{"seconds", Given.Seconds[I]},
                                       {"bytes", Given.Bytes[I]}};
  return Object;
}

static Json profileAsJson(const Profile &Summed) {
  Json Steps = Json::array(), Layers = Steps, Places = Steps, Ops = Steps;
  for (size_t I = 0; I < Summed.Recorded.Steps.size(); ++I) {
    const record::Step &Step = Summed.Recorded.Steps[I];
    if (Step.profile.thread >= 0)
      Steps.push_back(
          {{"step", I + 1},
           {"loss", lossOf(Step)},
           {"seconds", 1e-9 * static_cast<double>(Step.profile.nanoseconds)},
           {"timed", Summed.Timed.count(I) > 0}});
  }
  for (const auto &[Layer, Part] : Summed.Layers)
    Layers.push_back(withCost({{"layer", orNull(Layer)}}, Part));
  for (const auto &[Name, Part] : Summed.Lines)
    Places.push_back(withCost({{"place", orNull(Name)}}, Part));
  for (const auto &[Each, Part] : Summed.Ops)
    Ops.push_back(withCost({{"op", orNull(Each.Op)},
                            {"layer", orNull(Each.Layer)},
                            {"place", orNull(Each.Where.name())},
                            {"function", orNull(Each.Where.Function)}},
                           Part));
  Json Whole = withCost({{"notes", Summed.Notes}}, Summed.Whole);
  if (!Summed.exists())
    Whole["seconds"] = Whole["bytes"] = Whole["phases"] = nullptr;
  Whole.update(
      {{"steps", Steps}, {"layers", Layers}, {"places", Places}, {"ops", Ops}});
  return Whole;
}

static Json trialAsJson(const Trial &Tried, const Report &Audit) {
  return {
      {"seconds_per_step", Tried.secondsPerStep()},
      {"speed", Audit.speedOf(Tried)},
      {"peak_bytes", Tried.peakBytes()},
      {"skipped_steps", Tried.Real.skippedSteps().size()},
      {"loss_gap", Tried.Gaps.largestLossGap()},
      {"gradient_error", Tried.Gaps.earlyError()},
      {"steps", stepsAsJson(Tried)},
      {"parameters", parametersAsJson(Tried, Audit)},
      {"profile", Tried.Profiled ? profileAsJson(*Tried.Profiled) : Json()}};
}

static Json valuesAsJson(const record::Values &Given, double Overflowed) {
  using record::Values;
  Json Exponents = Json::object();
  for (const auto &[Exponent, Count] : Given.exponents)
    Exponents[std::to_string(Exponent)] = Count / Given.count;
  return {{"overflowed", Overflowed},
          {"flushed", shareOf(Given, &Values::flushed)},
          {"error", shareOf(Given, &Values::error)},
          {"added_error", shareOf(Given, &Values::added_error)},
          {"largest", Given.largest},
          {"exponents", Exponents}};
}

static Json opAsJson(const Op &Each) {
  const bool HasGradient = Each.Backward.count + Each.SkippedBackward.count > 0;
  return {{"region", orNull(Each.region())},
          {"name", Each.name()},
          {"op", Each.Site.op},
          {"layer", orNull(Each.Site.layer)},
          {"dtype", orNull(Each.Forward.type)},
          {"values",
           valuesAsJson(Each.Forward,
                        shareOf(Each.Forward, &record::Values::overflowed))},
          {"gradient",
           HasGradient ? valuesAsJson(Each.Backward, Each.gradientsOverflowed())
                       : Json()}};
}

static Json firstOverflowAsJson(const TypeReport &Tested) {
  if (Tested.Traced.Overflows.empty())
    return {};
  const record::Overflow &First = Tested.Traced.Overflows.front();
  const Op &Where = Tested.Ops.at(First.site);
  return {{"step", First.step + 1},
          {"region", orNull(Where.region())},
          {"name", Where.name()},
          {"in_gradient", First.backward}};
}

static Json typeAsJson(const TypeReport &Tested, const Report &Audit) {
  Json Type{{"verdict", nameOf(Tested.verdict())},
            {"emulated", Tested.Real.Setup.is_emulated},
            {"findings", Json::array()},
            {"first_non_finite", firstOverflowAsJson(Tested)}};
  for (const Finding &Each : Tested.Findings)
    Type["findings"].push_back({{"severity", Each.severity()},
                                {"kind", Each.Kind},
                                {"region", orNull(Each.Region)},
                                {"name", orNull(Each.OpName)},
                                {"text", Each.Text},
                                {"cure", orNull(Each.Cure)}});
  Type.update(trialAsJson(Tested, Audit));
  Type["ops"] = Json::array();
  for (const Op &Each : Tested.Ops)
    Type["ops"].push_back(opAsJson(Each));
  return Type;
}

std::string jsonReport(const Report &Audit) {
  const auto [Type, Reason] = Audit.advice();
  Json Whole{{"verdict", nameOf(Audit.verdict())},
             {"use", Type},
             {"advice", Reason},
             {"command", Audit.Command},
             {"infers", Audit.Infers},
             {"device", Audit.Reference.Real.Setup.device},
             {"fp32", trialAsJson(Audit.Reference, Audit)},
             {"noise", trialAsJson(Audit.Noise, Audit)}};
  for (const TypeReport &Each : Audit.Types)
    Whole["types"][Each.Type] = typeAsJson(Each, Audit);
  return textOf(Whole);
}

std::string jsonFailure(const std::string &Cause) {
  return textOf({{"verdict", nameOf(Verdict::Unclear)}, {"error", Cause}});
}

} // namespace mezzo::audit
