// The files as an audit's run sees them: the user's, with the run's own changes
// laid over them. Every change goes to a tree in the run's folder, under the
// file's full path. That tree has these kinds of entry:
//
// - A partial folder, marked by its sticky bit. A name that it lacks is looked
//   up in the user's folder of the same path.
// - A complete folder, which hides the user's. A folder is completed before it
//   is listed, or loses one of the user's entries.
// - A placeholder: a link to one of the user's files, which is unchanged. So a
//   file can be renamed or deleted without a copy.
// - The run's own files and links.
#pragma once

#include <array>
#include <climits>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mezzo::audit {

using PathBuffer = std::array<char, PATH_MAX>;

/// The C library's functions are the ones that the guard replaces.
template <class... Arguments> int callSystem(long Number, Arguments... Each) {
  return static_cast<int>(syscall(Number, Each...));
}

/// Whether the run has changed anything yet.
bool hasOverlay();

/// Turns a full path in the overlay into the one that the program knows.
void hideOverlay(char *Path);

/// A path that the program names. Each of the methods that return a path gives
/// the one to use in its place, or null with errno set. That path is relative
/// to the same folder as the program's.
class OverlaidPath {
public:
  enum Links { Follow, DoNotFollow };

  /// \p Folder is as for openat.
  OverlaidPath(int Folder, const char *Path, Links How);

  const char *toRead();
  /// Like toRead, but a folder also has the run's own entries.
  const char *toList();
  /// The partial folder that toList would complete, or null if there is none.
  const char *changedFolder() const;
  /// For a call that fails if the path exists.
  const char *toCreate();
  /// For a call that changes the contents, or creates the file.
  const char *toWrite(bool KeepsContents);
  /// For a call that changes the attributes, or makes a hard link.
  const char *toChange();
  const char *toReplace();
  const char *toRemove();
  /// Like toRemove, but a folder takes along all that is in it.
  const char *toMove();
  /// With no links, as the program should see it.
  const char *fullPath();

  /// False for what is not a user's file, such as /proc.
  bool isGuarded() const { return Where != Free; }
  /// The type and permissions, or 0 if there is no such file.
  mode_t mode() const { return Mode; }

private:
  enum Place { Free, Missing, Users, Placeholder, Partial, Own };

  bool walk(PathBuffer &Rest, Links How);
  void step();
  bool makeParents();
  const char *toOwn();

  const char *Given;
  /// The overlay's path followed by the full path, which starts at Full.
  PathBuffer Inside;
  char *Full = nullptr;
  /// Where the file is now.
  PathBuffer Actual;
  Place Where = Free;
  mode_t Mode = 0;
  int Failure = 0;
};

} // namespace mezzo::audit
