// How decisions about precision pass to other ranks and to later runs.
#pragma once

#include <string>
#include <string_view>

namespace mezzo::detail::autocast {

class Context;

/// Gives every rank the others' new decisions. All ranks call it together, when any has made one.
void share_decisions(Context& context, std::string_view activity);

/// Every site's decision and the time of its next check, as JSON. Empty if there is no site.
std::string saved_decisions(Context& context);
/// Throws mezzo::Error if `saved` is neither empty nor what saved_decisions() gave.
void restore_decisions(Context& context, const std::string& saved);

}  // namespace mezzo::detail::autocast
