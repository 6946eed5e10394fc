#pragma once

namespace mezzo::detail::audit {

class Context;

/// From now on, each op that meets 16 bits is repeated in fp32 and compared. That covers regions
/// and backward passes on every thread, and all the ops of this one.
void start_tracing(Context& context);

}  // namespace mezzo::detail::audit
