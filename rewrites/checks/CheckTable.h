#pragma once

#include "rewrites/checks/PlannedCheck.h"

namespace mezzo {

struct CheckEntry {
  llvm::StringRef Name;
  std::unique_ptr<PlannedCheck> (*Make)(llvm::StringRef Name,
                                        clang::tidy::ClangTidyContext *Context,
                                        FactCollector &Collector);
  /// If set, the check is off by default, and not even `mezzo-*` turns it on.
  bool MustBeNamed = false;

  bool isEnabledBy(llvm::StringRef Globs) const;
};

/// Every check of mezzo's, by name.
llvm::ArrayRef<CheckEntry> checkTable();

} // namespace mezzo
