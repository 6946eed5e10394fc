// Whether a site's text can be edited. One text serves every instantiation of a
// template, so all of them must allow it.
#pragma once

#include "rewrites/plan/Decision.h"
#include "rewrites/program/CallGraph.h"

namespace mezzo {

/// Why the expression cannot go into a lambda or a call, or empty.
std::string obstacleToWrapping(const Site &Expression, CheckId Check,
                               const CallGraph &Calls, const Vetoes &Vetoed);

/// Why an edit that leaves the text's value and type alone cannot be made, or
/// empty.
std::string obstacleToRespelling(const Site &Text, CheckId Check,
                                 const CallGraph &Calls, const Vetoes &Vetoed);

/// Why the call cannot become a call of mezzo's, or empty.
std::string obstacleToRedirecting(const Site &Call, CheckId Check,
                                  const CallGraph &Calls, const Vetoes &Vetoed);

} // namespace mezzo
