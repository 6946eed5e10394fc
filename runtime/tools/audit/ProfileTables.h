// The profiles of fp32 and of each type, side by side.
#pragma once

#include "Report.h"

namespace mezzo::audit {

struct NamedProfile {
  std::string Name;
  const Profile *Summed;
};

/// Those that have steps.
std::vector<NamedProfile> profilesOf(const Report &Audit);
/// The notes of all profiles, each once.
std::vector<std::string> notesOnProfiles(const Report &Audit);

struct CostRow {
  std::string Name;
  /// One for each profile.
  std::vector<Cost> Costs;
};

/// The whole step, and then each phase.
std::vector<CostRow> phaseRows(const std::vector<NamedProfile> &Profiles);

/// These are in the order of their largest share of any profile's time or
/// memory.
std::vector<CostRow> layerRows(const std::vector<NamedProfile> &Profiles);
std::vector<CostRow> lineRows(const std::vector<NamedProfile> &Profiles);
std::vector<CostRow> opRows(const std::vector<NamedProfile> &Profiles);

} // namespace mezzo::audit
