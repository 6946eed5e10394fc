// The paths that GuardedCalls.cpp protects: files older than the audit.
#pragma once

#include <array>
#include <climits>

namespace mezzo::audit {

using PathBuffer = std::array<char, PATH_MAX>;

/// A path that the program names, and its overlay copy in the run's folder.
/// Writes that would replace an old file go to that copy, as does whatever
/// mezzo::save writes.
class GuardedPath {
public:
  enum Links { Follow, DoNotFollow };

  /// \p Folder is as for openat.
  GuardedPath(int Folder, const char *Path, Links How);

  /// Whether any overlay copy exists yet. If not, reads need no redirection.
  static bool anyHasOverlay();

  /// Whether it exists, and did before the audit began.
  bool isOld() const;
  bool isOldFile() const;
  bool exists() const;
  bool hasOverlay() const;
  bool overlayIsFile() const;
  /// Creates the overlay copy's parent folders, and returns its path.
  const char *prepareOverlay();
  const char *overlay() const { return Overlay.data(); }

private:
  /// Both are empty for a path that needs no protection, such as /proc.
  PathBuffer Real{};
  PathBuffer Overlay{};
};

} // namespace mezzo::audit
