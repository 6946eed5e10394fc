// How decisions about precision pass to other ranks and to later runs.
#pragma once

#include <string>
#include <string_view>

namespace mezzo::detail::autocast {

/// All ranks call it together, when one has made a decision.
void share_decisions(std::string_view activity);

/// Every site's decision and the time of its next check, as JSON. Empty if there is no site.
std::string saved_decisions();
/// Throws mezzo::Error if `saved` is neither empty nor what saved_decisions() gave.
void restore_decisions(const std::string& saved);

}  // namespace mezzo::detail::autocast
