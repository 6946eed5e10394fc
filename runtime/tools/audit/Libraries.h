#pragma once

#include <string>
#include <vector>

namespace mezzo::audit {

extern const char *const HowToConvert;

/// Throws AuditError if \p Command names a LibTorch program without mezzo.
/// Such a program reports no steps, so it would train to its end, and its saves
/// would not be redirected.
void refuseUnconverted(const std::vector<std::string> &Command);

} // namespace mezzo::audit
