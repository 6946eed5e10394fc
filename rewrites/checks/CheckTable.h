#pragma once

#include "rewrites/edits/Findings.h"

namespace mezzo {

struct CheckEntry {
  llvm::StringRef Name;
  CheckId Id;
  /// For the decisions that edit.
  Finding (*DescribeEdit)(const Decision &Made, llvm::StringRef Source);
  /// If set, the check is off by default, and not even `mezzo-*` turns it on.
  bool MustBeNamed = false;

  bool isEnabledBy(llvm::StringRef Globs) const;
};

/// Every check of mezzo's, by name.
llvm::ArrayRef<CheckEntry> checkTable();
const CheckEntry &checkFor(const Decision &Made);

} // namespace mezzo
