// A library that an audit preloads into the program, so that its runs change
// none of the user's files. See Overlay.h. This file replaces the calls that
// may change a file, and GuardedReads.cpp lets the program see those changes.
//
// Shells load it too, so it must need no C++ library.

#include "Replacing.h"

#include <cerrno>
#include <cstdarg>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <utime.h>

namespace mezzo::audit {

template <class Call>
static auto opening(int Folder, const char *Path, int Flags, Call Use) {
  const bool Writes = (Flags & O_ACCMODE) != O_RDONLY || (Flags & O_TRUNC) != 0;
  const bool Creates = (Flags & O_CREAT) != 0;
  if (!Path || (!Writes && !Creates && !hasOverlay()))
    return Use(Path);
  const bool MustBeNew = Creates && (Flags & O_EXCL) != 0;
  OverlaidPath File(Folder, Path,
                    MustBeNew || (Flags & O_NOFOLLOW) != 0
                        ? OverlaidPath::DoNotFollow
                        : OverlaidPath::Follow);
  if ((Flags & O_TMPFILE) == O_TMPFILE)
    return unlessNull(File.toChange(), Use);
  if (Writes && !MustBeNew)
    return unlessNull(File.toWrite((Flags & O_TRUNC) == 0), Use);
  if (Creates)
    return unlessNull(File.toCreate(), Use);
  return unlessNull((Flags & O_PATH) != 0 ? File.toRead() : File.toList(), Use);
}

static int openFile(int Folder, const char *Path, int Flags, mode_t Mode) {
  return opening(Folder, Path, Flags, [&](const char *Given) {
    return callSystem(SYS_openat, Folder, Given, Flags, Mode);
  });
}

static mode_t modeAfter(int Flags, va_list Rest) {
  const bool Creates =
      (Flags & O_CREAT) != 0 || (Flags & O_TMPFILE) == O_TMPFILE;
  return Creates ? va_arg(Rest, mode_t) : 0;
}

static int flagsOfStream(const char *Mode) {
  if (Mode[0] == 'r')
    return std::strchr(Mode, '+') ? O_RDWR : O_RDONLY;
  return O_WRONLY | O_CREAT | (Mode[0] == 'w' ? O_TRUNC : 0) |
         (std::strchr(Mode, 'x') ? O_EXCL : 0);
}

template <class Call>
static auto creating(int Folder, const char *Path, Call Use) {
  return unlessNull(
      OverlaidPath(Folder, Path, OverlaidPath::DoNotFollow).toCreate(), Use);
}

/// For mkstemp and its like, which fill in the last name of \p Pattern.
template <class Call> static auto creatingUnique(char *Pattern, Call Use) {
  return creating(AT_FDCWD, Pattern, [&](const char *Given) {
    // It is the pattern itself, or a buffer that lives until this returns.
    const auto Result = Use(const_cast<char *>(Given));
    const char *Slash = std::strrchr(Given, '/');
    const char *Name = Slash ? Slash + 1 : Given;
    const size_t Length = std::strlen(Name), Room = std::strlen(Pattern);
    if (Length <= Room)
      std::memmove(Pattern + Room - Length, Name, Length + 1);
    return Result;
  });
}

/// \p Flags are as for fstatat.
template <class Call>
static int changing(int Folder, const char *Path, int Flags, Call Use) {
  if (!Path)
    return Use(Path);
  return unlessNull(OverlaidPath(Folder, Path, linksOf(Flags)).toChange(), Use);
}

// The overlay marks folders with the sticky bit, and must be able to fill them.
static mode_t folderMode(mode_t Wanted) {
  return (Wanted & ACCESSPERMS) | S_IRWXU;
}

static int makeFolder(int Folder, const char *Path, mode_t Mode) {
  OverlaidPath File(Folder, Path, OverlaidPath::DoNotFollow);
  return unlessNull(File.toCreate(), [&](const char *Given) {
    return callSystem(SYS_mkdirat, Folder, Given,
                      File.isGuarded() ? folderMode(Mode) : Mode);
  });
}

static int makeNode(int Folder, const char *Path, mode_t Mode, dev_t Device) {
  return creating(Folder, Path, [&](const char *Given) {
    return callSystem(SYS_mknodat, Folder, Given, Mode, Device);
  });
}

static int makeSymlink(const char *Target, int Folder, const char *Path) {
  return creating(Folder, Path, [&](const char *Given) {
    return callSystem(SYS_symlinkat, Target, Folder, Given);
  });
}

static int makeLink(int FromFolder, const char *From, int ToFolder,
                    const char *To, int Flags) {
  const int Links = (Flags & AT_SYMLINK_FOLLOW) != 0 ? 0 : AT_SYMLINK_NOFOLLOW;
  return changing(FromFolder, From, Links, [&](const char *Source) {
    return creating(ToFolder, To, [&](const char *Target) {
      return callSystem(SYS_linkat, FromFolder, Source, ToFolder, Target,
                        Flags);
    });
  });
}

static int removeFile(int Folder, const char *Path, int Flags) {
  OverlaidPath File(Folder, Path, OverlaidPath::DoNotFollow);
  return unlessNull(File.toRemove(), [&](const char *Given) {
    return callSystem(SYS_unlinkat, Folder, Given, Flags);
  });
}

static int moveFile(int FromFolder, const char *FromPath, int ToFolder,
                    const char *ToPath, unsigned Flags) {
  OverlaidPath From(FromFolder, FromPath, OverlaidPath::DoNotFollow);
  OverlaidPath To(ToFolder, ToPath, OverlaidPath::DoNotFollow);
  return unlessNull(From.toMove(), [&](const char *Source) {
    return unlessNull((Flags & RENAME_EXCHANGE) != 0 ? To.toMove()
                                                     : To.toReplace(),
                      [&](const char *Target) {
                        return callSystem(SYS_renameat2, FromFolder, Source,
                                          ToFolder, Target, Flags);
                      });
  });
}

static int changeMode(int Folder, const char *Path, mode_t Mode, int Flags) {
  OverlaidPath File(Folder, Path, linksOf(Flags));
  if (S_ISLNK(File.mode())) {
    errno = EOPNOTSUPP;
    return -1;
  }
  const bool IsFolder = File.isGuarded() && S_ISDIR(File.mode());
  return unlessNull(File.toChange(), [&](const char *Given) {
    return callSystem(SYS_fchmodat, Folder, Given,
                      IsFolder ? folderMode(Mode) : Mode);
  });
}

static int changeOwner(int Folder, const char *Path, uid_t User, gid_t Group,
                       int Flags) {
  return changing(Folder, Path, Flags, [&](const char *Given) {
    return callSystem(SYS_fchownat, Folder, Given, User, Group, Flags);
  });
}

/// For bind and connect. \p Locate is reading or creating.
template <class Call, class Locator>
static int withAddress(Call Use, int Socket, const sockaddr *Address,
                       socklen_t Size, Locator Locate) {
  sockaddr_un Local{};
  if (Address && Size <= sizeof Local)
    std::memcpy(&Local, Address, Size);
  const size_t Room = sizeof Local.sun_path;
  if (Local.sun_family != AF_UNIX || Local.sun_path[0] == '\0' ||
      Local.sun_path[Room - 1] != '\0')
    return Use(Socket, Address, Size);
  return Locate(Local.sun_path, [&](const char *Given) {
    const size_t Length = std::strlen(Given);
    if (Length >= Room)
      return Use(Socket, Address, Size);
    std::memmove(Local.sun_path, Given, Length + 1);
    return Use(Socket, reinterpret_cast<const sockaddr *>(&Local),
               sizeof Local);
  });
}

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
    return opening(AT_FDCWD, Path, flagsOfStream(Mode),                        \
                   [&](const char *Given) {                                    \
                     return MEZZO_REPLACED(fopen##Bits)(Given, Mode);          \
                   });                                                         \
  }                                                                            \
  MEZZO_REPLACE(freopen##Bits, FILE *, const char *Path, const char *Mode,     \
                FILE *Stream) {                                                \
    return opening(                                                            \
        AT_FDCWD, Path, flagsOfStream(Mode), [&](const char *Given) {          \
          return MEZZO_REPLACED(freopen##Bits)(Given, Mode, Stream);           \
        });                                                                    \
  }                                                                            \
  MEZZO_REPLACE(truncate##Bits, int, const char *Path, off_t Size) {           \
    return opening(AT_FDCWD, Path, O_WRONLY, [&](const char *Given) {          \
      return callSystem(SYS_truncate, Given, Size);                            \
    });                                                                        \
  }                                                                            \
  MEZZO_REPLACE(mkostemps##Bits, int, char *Pattern, int Suffix, int Flags) {  \
    return creatingUnique(Pattern, [&](char *Given) {                          \
      return MEZZO_REPLACED(mkostemps##Bits)(Given, Suffix, Flags);            \
    });                                                                        \
  }                                                                            \
  MEZZO_REPLACE(mkstemps##Bits, int, char *Pattern, int Suffix) {              \
    return replace_mkostemps(Pattern, Suffix, 0);                              \
  }                                                                            \
  MEZZO_REPLACE(mkostemp##Bits, int, char *Pattern, int Flags) {               \
    return replace_mkostemps(Pattern, 0, Flags);                               \
  }                                                                            \
  MEZZO_REPLACE(mkstemp##Bits, int, char *Pattern) {                           \
    return replace_mkostemps(Pattern, 0, 0);                                   \
  }

// NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage,readability-identifier-naming)
/// Tells the runtime that it need not redirect its saves.
MEZZO_REPLACE(mezzo_audit_guard, void, void) {}

MEZZO_REPLACE_OPENS()
MEZZO_REPLACE_OPENS(64)

// The child opens this file inside the C library, where no call is replaced.
MEZZO_REPLACE(posix_spawn_file_actions_addopen, int,
              posix_spawn_file_actions_t *Actions, int Number, const char *Path,
              int Flags, mode_t Mode) {
  const int Result =
      opening(AT_FDCWD, Path, Flags & ~O_TRUNC, [&](const char *Given) {
        return MEZZO_REPLACED(posix_spawn_file_actions_addopen)(
            Actions, Number, Given, Flags, Mode);
      });
  return Result < 0 ? errno : Result;
}

MEZZO_REPLACE(mkdtemp, char *, char *Pattern) {
  return creatingUnique(Pattern, [&](char *Given) {
    return MEZZO_REPLACED(mkdtemp)(Given) ? Pattern : nullptr;
  });
}

MEZZO_REPLACE(mkdirat, int, int Folder, const char *Path, mode_t Mode) {
  return makeFolder(Folder, Path, Mode);
}

MEZZO_REPLACE(mkdir, int, const char *Path, mode_t Mode) {
  return makeFolder(AT_FDCWD, Path, Mode);
}

MEZZO_REPLACE(mkfifoat, int, int Folder, const char *Path, mode_t Mode) {
  return makeNode(Folder, Path, Mode | S_IFIFO, 0);
}

MEZZO_REPLACE(mkfifo, int, const char *Path, mode_t Mode) {
  return makeNode(AT_FDCWD, Path, Mode | S_IFIFO, 0);
}

MEZZO_REPLACE(mknod, int, const char *Path, mode_t Mode, dev_t Device) {
  return makeNode(AT_FDCWD, Path, Mode, Device);
}

MEZZO_REPLACE(symlinkat, int, const char *Target, int Folder,
              const char *Path) {
  return makeSymlink(Target, Folder, Path);
}

MEZZO_REPLACE(symlink, int, const char *Target, const char *Path) {
  return makeSymlink(Target, AT_FDCWD, Path);
}

MEZZO_REPLACE(linkat, int, int FromFolder, const char *From, int ToFolder,
              const char *To, int Flags) {
  return makeLink(FromFolder, From, ToFolder, To, Flags);
}

MEZZO_REPLACE(link, int, const char *From, const char *To) {
  return makeLink(AT_FDCWD, From, AT_FDCWD, To, 0);
}

MEZZO_REPLACE(bind, int, int Socket, const sockaddr *Address, socklen_t Size) {
  return withAddress(
      MEZZO_REPLACED(bind), Socket, Address, Size,
      [](const char *Path, auto Use) { return creating(AT_FDCWD, Path, Use); });
}

MEZZO_REPLACE(connect, int, int Socket, const sockaddr *Address,
              socklen_t Size) {
  return withAddress(MEZZO_REPLACED(connect), Socket, Address, Size,
                     [](const char *Path, auto Use) {
                       return reading(AT_FDCWD, Path, 0, Use);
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
  const int Result = removeFile(AT_FDCWD, Path, 0);
  return Result != 0 && errno == EISDIR
             ? removeFile(AT_FDCWD, Path, AT_REMOVEDIR)
             : Result;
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

MEZZO_REPLACE(fchmodat, int, int Folder, const char *Path, mode_t Mode,
              int Flags) {
  return changeMode(Folder, Path, Mode, Flags);
}

MEZZO_REPLACE(chmod, int, const char *Path, mode_t Mode) {
  return changeMode(AT_FDCWD, Path, Mode, 0);
}

MEZZO_REPLACE(fchownat, int, int Folder, const char *Path, uid_t User,
              gid_t Group, int Flags) {
  return changeOwner(Folder, Path, User, Group, Flags);
}

MEZZO_REPLACE(chown, int, const char *Path, uid_t User, gid_t Group) {
  return changeOwner(AT_FDCWD, Path, User, Group, 0);
}

MEZZO_REPLACE(lchown, int, const char *Path, uid_t User, gid_t Group) {
  return changeOwner(AT_FDCWD, Path, User, Group, AT_SYMLINK_NOFOLLOW);
}

MEZZO_REPLACE(utimensat, int, int Folder, const char *Path,
              const timespec *Times, int Flags) {
  return changing(Folder, Path, Flags, [&](const char *Given) {
    return callSystem(SYS_utimensat, Folder, Given, Times, Flags);
  });
}

MEZZO_REPLACE(utimes, int, const char *Path, const timeval *Times) {
  return changing(AT_FDCWD, Path, 0, [&](const char *Given) {
    return MEZZO_REPLACED(utimes)(Given, Times);
  });
}

MEZZO_REPLACE(utime, int, const char *Path, const utimbuf *Times) {
  return changing(AT_FDCWD, Path, 0, [&](const char *Given) {
    return MEZZO_REPLACED(utime)(Given, Times);
  });
}

MEZZO_REPLACE(setxattr, int, const char *Path, const char *Name,
              const void *Value, size_t Size, int Flags) {
  return changing(AT_FDCWD, Path, 0, [&](const char *Given) {
    return callSystem(SYS_setxattr, Given, Name, Value, Size, Flags);
  });
}

MEZZO_REPLACE(removexattr, int, const char *Path, const char *Name) {
  return changing(AT_FDCWD, Path, 0, [&](const char *Given) {
    return callSystem(SYS_removexattr, Given, Name);
  });
}
// NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage,readability-identifier-naming)

} // namespace mezzo::audit
