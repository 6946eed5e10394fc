#pragma once

#include <string_view>

#include "config/report.h"
#include "config/value.h"

namespace mezzo::config {

inline constexpr size_t max_file_bytes = size_t{1} << 20;
inline constexpr size_t max_depth = 64;

/// Reads JSON as people write it. A duplicate key is a fault; any other flaw stops the report.
Value parse(std::string_view bytes, Report& report);

}  // namespace mezzo::config
