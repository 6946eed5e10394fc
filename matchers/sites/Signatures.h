#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// States what a function's declaration says: its role, annotation, parameters
/// and the methods that it overrides.
void describeSignature(const clang::FunctionDecl &Definition,
                       FunctionFacts &Facts);

} // namespace mezzo
