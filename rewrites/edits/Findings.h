#pragma once

#include "rewrites/edits/Edits.h"
#include "rewrites/plan/Decision.h"
#include "clang/Basic/SourceManager.h"
#include "llvm/ADT/StringMap.h"

namespace mezzo {

/// A decision with its message and its edits.
struct Finding {
  const Decision *Decided;
  std::string Message;
  Edits Fix = {};
  /// Apart from the fix, since Clang would print every line up to it.
  std::optional<Edit> Include = {};
};

/// The project's files by path. Each is read once.
class SourceTexts {
public:
  explicit SourceTexts(clang::SourceManager &Sources) : Sources(Sources) {}

  /// Invalid if the file cannot be read.
  clang::FileID fileAt(llvm::StringRef Path);
  llvm::StringRef textOf(llvm::StringRef Path) {
    return Sources.getBufferData(fileAt(Path));
  }
  clang::SourceLocation locationOf(llvm::StringRef Path, unsigned Offset) {
    return Sources.getComposedLoc(fileAt(Path), Offset);
  }
  unsigned lineOf(const Span &Where) {
    return Sources.getLineNumber(fileAt(Where.File), Where.Begin);
  }
  /// As `path:line`.
  std::string describe(const Span &Where);
  clang::SourceManager &sources() { return Sources; }

private:
  clang::SourceManager &Sources;
  llvm::StringMap<clang::FileID> Loaded;
};

/// Adds the runtime's `#include` to the first fix in each file that lacks it.
void addIncludes(std::vector<Finding> &Findings, SourceTexts &Texts);

/// Each file's are sorted for applyEdits().
using EditsByFile = std::map<std::string, Edits>;

/// All the fixes.
EditsByFile editsByFile(llvm::ArrayRef<Finding> Findings);

} // namespace mezzo
