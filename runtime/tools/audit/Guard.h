#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace mezzo::audit {

/// The variables that load GuardedCalls.cpp into a run, whose request is in
/// \p Folder by now. Throws AuditError if the library is missing.
std::map<std::string, std::string>
guardOldFiles(const std::filesystem::path &Folder);

} // namespace mezzo::audit
