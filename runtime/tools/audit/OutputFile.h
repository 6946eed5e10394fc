#pragma once

#include <string>

namespace mezzo::audit {

/// Throws AuditError if \p Path cannot take a report. Call it before the runs,
/// so that a wrong path does not waste a finished audit.
void requireWritable(const std::string &Path);

/// Throws AuditError.
void writeFile(const std::string &Path, const std::string &Contents);

} // namespace mezzo::audit
