#include "engine/config_reader.h"

#include <array>
#include <charconv>

#include "support/environment.h"

namespace mezzo {

Config Config::from_json(std::string text) {
  Config config("the config text");
  config.text_ = std::move(text);
  return config;
}

Config Config::from_environment(Config fallback) {
  if (detail::config_variable().empty()) return fallback;
  fallback.name_ = detail::config_variable();
  fallback.text_.reset();
  return fallback;
}

std::string Config::text_of(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

namespace detail {

config::Config ConfigReader::read(const Config& source, bool has_optimizer) {
  config::Context context;
  context.has_optimizer = has_optimizer;
  context.values = source.values_;
  config::Config read = source.text_ ? config::read_text(source.name_, *source.text_, context)
                                     : config::read_file(source.name_, context);
  for (const std::string& warning : read.warnings) print_warning(warning);
  return read;
}

bool ConfigReader::differs_from_environment(const Config& source) {
  return !config_variable().empty() && config_variable() != source.name_;
}

}  // namespace detail
}  // namespace mezzo
