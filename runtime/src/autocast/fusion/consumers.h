#pragma once

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

/// Routes every op on a deferred tensor here. Later calls do nothing.
void register_consumers();

void materialize_all(const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
