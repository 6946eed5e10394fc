#include "rewrites/plan/Planners.h"

#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {

std::vector<Decision> planDevices(const PlanContext &Context) {
  bool Trains = false, ComparesWithoutIndex = false;
  StringSet<> FixedIndices;
  for (const Site *Found : Context.Calls.sites()) {
    Trains |= Found->Kind == SiteKind::Backward;
    ComparesWithoutIndex |= Found->Kind == SiteKind::DeviceTest;
    if (Found->Kind == SiteKind::Device && !Found->Name.empty() &&
        Found->Name != "?")
      FixedIndices.insert(Found->Name);
  }

  std::vector<Decision> Decisions;
  for (const Site *Found : Context.Calls.sites()) {
    if (!Trains || Found->Kind != SiteKind::Device)
      continue;
    const std::string Obstacle =
        FixedIndices.size() > 1
            ? "the program spreads its work over several; choose them by "
              "mezzo::local_rank()"
            : obstacleToRespelling(*Found, CheckId::DataParallel, Context.Calls,
                                   Context.Vetoed);
    // A GPU with no index is the current one, so it can stay. It must if it is
    // compared with `torch::kCUDA`, which equals no device with an index.
    const bool HasIndex = !Found->Name.empty();
    if (Obstacle.empty() && (HasIndex || !ComparesWithoutIndex))
      Decisions.push_back({CheckId::DataParallel, Action::UseOwnDevice, Found});
    else if (HasIndex)
      Decisions.push_back({CheckId::DataParallel, Action::Caution, Found,
                           "every rank would use this GPU: " + Obstacle});
  }
  return Decisions;
}

} // namespace mezzo
