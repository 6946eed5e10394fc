#pragma once

#include "matchers/facts/Facts.h"
#include "tool/driver/CompileCommands.h"

#include <set>

namespace mezzo {

/// The C++ sources in the compilation database that have not been parsed. A
/// parse takes seconds, but finding a source's headers takes milliseconds.
class OtherSources {
public:
  OtherSources(const CompileCommands &Commands,
               const std::set<std::string> &Parsed, unsigned Jobs);

  /// Removes and returns those that include a header with some of the
  /// functions in `Known`, and those whose headers could not be found.
  std::vector<std::string> takeRelatedTo(llvm::ArrayRef<FileFacts> Known);
  std::vector<std::string> takeAll();

private:
  std::vector<std::string> take(std::vector<unsigned> Indices);

  /// Sorted. One that was taken is empty.
  std::vector<std::string> Sources;
  /// Indices into those, by the real path of a file that they include.
  llvm::StringMap<std::vector<unsigned>> Includers;
  std::vector<unsigned> Unscanned;
};

} // namespace mezzo
