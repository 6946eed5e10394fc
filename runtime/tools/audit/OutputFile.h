#pragma once

#include <string>

namespace mezzo::audit {

/// Throws AuditError now, so that no finished audit is lost to a wrong path.
void requireWritable(const std::string &Path);

/// Throws AuditError.
void writeFile(const std::string &Path, const std::string &Contents);

} // namespace mezzo::audit
