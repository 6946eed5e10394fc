// What the process's environment variables ask for.
#pragma once

#include <string_view>

#include "config/config.h"
#include "env/job.h"

namespace mezzo::detail::env {

/// The value of an environment variable, or empty if it is unset.
std::string_view variable(const char* name);

inline std::string_view config_variable() { return variable("MEZZO_CONFIG"); }

/// Prints the config's warnings, on the main rank only.
void print_warnings_of(Job& job, const config::Config& config);

/// Reads the file that MEZZO_CONFIG names, if it is set, and prints its warnings.
std::optional<config::Config> config_from_environment(Job& job);

}  // namespace mezzo::detail::env
