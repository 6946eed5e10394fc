#pragma once

#include "matchers/facts/Facts.h"
#include "llvm/ADT/ArrayRef.h"

#include <set>

namespace mezzo {

/// The files that a linker would put together. It points into their facts.
struct Program {
  std::vector<const FileFacts *> Files;
  /// If so, it is the first file's.
  bool HasMain = false;
  /// For the orphans, whether another program has a `main`. A function in a
  /// header that nothing calls is then unused, and no entry to a library.
  bool IsBesideMain = false;
  /// Whether the user named one of its files.
  bool IsRequested = false;
  /// Whether every project function that it uses is defined in it.
  bool IsComplete = true;
};

/// Which of the files that no `main` reaches make up a program of their own.
enum class Orphans { Requested, All };

/// One program for each `main`, and one for the orphans. Programs may share
/// files, and unrelated ones may share names.
std::vector<Program> linkPrograms(llvm::ArrayRef<FileFacts> Files,
                                  const std::set<std::string> &Requested,
                                  Orphans Kept = Orphans::Requested);

} // namespace mezzo
