// The kernel of kGraphKey, which defers an op or gives it stored values. See Note [Graphs].
#pragma once

namespace mezzo::detail::autocast::graph {

/// Makes kGraphKey usable. Later calls do nothing.
void register_deferral();

}  // namespace mezzo::detail::autocast::graph
