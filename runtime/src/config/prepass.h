#pragma once

#include <string>
#include <string_view>

#include "config/report.h"

namespace mezzo::config {

/// Drops comments and trailing commas, adds commas left off at the end of a line, and quotes bare
/// words such as `inf`. Everything stays on its line, and what is wrong in other ways is left for
/// the parser.
std::string to_strict_json(std::string_view text, Report& report);

}  // namespace mezzo::config
