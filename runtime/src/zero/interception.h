#pragma once

namespace mezzo::detail::zero {

/// Opens the windows of stand-ins around every op that needs their values. Later calls do nothing.
void intercept_proxies();

}  // namespace mezzo::detail::zero
