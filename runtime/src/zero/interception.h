#pragma once

namespace mezzo::detail::zero {

/// Registers the dispatcher fallback that unshards proxies around each op that needs their values.
/// Later calls do nothing. See Note [Proxies].
void intercept_proxies();

}  // namespace mezzo::detail::zero
