#include "rewrites/plan/Obstacles.h"

namespace mezzo {

static std::string ownObstacle(const Site &Found, CheckId Check,
                               const Vetoes &Vetoed) {
  const auto Veto = Vetoed.find({Check, Found.Where});
  return Veto != Vetoed.end() ? Veto->second : Found.Obstacle;
}

static bool isCall(const Site *Found) {
  return Found->is<site::Call, site::TemplateCall>();
}

std::string obstacleToWrapping(const Site &Expression, CheckId Check,
                               const CallGraph &Calls, const Vetoes &Vetoed) {
  if (std::string Own = ownObstacle(Expression, Check, Vetoed); !Own.empty())
    return Own;
  for (const Site *Instance : Calls.sitesAt(Expression.Where))
    if (!Instance->Obstacle.empty() &&
        (Instance->hasKindOf(Expression) ||
         (isCall(Instance) && !Expression.is<site::Operand>())))
      return Instance->Obstacle;
  return "";
}

std::string obstacleToRespelling(const Site &Text, CheckId Check,
                                 const CallGraph &Calls, const Vetoes &Vetoed) {
  for (const Site *Instance : Calls.sitesAt(Text.Where))
    if (std::string Own = ownObstacle(*Instance, Check, Vetoed);
        Instance->hasKindOf(Text) && !Own.empty())
      return Own;
  return "";
}

std::string obstacleToRedirecting(const Site &Call, CheckId Check,
                                  const CallGraph &Calls,
                                  const Vetoes &Vetoed) {
  if (std::string Own = ownObstacle(Call, Check, Vetoed); !Own.empty())
    return Own;
  return llvm::any_of(Calls.sitesAt(Call.Where), isCall)
             ? "another instantiation of this template calls something else "
               "here"
             : "";
}

} // namespace mezzo
