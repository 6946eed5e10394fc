// Calls that reach, cast, save or load a model's weights and their gradients.
#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// Returns the site whose result stands for the call's, if there is one.
const Site *recordWeightUses(Api Meaning, const clang::CallExpr &Call,
                             const CallValues &Passed, FunctionFacts &Facts);

} // namespace mezzo
