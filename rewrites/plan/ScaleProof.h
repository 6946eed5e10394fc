#pragma once

#include "rewrites/plan/PlanContext.h"

namespace mezzo {

/// Looks for code that would notice if a loss scale became 1. `Scalings`
/// multiply the loss by it, and `Unscalings` divide gradients.
std::optional<Note>
findDependenceOnScale(const ModelAnalysis &Models,
                      llvm::ArrayRef<const Site *> Scalings,
                      llvm::ArrayRef<const Site *> Unscalings);

} // namespace mezzo
