#include "ProfileTables.h"

#include "Text.h"

#include <cmath>

namespace mezzo::audit {

static std::vector<const Profile *> everyProfileOf(const Report &Audit) {
  std::vector<const Profile *> All;
  if (Audit.Reference.Profiled)
    All.push_back(&*Audit.Reference.Profiled);
  for (const TypeReport &Each : Audit.Types)
    if (Each.Profiled)
      All.push_back(&*Each.Profiled);
  return All;
}

std::vector<const Profile *> profilesOf(const Report &Audit) {
  std::vector<const Profile *> Found;
  for (const Profile *Each : everyProfileOf(Audit))
    if (Each->exists())
      Found.push_back(Each);
  return Found;
}

std::vector<std::string> notesOnProfiles(const Report &Audit) {
  std::vector<std::string> Notes;
  for (const Profile *Each : everyProfileOf(Audit))
    for (const std::string &Note : Each->Notes)
      if (std::find(Notes.begin(), Notes.end(), Note) == Notes.end())
        Notes.push_back(Note);
  return Notes;
}

std::vector<CostRow> phaseRows(const std::vector<const Profile *> &Profiles) {
  std::vector<CostRow> Rows{{"whole step", {}}};
  for (const char *Phase : PhaseNames)
    Rows.push_back({Phase, {}});
  for (const Profile *Each : Profiles) {
    const Cost &Whole = Each->Whole;
    Rows[0].Costs.push_back(Whole);
    for (size_t I = 0; I < PhaseNames.size(); ++I) {
      Cost &Part = Rows[I + 1].Costs.emplace_back();
      Part.Seconds[I] = Whole.Seconds[I];
      Part.Bytes[I] = Whole.Bytes[I];
    }
  }
  return Rows;
}

template <class Key, class Namer>
static std::vector<CostRow> rowsBy(const std::vector<const Profile *> &Profiles,
                                   std::map<Key, Cost> Profile::*Costs,
                                   Namer NameOf) {
  std::map<Key, std::pair<double, CostRow>> Ranked;
  for (size_t I = 0; I < Profiles.size(); ++I) {
    const Profile &Summed = *Profiles[I];
    for (const auto &[Whose, Part] : Summed.*Costs) {
      auto &[Share, Row] = Ranked[Whose];
      Row.Name = NameOf(Whose);
      Row.Costs.resize(Profiles.size());
      Row.Costs[I] = Part;
      Share = std::fmax(Share, Part.seconds() / Summed.Whole.seconds());
      Share = std::fmax(Share, static_cast<double>(Part.bytes()) /
                                   static_cast<double>(Summed.Whole.bytes()));
    }
  }
  std::multimap<double, CostRow, std::greater<>> Sorted;
  for (auto &[Whose, Entry] : Ranked)
    Sorted.insert(std::move(Entry));
  std::vector<CostRow> Rows;
  Rows.reserve(Sorted.size());
  for (auto &[Share, Row] : Sorted)
    Rows.push_back(std::move(Row));
  return Rows;
}

static std::string nameOfLine(const std::string &Line) {
  return Line.empty() ? "(no line)" : Line;
}

std::vector<CostRow> layerRows(const std::vector<const Profile *> &Profiles) {
  return rowsBy(Profiles, &Profile::Layers, [](const std::string &Layer) {
    return Layer.empty() ? "(no layer)" : "layer '" + Layer + "'";
  });
}

std::vector<CostRow> lineRows(const std::vector<const Profile *> &Profiles) {
  return rowsBy(Profiles, &Profile::Lines, nameOfLine);
}

std::vector<CostRow> opRows(const std::vector<const Profile *> &Profiles) {
  return rowsBy(Profiles, &Profile::Ops, [](const Owner &Each) {
    return text(nameOfLine(Each.Where.name()), ", ",
                Each.Op.empty() ? "outside ops" : Each.Op + "()",
                Each.Layer.empty() ? "" : ", layer '" + Each.Layer + "'");
  });
}

std::vector<CostRow> largestOf(std::vector<CostRow> Rows, size_t Most) {
  if (Rows.size() <= Most + 1)
    return Rows;
  CostRow &Rest = Rows[Most];
  Rest.Name = text('(', Rows.size() - Most, " more)");
  for (size_t Row = Most + 1; Row < Rows.size(); ++Row)
    for (size_t I = 0; I < Rest.Costs.size(); ++I)
      Rest.Costs[I].add(Rows[Row].Costs[I]);
  Rows.resize(Most + 1);
  return Rows;
}

} // namespace mezzo::audit
