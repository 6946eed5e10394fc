#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mezzo {

struct FileChange {
  std::string Path; ///< A real path, so that links to it stay links.
  std::string Before;
  std::string After;
};

/// Fails if a file is read-only, or no longer holds `Before`.
llvm::Error checkWritable(llvm::ArrayRef<FileChange> Changes);

/// Changes every file or none, and keeps their modes and hard links. It fails
/// where checkWritable() does.
llvm::Error writeAll(llvm::ArrayRef<FileChange> Changes);

/// Creates or replaces one file, and never leaves part of the text in it. `-`
/// is stdout.
llvm::Error writeWhole(llvm::StringRef Path, llvm::StringRef Text);

/// The same, and creates its folder. A file that holds the text keeps its date.
llvm::Error writeIfDifferent(llvm::StringRef Path, llvm::StringRef Text);

} // namespace mezzo
