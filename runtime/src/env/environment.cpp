#include "env/environment.h"

#include <cstdlib>
#include <string>

#include "env/context.h"
#include "env/warnings.h"

namespace mezzo::detail::env {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void print_warnings_of(Job& job, const config::Config& config) {
  if (!job.is_main_rank()) return;
  for (const std::string& warning : config.warnings) print_warning(warning);
}

std::optional<config::Config> config_from_environment(Job& job) {
  if (config_variable().empty()) return std::nullopt;
  config::Context converted_program;
  converted_program.has_optimizer = true;
  converted_program.world_size = job.place().world_size;
  config::Config read = config::read_file(std::string(config_variable()), converted_program);
  print_warnings_of(job, read);
  return read;
}

}  // namespace mezzo::detail::env
