#pragma once

#include <c10/core/ScalarType.h>

#include "api/context.h"

namespace mezzo::detail {

/// Under `auto`, makes the 16-bit `type` that the program names the run's, unless one was before.
void follow_program_type(Context& context, c10::ScalarType type);

}  // namespace mezzo::detail
