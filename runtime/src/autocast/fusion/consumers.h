#pragma once

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

/// Makes every op on a lazy tensor dispatch to consumers.cpp. Later calls do nothing.
void register_consumers();

void materialize_all(const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
