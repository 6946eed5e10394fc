#pragma once

#include "matchers/Facts.h"
#include "clang/Tooling/CompilationDatabase.h"
#include "llvm/ADT/StringSet.h"

#include <map>
#include <set>

namespace mezzo {

/// The C++ sources in the compilation database that have not been parsed. A
/// parse takes seconds, but finding a source's headers takes milliseconds.
class OtherSources {
public:
  OtherSources(const clang::tooling::CompilationDatabase &Commands,
               const std::set<std::string> &Parsed);

  /// Removes and returns those that include a header with some of the
  /// functions in `Known`.
  std::set<std::string> takeRelatedTo(llvm::ArrayRef<FileFacts> Known);
  std::set<std::string> takeAll();

private:
  struct Headers {
    bool AreKnown = true;
    llvm::StringSet<> RealPaths;
  };

  std::map<std::string, Headers> Remaining;
};

} // namespace mezzo
