// Archives that the program fills, and writes out, by hand.
#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

void recordArchiveUse(Api Meaning, const clang::CallExpr &Call,
                      const CallValues &Passed, FunctionFacts &Facts);

} // namespace mezzo
