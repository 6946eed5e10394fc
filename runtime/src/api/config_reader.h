#pragma once

#include "api/context.h"
#include "config/config.h"
#include "mezzo/config.h"

namespace mezzo::detail {

struct ConfigReader {
  /// Reads and checks `source`, and prints its warnings.
  static config::Config read(Context& context, const Config& source, bool has_optimizer);

  /// Whether MEZZO_CONFIG names some other file, for a converted part of the program.
  static bool differs_from_environment(const Config& source);
};

}  // namespace mezzo::detail
