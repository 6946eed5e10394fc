// The environment variables that launchers and users set.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace mezzo::transport {

using Seconds = std::chrono::duration<double>;

/// Empty if it is unset.
std::string text_variable(const char* name);
inline bool is_set(const char* name) { return !text_variable(name).empty(); }

/// Throws mezzo::Error unless it is a whole number from `lowest` to `highest`.
int number_variable(const char* name, int lowest, int highest);

/// Empty unless `text` is a number of seconds above 0.
std::optional<Seconds> parse_timeout(const std::string& text);
/// MEZZO_TIMEOUT, or half an hour. Throws mezzo::Error if it is malformed.
Seconds timeout_variable();

}  // namespace mezzo::transport
