#pragma once

#include <c10/core/ScalarType.h>

#include "api/context.h"

namespace mezzo::detail {

/// Under `auto`, makes `type` the run's 16-bit type, unless that type is already fixed.
void follow_program_type(Context& context, c10::ScalarType type);

}  // namespace mezzo::detail
