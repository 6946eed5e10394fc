// Files that are older than the audit outlive it: see GuardedCalls.cpp.
#pragma once

#include <array>
#include <climits>

namespace mezzo::audit {

using PathBuffer = std::array<char, PATH_MAX>;

/// A path that the program names, and its double in the run's folder. That is
/// where the runtime puts what mezzo::save writes.
class GuardedPath {
public:
  enum Links { Follow, DoNotFollow };

  /// \p Folder is as for openat.
  GuardedPath(int Folder, const char *Path, Links How);

  /// Whether anything has a double yet. It saves looking at the path.
  static bool anyHasDouble();

  /// Whether it exists, and did before the audit began.
  bool isOld() const;
  bool isOldFile() const;
  bool exists() const;
  bool hasDouble() const;
  bool doubleIsFile() const;
  /// Makes the folders above it.
  const char *prepareDouble();
  const char *theDouble() const { return Double.data(); }

private:
  /// Both are empty if it is not guarded.
  PathBuffer Real{};
  PathBuffer Double{};
};

} // namespace mezzo::audit
