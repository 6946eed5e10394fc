#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <string>

namespace mezzo {

/// Does something for each of some sources, several at once.
struct WorkerPool {
  unsigned Count = 1;
  bool ShowsProgress = false;

  /// Calls `Work` with each index. Progress reads "[1/9] `Before`
  /// a.cpp`After`", and is in the sources' order however many run at once.
  void run(llvm::ArrayRef<std::string> Sources, llvm::StringRef Before,
           llvm::StringRef After, llvm::function_ref<void(size_t)> Work) const;
};

} // namespace mezzo
