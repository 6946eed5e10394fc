// Library calls that need fp32, or that rule out any conversion.
#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

void recordHazards(Api Meaning, const clang::CallExpr &Call,
                   const CallValues &Passed, FunctionFacts &Facts);

/// For code that runs some of its work on other threads.
void recordThreads(const clang::Stmt &Launch, FunctionFacts &Facts);

} // namespace mezzo
