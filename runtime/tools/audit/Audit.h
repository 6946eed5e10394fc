#pragma once

#include "Report.h"

namespace mezzo::audit {

/// Makes all the runs. Throws AuditError if the program does not train in fp32.
Report auditProgram(const Options &Asked);

} // namespace mezzo::audit
