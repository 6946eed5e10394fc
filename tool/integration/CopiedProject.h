#pragma once

#include "tool/driver/Project.h"
#include "tool/integration/UnitCopier.h"

namespace mezzo {

struct CopiedUnit {
  /// As the project wrote it.
  clang::tooling::CompileCommand Command;
  /// The real paths of the source and of its project headers, as they are read.
  std::vector<std::string> Files;
  /// Of their texts as they were planned, by the paths that lead to them.
  std::map<std::string, uint64_t> Hashes;
  UnitCopies Copies;
};

/// A conversion that leaves the project's files alone.
struct CopiedProject {
  std::vector<CopiedUnit> Units;
  /// The real paths of the files with edits.
  std::vector<std::string> Edited;
  /// The files that the result depends on.
  std::set<std::string> Inputs;
};

/// Plans the `Named` sources, says what it did, and brings the copies under
/// `Given.OutputFolder` up to date. A source that does not compile is an error.
llvm::Expected<CopiedProject> convertToCopies(const CommandLine &Given,
                                              const CompileCommands &Commands,
                                              std::set<std::string> Named);

} // namespace mezzo
