// The calls that only look at files, so that a run sees what it has changed.

#include "OverlayTree.h"
#include "Replacing.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <dirent.h>
#include <glob.h>
#include <spawn.h>
#include <sys/sysmacros.h>

namespace mezzo::audit {

/// A folder must have the identity that it will have when it is opened, since
/// programs that delete a tree compare the two. \p Identify gets that.
template <class Call, class Setter>
static int describing(int Folder, const char *Path, int Flags, Call Use,
                      Setter Identify) {
  if (!Path || !hasOverlay())
    return Use(Path);
  OverlaidPath File(Folder, Path, linksOf(Flags));
  const int Result = unlessNull(File.toRead(), Use);
  if (const char *Changed = Result == 0 ? File.changedFolder() : nullptr)
    Identify(describe(Changed));
  return Result;
}

static int describeFile(int Folder, const char *Path, struct stat *Into,
                        int Flags) {
  return describing(
      Folder, Path, Flags,
      [&](const char *Given) {
        return callSystem(SYS_newfstatat, Folder, Given, Into, Flags);
      },
      [&](const struct stat &Opened) {
        Into->st_ino = Opened.st_ino;
        Into->st_dev = Opened.st_dev;
      });
}

static ssize_t targetOf(int Folder, const char *Path, char *Into, size_t Size) {
  return reading(Folder, Path, AT_SYMLINK_NOFOLLOW, [&](const char *Given) {
    return ssize_t{callSystem(SYS_readlinkat, Folder, Given, Into, Size)};
  });
}

/// A placeholder is listed as a link, and must have its file's type.
static dirent *withTrueType(int Folder, dirent *Entry) {
  if (Entry && Entry->d_type == DT_LNK && hasOverlay()) {
    const OverlaidPath File(Folder, Entry->d_name, OverlaidPath::DoNotFollow);
    if (File.isGuarded())
      Entry->d_type = IFTODT(File.mode());
  }
  return Entry;
}

/// Keeps the program's spelling if it can, since a script sees it as $0.
template <class Call> static int running(const char *Path, Call Use) {
  if (!hasOverlay())
    return Use(Path);
  OverlaidPath File(AT_FDCWD, Path, OverlaidPath::Follow);
  const char *Actual = File.toRead();
  struct stat Named{}, Meant{};
  const bool IsSame =
      !Actual ||
      (callSystem(SYS_newfstatat, AT_FDCWD, Path, &Named, 0) == 0 &&
       callSystem(SYS_newfstatat, AT_FDCWD, Actual, &Meant, 0) == 0 &&
       Named.st_ino == Meant.st_ino && Named.st_dev == Meant.st_dev);
  return Use(IsSame ? Path : Actual);
}

// NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage,readability-identifier-naming)
MEZZO_REPLACE(opendir, DIR *, const char *Path) {
  if (!hasOverlay())
    return MEZZO_REPLACED(opendir)(Path);
  return unlessNull(OverlaidPath(AT_FDCWD, Path, OverlaidPath::Follow).toList(),
                    MEZZO_REPLACED(opendir));
}

MEZZO_REPLACE(readdir, dirent *, DIR *Folder) {
  return withTrueType(dirfd(Folder), MEZZO_REPLACED(readdir)(Folder));
}

MEZZO_REPLACE(readdir64, dirent *, DIR *Folder) {
  return replace_readdir(Folder);
}

using Filter = int (*)(const dirent *);
using Order = int (*)(const dirent **, const dirent **);

MEZZO_REPLACE(scandir, int, const char *Path, dirent ***Into, Filter Wants,
              Order Compare) {
  DIR *Folder = replace_opendir(Path);
  if (!Folder)
    return -1;
  const int Count = scandirat(dirfd(Folder), ".", Into, nullptr, Compare);
  int Kept = 0;
  for (int I = 0; I < Count; ++I) {
    dirent *Entry = withTrueType(dirfd(Folder), (*Into)[I]);
    if (!Wants || Wants(Entry) != 0)
      (*Into)[Kept++] = Entry;
    else
      std::free(Entry);
  }
  closedir(Folder);
  return Count < 0 ? Count : Kept;
}

#define MEZZO_REPLACE_STATS(Bits)                                              \
  MEZZO_REPLACE(stat##Bits, int, const char *Path, struct stat *Into) {        \
    return describeFile(AT_FDCWD, Path, Into, 0);                              \
  }                                                                            \
  MEZZO_REPLACE(lstat##Bits, int, const char *Path, struct stat *Into) {       \
    return describeFile(AT_FDCWD, Path, Into, AT_SYMLINK_NOFOLLOW);            \
  }                                                                            \
  MEZZO_REPLACE(fstatat##Bits, int, int Folder, const char *Path,              \
                struct stat *Into, int Flags) {                                \
    return describeFile(Folder, Path, Into, Flags);                            \
  }                                                                            \
  MEZZO_REPLACE(__xstat##Bits, int, int, const char *Path,                     \
                struct stat *Into) {                                           \
    return describeFile(AT_FDCWD, Path, Into, 0);                              \
  }                                                                            \
  MEZZO_REPLACE(__lxstat##Bits, int, int, const char *Path,                    \
                struct stat *Into) {                                           \
    return describeFile(AT_FDCWD, Path, Into, AT_SYMLINK_NOFOLLOW);            \
  }                                                                            \
  MEZZO_REPLACE(__fxstatat##Bits, int, int, int Folder, const char *Path,      \
                struct stat *Into, int Flags) {                                \
    return describeFile(Folder, Path, Into, Flags);                            \
  }                                                                            \
  MEZZO_REPLACE(statfs##Bits, int, const char *Path, void *Into) {             \
    return reading(AT_FDCWD, Path, 0, [&](const char *Given) {                 \
      return callSystem(SYS_statfs, Given, Into);                              \
    });                                                                        \
  }                                                                            \
  MEZZO_REPLACE(statvfs##Bits, int, const char *Path, void *Into) {            \
    return reading(AT_FDCWD, Path, 0, [&](const char *Given) {                 \
      return MEZZO_REPLACED(statvfs##Bits)(Given, Into);                       \
    });                                                                        \
  }

MEZZO_REPLACE_STATS()
MEZZO_REPLACE_STATS(64)

MEZZO_REPLACE(scandir64, int, const char *Path, dirent ***Into, Filter Wants,
              Order Compare) {
  return replace_scandir(Path, Into, Wants, Compare);
}

using OnFailure = int (*)(const char *, int);

MEZZO_REPLACE(glob, int, const char *Pattern, int Flags, OnFailure Report,
              glob_t *Into) {
  if ((Flags & GLOB_ALTDIRFUNC) == 0) {
    Into->gl_opendir = [](const char *Path) -> void * {
      return replace_opendir(Path);
    };
    Into->gl_readdir = [](void *Folder) {
      return replace_readdir(static_cast<DIR *>(Folder));
    };
    Into->gl_closedir = [](void *Folder) {
      closedir(static_cast<DIR *>(Folder));
    };
    Into->gl_stat = replace_stat;
    Into->gl_lstat = replace_lstat;
  }
  return MEZZO_REPLACED(glob)(Pattern, Flags | GLOB_ALTDIRFUNC, Report, Into);
}

MEZZO_REPLACE(glob64, int, const char *Pattern, int Flags, OnFailure Report,
              glob_t *Into) {
  return replace_glob(Pattern, Flags, Report, Into);
}

MEZZO_REPLACE(statx, int, int Folder, const char *Path, int Flags,
              unsigned Mask, struct statx *Into) {
  return describing(
      Folder, Path, Flags,
      [&](const char *Given) {
        return callSystem(SYS_statx, Folder, Given, Flags, Mask, Into);
      },
      [&](const struct stat &Opened) {
        Into->stx_ino = Opened.st_ino;
        Into->stx_dev_major = major(Opened.st_dev);
        Into->stx_dev_minor = minor(Opened.st_dev);
      });
}

MEZZO_REPLACE(faccessat, int, int Folder, const char *Path, int Mode,
              int Flags) {
  return reading(Folder, Path, Flags, [&](const char *Given) {
    return MEZZO_REPLACED(faccessat)(Folder, Given, Mode, Flags);
  });
}

MEZZO_REPLACE(access, int, const char *Path, int Mode) {
  return reading(AT_FDCWD, Path, 0, [&](const char *Given) {
    return callSystem(SYS_faccessat, AT_FDCWD, Given, Mode);
  });
}

MEZZO_REPLACE(eaccess, int, const char *Path, int Mode) {
  return replace_faccessat(AT_FDCWD, Path, Mode, AT_EACCESS);
}

MEZZO_REPLACE(euidaccess, int, const char *Path, int Mode) {
  return replace_eaccess(Path, Mode);
}

MEZZO_REPLACE(readlinkat, ssize_t, int Folder, const char *Path, char *Into,
              size_t Size) {
  return targetOf(Folder, Path, Into, Size);
}

MEZZO_REPLACE(readlink, ssize_t, const char *Path, char *Into, size_t Size) {
  return targetOf(AT_FDCWD, Path, Into, Size);
}

MEZZO_REPLACE(__readlink_chk, ssize_t, const char *Path, char *Into,
              size_t Size, size_t Room) {
  return targetOf(AT_FDCWD, Path, Into, Size < Room ? Size : Room);
}

MEZZO_REPLACE(realpath, char *, const char *Path, char *Into) {
  OverlaidPath File(AT_FDCWD, Path, OverlaidPath::Follow);
  return unlessNull(File.fullPath(), [&](const char *Full) {
    PathBuffer Resolved;
    if (!File.isGuarded())
      Full = MEZZO_REPLACED(realpath)(Full, Resolved.data());
    if (!Full)
      return static_cast<char *>(nullptr);
    return Into ? static_cast<char *>(
                      std::memcpy(Into, Full, std::strlen(Full) + 1))
                : strdup(Full);
  });
}

MEZZO_REPLACE(__realpath_chk, char *, const char *Path, char *Into, size_t) {
  return replace_realpath(Path, Into);
}

MEZZO_REPLACE(canonicalize_file_name, char *, const char *Path) {
  return replace_realpath(Path, nullptr);
}

MEZZO_REPLACE(chdir, int, const char *Path) {
  return reading(AT_FDCWD, Path, 0, [](const char *Given) {
    return callSystem(SYS_chdir, Given);
  });
}

MEZZO_REPLACE(getcwd, char *, char *Into, size_t Size) {
  char *Path = MEZZO_REPLACED(getcwd)(Into, Size);
  if (Path)
    hideOverlay(Path);
  return Path;
}

MEZZO_REPLACE(__getcwd_chk, char *, char *Into, size_t Size, size_t Room) {
  return replace_getcwd(Into, Size < Room ? Size : Room);
}

MEZZO_REPLACE(getxattr, ssize_t, const char *Path, const char *Name, void *Into,
              size_t Size) {
  return reading(AT_FDCWD, Path, 0, [&](const char *Given) {
    return callSystem(SYS_getxattr, Given, Name, Into, Size);
  });
}

MEZZO_REPLACE(lgetxattr, ssize_t, const char *Path, const char *Name,
              void *Into, size_t Size) {
  return reading(AT_FDCWD, Path, AT_SYMLINK_NOFOLLOW, [&](const char *Given) {
    return callSystem(SYS_lgetxattr, Given, Name, Into, Size);
  });
}

MEZZO_REPLACE(listxattr, ssize_t, const char *Path, char *Into, size_t Size) {
  return reading(AT_FDCWD, Path, 0, [&](const char *Given) {
    return callSystem(SYS_listxattr, Given, Into, Size);
  });
}

MEZZO_REPLACE(llistxattr, ssize_t, const char *Path, char *Into, size_t Size) {
  return reading(AT_FDCWD, Path, AT_SYMLINK_NOFOLLOW, [&](const char *Given) {
    return callSystem(SYS_llistxattr, Given, Into, Size);
  });
}

MEZZO_REPLACE(execve, int, const char *Path, char *const *Words,
              char *const *Variables) {
  return running(Path, [&](const char *Given) {
    return callSystem(SYS_execve, Given, Words, Variables);
  });
}

MEZZO_REPLACE(execv, int, const char *Path, char *const *Words) {
  return replace_execve(Path, Words, environ);
}

MEZZO_REPLACE(execvp, int, const char *Name, char *const *Words) {
  const auto Run = [&](const char *Given) {
    return MEZZO_REPLACED(execvp)(Given, Words);
  };
  return std::strchr(Name, '/') ? running(Name, Run) : Run(Name);
}

MEZZO_REPLACE(posix_spawn, int, pid_t *Child, const char *Path,
              const posix_spawn_file_actions_t *Actions,
              const posix_spawnattr_t *Attributes, char *const *Words,
              char *const *Variables) {
  return running(Path, [&](const char *Given) {
    return MEZZO_REPLACED(posix_spawn)(Child, Given, Actions, Attributes, Words,
                                       Variables);
  });
}
// NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage,readability-identifier-naming)

} // namespace mezzo::audit
