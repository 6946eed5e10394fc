#pragma once

#include <string>

#include "config/config.h"

namespace mezzo::config {

/// The effective settings, one `name: value` to a line, under DeepSpeed's names.
std::string describe(const Config& config);

}  // namespace mezzo::config
