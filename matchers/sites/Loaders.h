// Where data loaders are made and read.
#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// Returns the site that the call's result comes from, or null.
const Site *recordLoaderUse(Api Meaning, const clang::CallExpr &Call,
                            const Values &Inputs, FunctionFacts &Facts);

} // namespace mezzo
