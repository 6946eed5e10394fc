// Makes the entries that Overlay.h describes. Several processes may do so at
// once.
#pragma once

#include "Overlay.h"

#include <cerrno>
#include <cstdio>

namespace mezzo::audit {

/// Returns false, with errno set, if the text does not fit.
template <class... Values>
bool format(PathBuffer &Into, const char *Pattern, Values... Each) {
  const int Length = std::snprintf(Into.data(), Into.size(), Pattern, Each...);
  if (Length >= 0 && static_cast<size_t>(Length) < Into.size())
    return true;
  errno = ENAMETOOLONG;
  return false;
}

struct RunFolder {
  RunFolder();

  PathBuffer Path{};
  PathBuffer Overlay{};
  /// The length of Overlay, or 0 if there is no audit.
  size_t Length = 0;
  timespec Start{};
};

const RunFolder &theRun();

/// Like lstat. The mode is 0 if there is no such file.
struct stat describe(const char *Path);
bool readLink(const char *Path, PathBuffer &Target);
/// \p Folder is as for openat.
bool findPathOf(int Folder, PathBuffer &Into);

inline bool isPartialFolder(mode_t Mode) {
  return S_ISDIR(Mode) && (Mode & S_ISVTX) != 0;
}
/// The user's file that a link stands for, or null if it is an ordinary link.
const char *fileBehind(const PathBuffer &Target);
bool isEmptyFolder(const char *Path);

// The rest take full paths in the overlay, and return false with errno set.

bool makePartialFolder(const char *Inside);
/// Makes the entry that stands for the user's one, unless there is an entry.
bool mirror(const char *Inside);
bool complete(const char *Inside);
bool completeAllBelow(const char *Inside);
/// Gives the run its own copy of the user's file \p Source.
bool copyUp(const char *Source, const char *Inside, bool KeepsContents);

} // namespace mezzo::audit
