// What connect() and a plugin agree on.
#pragma once

#include "mezzo/export.h"
#include "transport/transport.h"
#include "transport/variables.h"

namespace mezzo::transport {

struct Joining {
  Place place;
  Seconds timeout{};
  int gpu = 0;
};

}  // namespace mezzo::transport

/// Each plugin's one export. The caller owns the result.
extern "C" MEZZO_API mezzo::transport::Transport* mezzo_join(
    const mezzo::transport::Joining& joining);
