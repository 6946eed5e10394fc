// A source's preamble: its directives, and those of its headers, up to the
// first token of project code. Only the headers that are included there can be
// precompiled without changing what the source means.
#pragma once

#include "tool/cache/SilentRun.h"

namespace mezzo {

struct LibraryInclude {
  /// As it was spelled, without brackets or quotes.
  std::string Name;
  llvm::sys::fs::UniqueID File;

  bool isStandard() const;
};

struct Preamble {
  /// In order, up to LibTorch's. Those that may as well come later are left
  /// out, so that more sources agree.
  std::vector<LibraryInclude> Headers;
  /// What the project defines or undefines before the last of them, and what it
  /// finds undefined.
  std::vector<std::string> SetMacros, MissedMacros;
};

/// It has no headers unless LibTorch comes before all project code.
Preamble readPreamble(const clang::CompilerInvocation &Invocation,
                      FileSystem Disk);

/// The folders that LibTorch's and mezzo's headers are in.
inline constexpr llvm::StringRef TorchFolders[] = {"torch", "ATen", "c10",
                                                   "mezzo"};

} // namespace mezzo
