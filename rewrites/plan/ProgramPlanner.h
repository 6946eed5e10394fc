#pragma once

#include "rewrites/plan/Policy.h"
#include "rewrites/program/ModelAnalysis.h"

namespace mezzo {

/// Every decision for one program. Those of a disabled check are left out,
/// except that a reason to withhold the program is always given.
std::vector<Decision> planProgram(const ModelAnalysis &Models,
                                  const Policy &Wanted,
                                  llvm::ArrayRef<Decision> Mismatches,
                                  const Vetoes &Vetoed);

} // namespace mezzo
