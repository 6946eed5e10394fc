#pragma once

namespace mezzo::detail::env {

/// From now on, a mezzo::Error that nothing catches ends the process with its message and status 1.
/// Other exceptions still go to the terminate handler that was there before.
void exit_on_uncaught_errors();

}  // namespace mezzo::detail::env
