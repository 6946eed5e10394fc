#include "rewrites/plan/Planners.h"

using namespace llvm;

namespace mezzo {
namespace {

class FilePlanner {
public:
  FilePlanner(const PlanContext &Context, ArrayRef<Decision> Earlier,
              bool TakesAllFiles)
      : Context(Context), Calls(Context.Calls), TakesAllFiles(TakesAllFiles),
        Check(TakesAllFiles ? CheckId::DataParallel : CheckId::Checkpoint) {
    for (const Decision &Made : Earlier)
      if (Made.Check == CheckId::Checkpoint && edits(Made.What) &&
          Context.Wanted.isEnabled(Made.Check))
        ConvertedSaves.insert(Made.Subject->Where);
    if (Calls.has<site::RankQuery>())
      Scales.emplace(Calls, NoData);
  }

  std::vector<Decision> run() {
    bool SavesOnce = false, Writes = false;
    for (const Site *Found : Calls.sites())
      if (const auto *Use = Found->getIf<site::FileUse>()) {
        Writes |= Use->Effect == FileEffect::Writes;
        SavesOnce |= Use->Effect == FileEffect::Saves && isConverted(*Found);
      }
    for (const Site *Found : Calls.sites()) {
      const auto *Use = Found->getIf<site::FileUse>();
      if (!Use || isConverted(*Found))
        continue;
      const bool IsNeeded =
          TakesAllFiles ? Use->Effect != FileEffect::Reads || Writes
                        : Use->Effect == FileEffect::Changes && SavesOnce;
      if (IsNeeded && !isForSomeRanks(*Found))
        convert(*Found);
    }
    return std::move(Decisions);
  }

private:
  bool isConverted(const Site &Found) const {
    const auto &Use = Found.get<site::FileUse>();
    return Use.MezzoFunction.empty() || (Use.Effect == FileEffect::Saves &&
                                         ConvertedSaves.count(Found.Where));
  }

  /// Whether the program itself chooses the ranks that get here.
  bool isForSomeRanks(const Site &Found, FunctionSet Open = {}) const {
    const Function &Owner = Calls.ownerOf(Found);
    if (!Scales || !Open.insert(&Owner).second)
      return false;
    for (const Condition &Each : Owner.Figures.Conditions)
      if (Each.Covered.contains(Found.Where) &&
          Scales->of(Each.Value) == Scale::Rank)
        return true;
    return !Calls.callsOf(Owner).empty() &&
           all_of(Calls.callsOf(Owner), [&](const Site *Call) {
             return isForSomeRanks(*Call, Open);
           });
  }

  void convert(const Site &Found) {
    if (Found.get<site::FileUse>().Effect != FileEffect::Saves)
      return add(Action::HandleFileOnce, Found,
                 obstacleToRespelling(Found, Check, Calls, Context.Vetoed));
    for (const Site *Save : Calls.sitesAt(Found.Where))
      if (Save->is<site::Checkpoint, site::ArchiveFile>())
        add(Action::SaveOnOneRank, *Save,
            obstacleToRedirecting(*Save, Check, Calls, Context.Vetoed));
  }

  void add(Action What, const Site &At, const std::string &Obstacle) {
    if (Obstacle.empty())
      Decisions.push_back({Check, What, &At});
    else
      Decisions.push_back(
          {Check, Action::Caution, &At,
           "each of several ranks would use this file by itself: " + Obstacle});
  }

  const PlanContext &Context;
  const CallGraph &Calls;
  const bool TakesAllFiles;
  const CheckId Check;
  const SharedData NoData;
  /// Only for a program that asks for its rank.
  std::optional<FigureScales> Scales;
  std::set<Span> ConvertedSaves;
  std::vector<Decision> Decisions;
};

} // namespace

std::vector<Decision> planFiles(const PlanContext &Context,
                                ArrayRef<Decision> Earlier,
                                bool TakesAllFiles) {
  if (!Context.Calls.has<site::Backward>() || Context.Calls.has<site::OwnMpi>())
    return {};
  return FilePlanner(Context, Earlier, TakesAllFiles).run();
}

} // namespace mezzo
