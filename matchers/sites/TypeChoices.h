// Places where the program names a type that may be 16-bit.
#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// The argument that is a ScalarType as it is written, or null.
const clang::Expr *scalarTypeIn(llvm::ArrayRef<const clang::Expr *> Arguments);

/// For an op or options that are given a type which may be 16-bit.
const Site *recordTypeChoice(const clang::CallExpr &Call, FunctionFacts &Facts);

const Site *recordTypeChoice(const clang::CXXConstructExpr &Options,
                             FunctionFacts &Facts);
void record16BitType(const clang::Expr &Constant, FunctionFacts &Facts);

} // namespace mezzo
