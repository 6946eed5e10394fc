// A compiler has to read the converted text in place of a file, and GCC has no
// flag for that. So an edited file is copied, and so is each file that leads to
// it, with its includes pointed at the copies. All others are read where they
// are, and `#pragma once` and precompiled headers see each under one name.
#pragma once

#include "rewrites/edits/Findings.h"
#include "tool/driver/Inclusions.h"
#include "clang/Tooling/CompilationDatabase.h"

namespace mezzo {

/// The copies that one compile command needs.
struct UnitCopies {
  /// What to compile in place of the source. Empty if it needs no copy.
  std::string Source;
  /// The same for the command's `-include`, by the name that it gives.
  std::map<std::string, std::string> Forced;
  /// By the path of each copy.
  std::map<std::string, std::string> Texts, Originals;
  /// The source's text for another folder, whether or not it needs a copy.
  std::string SourceText;
};

/// A copy's path in `Folder` follows from its text and that of the copies that
/// it includes. So a command needs to run again only if a path has changed.
UnitCopies copiesFor(const clang::tooling::CompileCommand &Command,
                     const FileFacts &Facts, const Inclusions &Included,
                     const EditsByFile &Changes, SourceTexts &Texts,
                     llvm::StringRef Folder);

} // namespace mezzo
