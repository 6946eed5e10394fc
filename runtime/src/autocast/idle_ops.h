#pragma once

namespace mezzo::detail::autocast {

/// Intercepts the few ops that an idle region must see. Later calls do nothing. See
/// Note [Idle regions].
void register_idle_ops();

}  // namespace mezzo::detail::autocast
