#include "rewrites/plan/Planners.h"

#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {

std::vector<Decision> planDevices(const PlanContext &Context) {
  if (!Context.Calls.has<site::Backward>())
    return {};
  const bool ComparesWithoutIndex = Context.Calls.has<site::DeviceTest>();
  StringSet<> FixedIndices;
  for (const Site *Found : Context.Calls.sites())
    if (const auto *Gpu = Found->getIf<site::Device>();
        Gpu && !Gpu->Index.empty())
      FixedIndices.insert(Gpu->Index);

  std::vector<Decision> Decisions;
  for (const Site *Found : Context.Calls.sites()) {
    const auto *Gpu = Found->getIf<site::Device>();
    if (!Gpu)
      continue;
    const std::string Obstacle =
        FixedIndices.size() > 1
            ? "the program spreads its work over several; choose them by "
              "mezzo::local_rank()"
            : obstacleToRespelling(*Found, CheckId::DataParallel, Context.Calls,
                                   Context.Vetoed);
    // A GPU with no index is the current one, so it can stay. It must if it is
    // compared with `torch::kCUDA`, which equals no device with an index.
    const bool HasIndex = !Gpu->Index.empty() || Gpu->HasRunTimeIndex;
    if (Obstacle.empty() && (HasIndex || !ComparesWithoutIndex))
      Decisions.push_back({CheckId::DataParallel, Action::UseOwnDevice, Found});
    else if (HasIndex)
      Decisions.push_back({CheckId::DataParallel, Action::Caution, Found,
                           "every rank would use this GPU: " + Obstacle});
  }
  return Decisions;
}

} // namespace mezzo
