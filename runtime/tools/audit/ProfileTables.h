// The profiles of fp32 and of each type, side by side.
#pragma once

#include "Report.h"

namespace mezzo::audit {

/// Those that have steps.
std::vector<const Profile *> profilesOf(const Report &Audit);
/// The notes of all profiles, each once.
std::vector<std::string> notesOnProfiles(const Report &Audit);

struct CostRow {
  std::string Name;
  /// One for each profile.
  std::vector<Cost> Costs;
};

/// The whole step, and then each phase.
std::vector<CostRow> phaseRows(const std::vector<const Profile *> &Profiles);

/// These are in the order of their largest share of any profile's time or
/// memory.
std::vector<CostRow> layerRows(const std::vector<const Profile *> &Profiles);
std::vector<CostRow> lineRows(const std::vector<const Profile *> &Profiles);
std::vector<CostRow> opRows(const std::vector<const Profile *> &Profiles);

/// The first \p Most rows, and one with the sum of the others.
std::vector<CostRow> largestOf(std::vector<CostRow> Rows, size_t Most);

} // namespace mezzo::audit
