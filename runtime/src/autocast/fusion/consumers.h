#pragma once

namespace mezzo::detail::autocast {

/// Makes every op on a lazy tensor dispatch to consumers.cpp. Later calls do nothing.
void register_consumers();

}  // namespace mezzo::detail::autocast
