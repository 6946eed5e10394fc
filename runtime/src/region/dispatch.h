#pragma once

namespace mezzo::detail {

/// Routes every op that a region calls through the op rules. Later calls do nothing.
void register_op_rules();

}  // namespace mezzo::detail
