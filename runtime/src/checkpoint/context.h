#pragma once

#include "session/context.h"

namespace mezzo::detail::checkpoint {

/// Checkpoints have no state of their own. See Note [Contexts].
using Context = session::Context;

}  // namespace mezzo::detail::checkpoint
