#pragma once

#include "matchers/torch/SourceIndex.h"
#include "llvm/ADT/StringSet.h"

namespace mezzo {

/// Finds training calls in the `#if` branches that this build leaves out. They
/// have no AST, so they cannot be converted, yet another build would run them
/// beside calls that were. The result is a pseudo-function of blockers.
/// `Schedulers` are the variables and fields whose `step` is no optimizer's.
Function scanInactiveCode(llvm::ArrayRef<clang::SourceRange> Skipped,
                          const llvm::StringSet<> &Schedulers,
                          SourceIndex &Index);

} // namespace mezzo
