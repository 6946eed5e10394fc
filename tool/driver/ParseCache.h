#pragma once

#include "tool/driver/Parsing.h"
#include "llvm/ADT/StringSet.h"

namespace mezzo {

/// The results of earlier parses, so that a build reads only the sources that
/// have changed. Threads may share it, but not processes.
class ParseCache {
public:
  /// With no folder, nothing is kept.
  ParseCache(std::string Folder,
             const clang::tooling::CompilationDatabase &Commands)
      : Folder(std::move(Folder)), Commands(Commands) {}

  /// Nothing if mezzo-tidy, the commands, the source or its headers differ.
  std::optional<ParsedSource> find(llvm::StringRef Source) const;
  /// A failure costs only time.
  void store(llvm::StringRef Source, const ParsedSource &Parsed) const;

  /// Whether the source, as it was last parsed, is known to compile with these
  /// texts. These two are for one thread, and work with no folder too.
  bool compilesWith(llvm::StringRef Source, const Contents &Replaced) const;
  void noteCompilesWith(llvm::StringRef Source, const Contents &Replaced);

private:
  std::string verdictPathFor(llvm::StringRef Source) const;
  std::string pathFor(llvm::StringRef Source) const;
  std::string stampFor(llvm::StringRef Source,
                       const ParsedSource &Parsed) const;

  const std::string Folder;
  const clang::tooling::CompilationDatabase &Commands;
  llvm::StringSet<> Verdicts;
};

} // namespace mezzo
