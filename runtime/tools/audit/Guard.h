#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace mezzo::audit {

/// Returns the environment variables that preload GuardedCalls.cpp into a run.
/// \p Folder must already hold the run's request. Throws AuditError if the
/// library is missing.
std::map<std::string, std::string>
guardFiles(const std::filesystem::path &Folder);

} // namespace mezzo::audit
