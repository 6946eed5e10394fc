// The forms of a report.
#pragma once

#include "Report.h"

namespace mezzo::audit {

std::string terminalReport(const Report &Audit);
std::string jsonReport(const Report &Audit);
/// It has no script, and loads nothing.
std::string htmlPage(const Report &Audit);
/// The profiles, for Perfetto.
std::string traceReport(const Report &Audit);

/// These are written when an audit could not run, so that nobody mistakes an
/// earlier report for this audit's.
std::string jsonFailure(const std::string &Cause);
std::string htmlFailure(const std::string &Cause);
std::string traceFailure(const std::string &Cause);

} // namespace mezzo::audit
