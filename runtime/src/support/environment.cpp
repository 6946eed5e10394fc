#include "support/environment.h"

#include <cstdlib>
#include <string>

#include "support/warnings.h"

namespace mezzo::detail {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

const config::Config* process_config() {
  static const config::Config* instance = []() -> const config::Config* {
    if (config_variable().empty()) return nullptr;
    config::Context converted_program;
    converted_program.has_optimizer = true;
    const auto* read =
        new config::Config(config::read_file(std::string(config_variable()), converted_program));
    for (const std::string& warning : read->warnings) print_warning(warning);
    return read;
  }();
  return instance;
}

}  // namespace mezzo::detail
