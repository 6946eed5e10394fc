#pragma once

#include <string>
#include <string_view>

#include "config/report.h"

namespace mezzo::config {

/// Drops a byte order mark, and converts UTF-16, which Windows PowerShell writes by default.
std::string to_utf8(std::string_view bytes, Report& report);

}  // namespace mezzo::config
