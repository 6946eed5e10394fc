#pragma once

#include "tool/driver/Project.h"

namespace mezzo {

/// If the converted code would not compile, finds the first edit that breaks
/// it, and rules that edit out. Returns whether there is reason
/// to plan again.
bool ruleOutBrokenEdit(llvm::ArrayRef<Finding> Findings, Project &Sources);

} // namespace mezzo
