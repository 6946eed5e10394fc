#include "api/config_reader.h"

#include <iomanip>
#include <sstream>

#include "env/digits.h"
#include "env/environment.h"

namespace mezzo {

Config Config::from_json(std::string text) {
  Config config("the config text");
  config.text_ = std::move(text);
  return config;
}

Config Config::from_environment(Config fallback) {
  if (detail::env::config_variable().empty()) return fallback;
  fallback.name_ = detail::env::config_variable();
  fallback.text_.reset();
  return fallback;
}

Config& Config::set(const std::string& key, std::initializer_list<double> list) {
  std::string text;
  for (const double value : list) text += (text.empty() ? "" : ", ") + text_of(value);
  values_[key] = "[" + text + "]";
  return *this;
}

Config& Config::set(const std::string& key, const std::string& text) {
  std::ostringstream quoted;
  quoted << std::quoted(text);
  values_[key] = quoted.str();
  return *this;
}

std::string Config::text_of(float value) { return detail::env::shortest_digits(value); }

std::string Config::text_of(double value) { return detail::env::shortest_digits(value); }

namespace detail {

config::Config ConfigReader::read(Context& context, const Config& source, bool has_optimizer) {
  context.job.ask_for_ranks();
  config::Context reading;
  reading.world_size = context.job.place().world_size;
  reading.has_optimizer = has_optimizer;
  reading.values = source.values_;
  config::Config read = source.text_ ? config::read_text(source.name_, *source.text_, reading)
                                     : config::read_file(source.name_, reading);
  env::print_warnings_of(context.job, read);
  return read;
}

bool ConfigReader::differs_from_environment(const Config& source) {
  return !env::config_variable().empty() && env::config_variable() != source.name_;
}

}  // namespace detail
}  // namespace mezzo
