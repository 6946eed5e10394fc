// What the process's environment variables ask for.
#pragma once

#include <string_view>

#include "config/config.h"

namespace mezzo::detail::env {

/// Empty if it is unset.
std::string_view variable(const char* name);

inline std::string_view config_variable() { return variable("MEZZO_CONFIG"); }

/// Once for a job.
void print_warnings_of(const config::Config& config);

/// The file that MEZZO_CONFIG names, read on first use, or null.
const config::Config* process_config();

}  // namespace mezzo::detail::env
