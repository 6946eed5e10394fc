#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// States how each operand of a library op is written, and where it comes from.
/// Returns their sites.
Values recordOperands(OpKind Op, const clang::CallExpr &Call,
                      FunctionFacts &Facts);

} // namespace mezzo
