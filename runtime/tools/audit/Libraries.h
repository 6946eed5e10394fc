#pragma once

#include <string>
#include <vector>

namespace mezzo::audit {

extern const char *const HowToConvert;

/// Throws AuditError if \p Command names a LibTorch program without mezzo.
/// Nothing would end its run, or keep it from its checkpoints.
void refuseUnconverted(const std::vector<std::string> &Command);

} // namespace mezzo::audit
