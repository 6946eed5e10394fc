#include "transport/variables.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "mezzo/error.h"

namespace mezzo::transport {
namespace {

template <class Number>
std::optional<Number> parse(const std::string& text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

}  // namespace

std::string text_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int number_variable(const char* name, int lowest, int highest) {
  const std::string text = text_variable(name);
  const std::optional<int> number = parse<int>(text);
  if (number && *number >= lowest && *number <= highest) return *number;
  throw Error(name + (text.empty() ? " is not set" : " is '" + text + "'") +
              ", but must be a whole number from " + std::to_string(lowest) + " to " +
              std::to_string(highest) +
              ".\nCheck how the job is launched, or unset the launcher's variables to run alone.");
}

std::optional<Seconds> parse_timeout(const std::string& text) {
  const std::optional<double> seconds = parse<double>(text);
  if (!seconds || !std::isfinite(*seconds) || *seconds <= 0) return std::nullopt;
  // Thirty years is as good as longer, and still fits a clock's nanoseconds.
  return Seconds(std::fmin(*seconds, 1e9));
}

Seconds timeout_variable() {
  const std::string text = text_variable("MEZZO_TIMEOUT");
  if (text.empty()) return std::chrono::minutes(30);
  if (const std::optional<Seconds> timeout = parse_timeout(text)) return *timeout;
  throw Error("MEZZO_TIMEOUT is '" + text +
              "', but must be a number of seconds above 0, such as 1800.");
}

}  // namespace mezzo::transport
