#include "rewrites/plan/Planners.h"

namespace mezzo {

static Decision planCapture(const Site &Graph, const PlanContext &Context) {
  if (Context.Weights.CastsModelItself && Context.Weights.HasMasters)
    return keepOwnPrecision(
        Graph, "a replay of this CUDA graph would not update master weights");
  const std::string Obstacle =
      Context.obstacleToRespelling(Graph, CheckId::ScaleBackward);
  if (Obstacle.empty())
    return {CheckId::ScaleBackward, Action::PrepareCapture, &Graph};
  return {CheckId::ScaleBackward, Action::ProgramStaysFp32, &Graph,
          "this CUDA graph must be wrapped in 'mezzo::prepare_capture', but " +
              Obstacle};
}

std::vector<Decision> planCaptures(const PlanContext &Context) {
  std::vector<Decision> Decisions;
  for (const Site *Found : Context.Calls.sites())
    if (Found->is<site::Capture>())
      Decisions.push_back(planCapture(*Found, Context));
  return Decisions;
}

} // namespace mezzo
