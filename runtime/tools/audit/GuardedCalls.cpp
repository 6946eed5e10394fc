// A library that an audit preloads into the program. The runtime redirects
// saves to a temporary folder, so a program that rotates its checkpoints would
// delete the old ones and leave no new one. Here an old file cannot be
// replaced, renamed or deleted, and the program reads the overlay copy of a
// file that has one.
//
// Shells load it too, so it must need no C++ library.

#include "GuardedPaths.h"

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mezzo::audit {

template <class... Arguments>
static int callSystem(long Number, Arguments... Each) {
  return static_cast<int>(syscall(Number, Each...));
}

/// Calls \p Use with the overlay copy's path if there is one, or if the call
/// would replace an old file. Otherwise it passes \p Path.
template <class Call>
static auto withPath(int Folder, const char *Path, bool Replaces, Call Use) {
  if (!Replaces && !GuardedPath::anyHasOverlay())
    return Use(Path);
  GuardedPath File(Folder, Path, GuardedPath::Follow);
  if (Replaces && File.isOldFile())
    close(callSystem(SYS_openat, AT_FDCWD, File.prepareOverlay(),
                     O_CREAT | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR));
  else if (!File.overlayIsFile())
    return Use(Path);
  return Use(File.overlay());
}

static int openFile(int Folder, const char *Path, int Flags, mode_t Mode) {
  return withPath(Folder, Path, (Flags & O_TRUNC) != 0, [&](const char *Given) {
    return callSystem(SYS_openat, Folder, Given, Flags, Mode);
  });
}

static mode_t modeAfter(int Flags, va_list Rest) {
  const bool Creates =
      (Flags & O_CREAT) != 0 || (Flags & O_TMPFILE) == O_TMPFILE;
  return Creates ? va_arg(Rest, mode_t) : 0;
}

static int describeFile(const char *Path, struct stat *Into, int Flags) {
  return withPath(AT_FDCWD, Path, false, [&](const char *Given) {
    return fstatat(AT_FDCWD, Given, Into, Flags);
  });
}

static int removeFile(int Folder, const char *Path, int Flags) {
  const GuardedPath File(Folder, Path, GuardedPath::DoNotFollow);
  const bool HadOverlay =
      callSystem(SYS_unlinkat, AT_FDCWD, File.overlay(), Flags) == 0;
  if (File.isOld() || (HadOverlay && !File.exists()))
    return 0;
  return callSystem(SYS_unlinkat, Folder, Path, Flags);
}

static int moveFile(int FromFolder, const char *FromPath, int ToFolder,
                    const char *ToPath, unsigned Flags) {
  const GuardedPath From(FromFolder, FromPath, GuardedPath::DoNotFollow);
  GuardedPath To(ToFolder, ToPath, GuardedPath::DoNotFollow);
  const bool HadOverlay = From.hasOverlay();
  if (HadOverlay)
    callSystem(SYS_renameat2, AT_FDCWD, From.overlay(), AT_FDCWD,
               To.prepareOverlay(), 0);
  if (From.isOld() || (HadOverlay && !From.exists()))
    return 0;
  if (!From.exists() || !To.isOld() || (Flags & RENAME_NOREPLACE) != 0)
    return callSystem(SYS_renameat2, FromFolder, FromPath, ToFolder, ToPath,
                      Flags);
  // Between file systems this fails, and the new file stays where it is.
  if (!HadOverlay)
    callSystem(SYS_renameat2, FromFolder, FromPath, AT_FDCWD,
               To.prepareOverlay(), 0);
  return 0;
}

// An asm label sets the symbol's name, since the C library's headers define
// some of these functions inline.
#define MEZZO_REPLACE(Symbol, Result, ...)                                     \
  __attribute__((visibility("default"))) Result replace_##Symbol(              \
      __VA_ARGS__) __asm__(#Symbol);                                           \
  Result replace_##Symbol(__VA_ARGS__)

#define MEZZO_REPLACE_OPENS(Bits)                                              \
  MEZZO_REPLACE(open##Bits, int, const char *Path, int Flags, ...) {           \
    va_list Rest;                                                              \
    va_start(Rest, Flags);                                                     \
    const mode_t Mode = modeAfter(Flags, Rest);                                \
    va_end(Rest);                                                              \
    return openFile(AT_FDCWD, Path, Flags, Mode);                              \
  }                                                                            \
  MEZZO_REPLACE(openat##Bits, int, int Folder, const char *Path, int Flags,    \
                ...) {                                                         \
    va_list Rest;                                                              \
    va_start(Rest, Flags);                                                     \
    const mode_t Mode = modeAfter(Flags, Rest);                                \
    va_end(Rest);                                                              \
    return openFile(Folder, Path, Flags, Mode);                                \
  }                                                                            \
  MEZZO_REPLACE(__open##Bits##_2, int, const char *Path, int Flags) {          \
    return openFile(AT_FDCWD, Path, Flags, 0);                                 \
  }                                                                            \
  MEZZO_REPLACE(__openat##Bits##_2, int, int Folder, const char *Path,         \
                int Flags) {                                                   \
    return openFile(Folder, Path, Flags, 0);                                   \
  }                                                                            \
  MEZZO_REPLACE(creat##Bits, int, const char *Path, mode_t Mode) {             \
    return openFile(AT_FDCWD, Path, O_CREAT | O_WRONLY | O_TRUNC, Mode);       \
  }                                                                            \
  MEZZO_REPLACE(fopen##Bits, FILE *, const char *Path, const char *Mode) {     \
    auto *Own = reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, "fopen")); \
    return withPath(AT_FDCWD, Path, Mode[0] == 'w' && !std::strchr(Mode, 'x'), \
                    [&](const char *Given) { return Own(Given, Mode); });      \
  }                                                                            \
  MEZZO_REPLACE(stat##Bits, int, const char *Path, struct stat *Into) {        \
    return describeFile(Path, Into, 0);                                        \
  }                                                                            \
  MEZZO_REPLACE(lstat##Bits, int, const char *Path, struct stat *Into) {       \
    return describeFile(Path, Into, AT_SYMLINK_NOFOLLOW);                      \
  }                                                                            \
  MEZZO_REPLACE(__xstat##Bits, int, int, const char *Path,                     \
                struct stat *Into) {                                           \
    return describeFile(Path, Into, 0);                                        \
  }                                                                            \
  MEZZO_REPLACE(__lxstat##Bits, int, int, const char *Path,                    \
                struct stat *Into) {                                           \
    return describeFile(Path, Into, AT_SYMLINK_NOFOLLOW);                      \
  }

// NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage,readability-identifier-naming)
MEZZO_REPLACE_OPENS()
MEZZO_REPLACE_OPENS(64)

MEZZO_REPLACE(access, int, const char *Path, int Mode) {
  return withPath(AT_FDCWD, Path, false, [&](const char *Given) {
    return callSystem(SYS_faccessat, AT_FDCWD, Given, Mode);
  });
}

MEZZO_REPLACE(unlinkat, int, int Folder, const char *Path, int Flags) {
  return removeFile(Folder, Path, Flags);
}

MEZZO_REPLACE(unlink, int, const char *Path) {
  return removeFile(AT_FDCWD, Path, 0);
}

MEZZO_REPLACE(rmdir, int, const char *Path) {
  return removeFile(AT_FDCWD, Path, AT_REMOVEDIR);
}

MEZZO_REPLACE(remove, int, const char *Path) {
  struct stat Found{};
  const bool IsFolder = describeFile(Path, &Found, AT_SYMLINK_NOFOLLOW) == 0 &&
                        S_ISDIR(Found.st_mode);
  return removeFile(AT_FDCWD, Path, IsFolder ? AT_REMOVEDIR : 0);
}

MEZZO_REPLACE(renameat2, int, int FromFolder, const char *From, int ToFolder,
              const char *To, unsigned Flags) {
  return moveFile(FromFolder, From, ToFolder, To, Flags);
}

MEZZO_REPLACE(renameat, int, int FromFolder, const char *From, int ToFolder,
              const char *To) {
  return moveFile(FromFolder, From, ToFolder, To, 0);
}

MEZZO_REPLACE(rename, int, const char *From, const char *To) {
  return moveFile(AT_FDCWD, From, AT_FDCWD, To, 0);
}

// A program that updates a "latest" link deletes it first. An old link survives
// that, so creating it again must appear to succeed.
MEZZO_REPLACE(symlink, int, const char *Target, const char *Path) {
  if (GuardedPath(AT_FDCWD, Path, GuardedPath::DoNotFollow).isOld())
    return 0;
  return callSystem(SYS_symlinkat, Target, AT_FDCWD, Path);
}
// NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage,readability-identifier-naming)

} // namespace mezzo::audit
