#include "GuardedPaths.h"

#include "audit/record.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <tuple>
#include <unistd.h>

namespace mezzo::audit {
namespace {

template <class... Values>
bool format(PathBuffer &Into, const char *Pattern, Values... Each) {
  const int Length = std::snprintf(Into.data(), Into.size(), Pattern, Each...);
  if (Length < 0 || static_cast<size_t>(Length) >= Into.size())
    Into[0] = '\0';
  return Into[0] != '\0';
}

/// Like lstat, with the creation time. The mode is 0 if there is no such file.
struct statx describe(const PathBuffer &Path) {
  struct statx Found{};
  struct stat Plain{};
  if (syscall(SYS_statx, AT_FDCWD, Path.data(), AT_SYMLINK_NOFOLLOW,
              STATX_TYPE | STATX_MTIME | STATX_BTIME, &Found) != 0 &&
      fstatat(AT_FDCWD, Path.data(), &Plain, AT_SYMLINK_NOFOLLOW) == 0) {
    Found.stx_mode = Plain.st_mode;
    Found.stx_mtime.tv_sec = Plain.st_mtim.tv_sec;
    Found.stx_mtime.tv_nsec = Plain.st_mtim.tv_nsec;
  }
  return Found;
}

struct RunFolder {
  RunFolder() {
    const char *Named = std::getenv(audit_record::kFolderVariable);
    PathBuffer Request;
    if (!Named || !realpath(Named, Path.data()) ||
        !format(Request, "%s/%s", Path.data(), audit_record::kRequestFile))
      return;
    Start = describe(Request).stx_mtime;
    format(Overlays, "%s/%s", Path.data(), audit_record::kSavedFolder);
  }

  PathBuffer Path{};
  /// Empty if there is no audit.
  PathBuffer Overlays{};
  statx_timestamp Start{};
};

const RunFolder TheRun;

bool isBelow(const PathBuffer &Path, const char *Folder) {
  const size_t Length = std::strlen(Folder);
  return std::strncmp(Path.data(), Folder, Length) == 0 &&
         (Path[Length] == '/' || Path[Length] == '\0');
}

bool resolve(int Folder, const char *Path, GuardedPath::Links How,
             PathBuffer &Into) {
  PathBuffer Given, Parent;
  if (!(Path[0] == '/' ? format(Given, "%s", Path)
        : Folder == AT_FDCWD
            ? format(Given, "./%s", Path)
            : format(Given, "/proc/self/fd/%d/%s", Folder, Path)))
    return false;
  if (How == GuardedPath::Follow && realpath(Given.data(), Into.data()))
    return true;
  for (size_t End = std::strlen(Given.data());
       End > 1 && Given[End - 1] == '/';)
    Given[--End] = '\0';
  char *Slash = std::strrchr(Given.data(), '/');
  *Slash = '\0';
  const bool IsInRoot = Slash == Given.data();
  Parent[0] = '\0';
  return (IsInRoot || realpath(Given.data(), Parent.data())) &&
         format(Into, "%s/%s", Parent.data(), Slash + 1);
}

} // namespace

GuardedPath::GuardedPath(int Folder, const char *Path, Links How) {
  bool IsGuarded = TheRun.Overlays[0] != '\0' && Path && Path[0] != '\0' &&
                   resolve(Folder, Path, How, Real);
  for (const char *Free : {TheRun.Path.data(), "/proc", "/sys"})
    IsGuarded = IsGuarded && !isBelow(Real, Free);
  if (!IsGuarded ||
      !format(Overlay, "%s%s", TheRun.Overlays.data(), Real.data()))
    Real[0] = '\0';
}

bool GuardedPath::anyHasOverlay() {
  return describe(TheRun.Overlays).stx_mode != 0;
}

bool GuardedPath::isOld() const {
  const struct statx Found = describe(Real);
  // Not every file system knows when a file was made.
  const statx_timestamp &Made =
      (Found.stx_mask & STATX_BTIME) != 0 ? Found.stx_btime : Found.stx_mtime;
  return (S_ISREG(Found.stx_mode) || S_ISDIR(Found.stx_mode) ||
          S_ISLNK(Found.stx_mode)) &&
         std::tie(Made.tv_sec, Made.tv_nsec) <=
             std::tie(TheRun.Start.tv_sec, TheRun.Start.tv_nsec);
}

bool GuardedPath::isOldFile() const {
  return S_ISREG(describe(Real).stx_mode) && isOld();
}

bool GuardedPath::exists() const { return describe(Real).stx_mode != 0; }

bool GuardedPath::hasOverlay() const { return describe(Overlay).stx_mode != 0; }

bool GuardedPath::overlayIsFile() const {
  return S_ISREG(describe(Overlay).stx_mode);
}

const char *GuardedPath::prepareOverlay() {
  for (char *Slash = Overlay.data() + std::strlen(TheRun.Path.data());
       (Slash = std::strchr(Slash + 1, '/'));) {
    *Slash = '\0';
    mkdir(Overlay.data(), S_IRWXU);
    *Slash = '/';
  }
  return Overlay.data();
}

} // namespace mezzo::audit
