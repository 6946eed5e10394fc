// The three forms of a report.
#pragma once

#include "Report.h"

namespace mezzo::audit {

std::string terminalReport(const Report &Audit);
std::string jsonReport(const Report &Audit);
/// It has no script, and loads nothing.
std::string htmlPage(const Report &Audit);

} // namespace mezzo::audit
