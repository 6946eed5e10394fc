#pragma once

#include <string>
#include <tuple>

namespace mezzo {

/// The bytes [Begin, End) of the file with this real path.
struct Span {
  std::string File;
  unsigned Begin = 0;
  unsigned End = 0;

  bool contains(const Span &Other) const {
    return Begin <= Other.Begin && Other.End <= End && File == Other.File;
  }
  bool operator==(const Span &Other) const {
    return Begin == Other.Begin && End == Other.End && File == Other.File;
  }
  bool operator!=(const Span &Other) const { return !(*this == Other); }
  /// In source order, and a span before those inside it.
  bool operator<(const Span &Other) const {
    return std::tie(File, Begin, Other.End) <
           std::tie(Other.File, Other.Begin, End);
  }
};

} // namespace mezzo
