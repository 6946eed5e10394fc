#pragma once

#include "autocast/op_traits.h"

namespace mezzo::detail::autocast {

/// Registers the dispatcher fallback that gives proxies their values for each op that needs them.
/// Later calls do nothing. See Note [Proxies].
void intercept_proxies();

/// Whether the op is a product or a look-up. In a region, such an op meets the rules before its
/// proxies have values, since the rules may choose their rounded form instead.
inline bool may_read_rounded(const OpTraits& op) {
  return op.written.empty() && (op.rule == Rule::lower || op.name == "embedding");
}

}  // namespace mezzo::detail::autocast
