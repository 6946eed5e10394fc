// Calls that reach, cast, save or load a model's weights and their gradients.
#pragma once

#include "matchers/FunctionFacts.h"

namespace mezzo {

/// Returns the site whose result stands for the call's, if there is one.
const Site *recordWeightUses(Api Meaning, const clang::CallExpr &Call,
                             const CallValues &Passed, FunctionFacts &Facts);

/// For an op or options that are given a type which may be 16-bit.
const Site *recordTypeChoice(const clang::CallExpr &Call, FunctionFacts &Facts);

const Site *recordTypeChoice(const clang::CXXConstructExpr &Options,
                             FunctionFacts &Facts);
void record16BitType(const clang::Expr &Constant, FunctionFacts &Facts);

/// States how each operand of a library op is written, and where it comes from.
/// Returns their sites.
Values recordOperands(OpKind Op, const clang::CallExpr &Call,
                      FunctionFacts &Facts);

} // namespace mezzo
