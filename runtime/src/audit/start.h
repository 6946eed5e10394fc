#pragma once

namespace mezzo::detail::audit {

class Context;

/// If mezzo-audit started this process, seeds its generators and begins to observe it.
void start_if_asked(Context& root);

}  // namespace mezzo::detail::audit
