// Finds the optimizer step that one call could make together with a clip.
#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// Fills in the step, if no code at all runs between `Clip` and it.
void describeFollowingStep(const clang::CallExpr &Clip, FunctionFacts &Facts,
                           site::Clip &Result);

} // namespace mezzo
