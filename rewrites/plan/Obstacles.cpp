#include "rewrites/plan/Obstacles.h"

namespace mezzo {

static std::string ownObstacle(const Site &Found, Topic About,
                               const Vetoes &Vetoed) {
  const auto Veto = Vetoed.find({About, Found.Where});
  return Veto != Vetoed.end() ? Veto->second : Found.Obstacle;
}

static bool isCall(const Site *Found) {
  return Found->Kind == SiteKind::Call || Found->Kind == SiteKind::OtherCall;
}

std::string obstacleToWrapping(const Site &Expression, Topic About,
                               const CallGraph &Calls, const Vetoes &Vetoed) {
  if (std::string Own = ownObstacle(Expression, About, Vetoed); !Own.empty())
    return Own;
  for (const Site *Twin : Calls.sitesAt(Expression.Where))
    if (!Twin->Obstacle.empty() &&
        (Twin->Kind == Expression.Kind ||
         (isCall(Twin) && Expression.Kind != SiteKind::Operand)))
      return Twin->Obstacle;
  return "";
}

std::string obstacleToRespelling(const Site &Text, Topic About,
                                 const CallGraph &Calls, const Vetoes &Vetoed) {
  for (const Site *Twin : Calls.sitesAt(Text.Where))
    if (std::string Own = ownObstacle(*Twin, About, Vetoed);
        Twin->Kind == Text.Kind && !Own.empty())
      return Own;
  return "";
}

std::string obstacleToRedirecting(const Site &Call, Topic About,
                                  const CallGraph &Calls,
                                  const Vetoes &Vetoed) {
  if (std::string Own = ownObstacle(Call, About, Vetoed); !Own.empty())
    return Own;
  return llvm::any_of(Calls.sitesAt(Call.Where), isCall)
             ? "another instantiation of this template calls something else "
               "here"
             : "";
}

} // namespace mezzo
