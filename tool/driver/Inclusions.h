#pragma once

#include "clang/Lex/Preprocessor.h"

namespace mezzo {

/// An `#include` in the project's code, and the file that it found.
struct Inclusion {
  /// A real path. Empty for the command's `-include`.
  std::string Includer;
  /// Of the `#`.
  unsigned Offset = 0;
  /// Without brackets or quotes.
  std::string Name;
  /// A real path.
  std::string Target;
  /// The same, unless the file was found through a link to it. Its own includes
  /// are looked for beside this.
  std::string Location;
};

using Inclusions = std::vector<Inclusion>;

void recordInclusions(clang::Preprocessor &Directives, Inclusions &Into);

} // namespace mezzo
