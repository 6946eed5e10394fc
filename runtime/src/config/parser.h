#pragma once

#include <string_view>

#include "config/report.h"
#include "config/value.h"

namespace mezzo::config {

inline constexpr size_t max_file_bytes = size_t{1} << 20;
inline constexpr size_t max_depth = 64;

/// Parses the relaxed JSON that docs/config.md describes, in any Unicode encoding. A duplicate key
/// is added to `report`, and parsing goes on. Any other mistake throws mezzo::Error with its line.
Value parse(std::string_view bytes, Report& report);

}  // namespace mezzo::config
