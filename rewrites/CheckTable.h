#pragma once

#include "rewrites/PlannedCheck.h"

namespace mezzo {

struct CheckEntry {
  llvm::StringRef Name;
  std::unique_ptr<PlannedCheck> (*Make)(llvm::StringRef Name,
                                        clang::tidy::ClangTidyContext *Context,
                                        FactCollector &Collector);
};

/// Every check of mezzo's, by name.
llvm::ArrayRef<CheckEntry> checkTable();

} // namespace mezzo
