#include "OverlayTree.h"

#include "audit/record.h"

#include <cstdlib>
#include <cstring>
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/sendfile.h>

namespace mezzo::audit {
namespace {

/// The kernel follows such a link like any other, and no program writes one.
constexpr const char *PlaceholderMark = "/./././.";

class OpenFile {
public:
  OpenFile(const char *Path, int Flags, mode_t Mode = 0)
      : Number(
            callSystem(SYS_openat, AT_FDCWD, Path, Flags | O_CLOEXEC, Mode)) {}
  OpenFile(const OpenFile &) = delete;
  OpenFile &operator=(const OpenFile &) = delete;
  ~OpenFile() {
    if (Number >= 0)
      close(Number);
  }

  const int Number;
};

/// Lets one thread of the run's processes at a time add to the tree.
class TreeLock {
public:
  TreeLock() {
    while (flock(File.Number, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  TreeLock(const TreeLock &) = delete;
  TreeLock &operator=(const TreeLock &) = delete;
  // Closing is not enough, since a child may have inherited the descriptor.
  ~TreeLock() { flock(File.Number, LOCK_UN); }

private:
  OpenFile File{theRun().Path.data(), O_RDONLY};
};

/// Stops and returns false as soon as \p Visit does, or if it cannot list.
template <class Visitor> bool forEachName(const char *Folder, Visitor Visit) {
  const OpenFile File(Folder, O_RDONLY | O_DIRECTORY);
  if (File.Number < 0)
    return false;
  alignas(dirent64) std::array<char, 2048> Entries;
  int Size = 0;
  while ((Size = callSystem(SYS_getdents64, File.Number, Entries.data(),
                            Entries.size())) > 0) {
    for (int At = 0; At < Size;) {
      const auto *Entry = reinterpret_cast<const dirent64 *>(&Entries[At]);
      At += Entry->d_reclen;
      if (std::strcmp(Entry->d_name, ".") != 0 &&
          std::strcmp(Entry->d_name, "..") != 0 && !Visit(Entry->d_name))
        return false;
    }
  }
  return Size == 0;
}

const char *usersPathOf(const char *Inside) {
  return Inside[theRun().Length] != '\0' ? Inside + theRun().Length : "/";
}

bool copyContents(const char *Source, int Copy) {
  const OpenFile File(Source, O_RDONLY);
  if (File.Number < 0)
    return false;
  ssize_t Sent = 0;
  while ((Sent = sendfile(Copy, File.Number, nullptr, size_t{1} << 30)) > 0) {
  }
  return Sent == 0;
}

} // namespace

RunFolder::RunFolder() {
  const char *Named = std::getenv(audit_record::kFolderVariable);
  if (!Named)
    return;
  const OpenFile Folder(Named, O_PATH);
  if (Folder.Number < 0 || !findPathOf(Folder.Number, Path) ||
      !format(Overlay, "%s/%s", Path.data(), audit_record::kRequestFile))
    return;
  Start = describe(Overlay.data()).st_mtim;
  if (format(Overlay, "%s/%s", Path.data(), audit_record::kOverlayFolder))
    Length = std::strlen(Overlay.data());
}

// Other libraries' constructors may come first.
const RunFolder &theRun() {
  static const RunFolder Run;
  return Run;
}

struct stat describe(const char *Path) {
  struct stat Found{};
  callSystem(SYS_newfstatat, AT_FDCWD, Path, &Found, AT_SYMLINK_NOFOLLOW);
  return Found;
}

bool readLink(const char *Path, PathBuffer &Target) {
  const int Length = callSystem(SYS_readlinkat, AT_FDCWD, Path, Target.data(),
                                Target.size() - 1);
  Target[Length > 0 ? Length : 0] = '\0';
  return Length > 0;
}

bool findPathOf(int Folder, PathBuffer &Into) {
  std::array<char, 32> Link;
  std::snprintf(Link.data(), Link.size(), "/proc/self/fd/%d", Folder);
  const bool IsFound =
      Folder == AT_FDCWD ? callSystem(SYS_getcwd, Into.data(), Into.size()) > 0
                         : readLink(Link.data(), Into);
  return IsFound && Into[0] == '/';
}

const char *fileBehind(const PathBuffer &Target) {
  const size_t Length = std::strlen(PlaceholderMark);
  return std::strncmp(Target.data(), PlaceholderMark, Length) == 0
             ? &Target[Length]
             : nullptr;
}

bool isEmptyFolder(const char *Path) {
  return forEachName(Path, [](const char *) { return false; });
}

bool makePartialFolder(const char *Inside) {
  return callSystem(SYS_mkdirat, AT_FDCWD, Inside, S_IRWXU | S_ISVTX) == 0 ||
         errno == EEXIST;
}

bool mirror(const char *Inside) {
  const char *Users = usersPathOf(Inside);
  const mode_t Mode = describe(Users).st_mode;
  if (S_ISDIR(Mode))
    return makePartialFolder(Inside);
  PathBuffer Target;
  if (!(S_ISLNK(Mode) ? readLink(Users, Target)
                      : format(Target, "%s%s", PlaceholderMark, Users)))
    return false;
  return callSystem(SYS_symlinkat, Target.data(), AT_FDCWD, Inside) == 0 ||
         errno == EEXIST;
}

bool complete(const char *Inside) {
  const TreeLock Lock;
  if (!isPartialFolder(describe(Inside).st_mode))
    return true;
  const auto Add = [&](const char *Name) {
    PathBuffer Entry;
    return format(Entry, "%s/%s", Inside, Name) && mirror(Entry.data());
  };
  const char *Users = usersPathOf(Inside);
  const mode_t Mode = (describe(Users).st_mode & ACCESSPERMS) | S_IRWXU;
  return forEachName(Users, Add) &&
         callSystem(SYS_fchmodat, AT_FDCWD, Inside, Mode) == 0;
}

bool completeAllBelow(const char *Inside) {
  if (!S_ISDIR(describe(Inside).st_mode))
    return true;
  return complete(Inside) && forEachName(Inside, [&](const char *Name) {
           PathBuffer Entry;
           return format(Entry, "%s/%s", Inside, Name) &&
                  completeAllBelow(Entry.data());
         });
}

bool copyUp(const char *Source, const char *Inside, bool KeepsContents) {
  const TreeLock Lock;
  if (S_ISREG(describe(Inside).st_mode))
    return true;
  // Other processes must not see half a copy.
  PathBuffer Draft;
  if (!format(Draft, "%s.draft", theRun().Overlay.data()))
    return false;
  callSystem(SYS_unlinkat, AT_FDCWD, Draft.data(), 0);
  const struct stat Original = describe(Source);
  const std::array Times{Original.st_atim, Original.st_mtim};
  const OpenFile Copy(Draft.data(), O_CREAT | O_EXCL | O_WRONLY, S_IRUSR);
  return Copy.Number >= 0 &&
         (!KeepsContents || copyContents(Source, Copy.Number)) &&
         callSystem(SYS_fchmod, Copy.Number, Original.st_mode & ACCESSPERMS) ==
             0 &&
         callSystem(SYS_utimensat, Copy.Number, nullptr, Times.data(), 0) ==
             0 &&
         callSystem(SYS_renameat2, AT_FDCWD, Draft.data(), AT_FDCWD, Inside,
                    0) == 0;
}

} // namespace mezzo::audit
