#include "env/environment.h"

#include <cstdlib>
#include <string>

#include "env/job.h"
#include "env/warnings.h"

namespace mezzo::detail::env {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void print_warnings_of(const config::Config& config) {
  if (!is_main_rank()) return;
  for (const std::string& warning : config.warnings) print_warning(warning);
}

const config::Config* process_config() {
  static const config::Config* instance = []() -> const config::Config* {
    if (config_variable().empty()) return nullptr;
    config::Context converted_program;
    converted_program.has_optimizer = true;
    converted_program.world_size = place().world_size;
    const auto* read =
        new config::Config(config::read_file(std::string(config_variable()), converted_program));
    print_warnings_of(*read);
    return read;
  }();
  return instance;
}

}  // namespace mezzo::detail::env
