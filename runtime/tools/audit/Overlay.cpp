#include "Overlay.h"

#include "OverlayTree.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <tuple>

namespace mezzo::audit {
namespace {

bool isBelow(const char *Path, const char *Folder) {
  const size_t Length = std::strlen(Folder);
  return std::strncmp(Path, Folder, Length) == 0 &&
         (Path[Length] == '/' || Path[Length] == '\0');
}

/// Ranks share memory through new files in /dev/shm, which must stay there.
bool isNewSharedMemory(const char *Path) {
  if (!isBelow(Path, "/dev/shm") ||
      std::strrchr(Path, '/') != Path + std::strlen("/dev/shm"))
    return false;
  const struct stat Found = describe(Path);
  const timespec &Start = theRun().Start;
  return Found.st_mode == 0 ||
         std::tie(Found.st_mtim.tv_sec, Found.st_mtim.tv_nsec) >
             std::tie(Start.tv_sec, Start.tv_nsec);
}

bool needsNoGuard(const char *Path) {
  return isBelow(Path, theRun().Path.data()) || isBelow(Path, "/proc") ||
         isBelow(Path, "/sys") || isNewSharedMemory(Path);
}

// The program may clear its environment later.
[[maybe_unused]] const RunFolder &ReadAtOnce = theRun();

} // namespace

bool hasOverlay() {
  const int Before = errno;
  const bool Has =
      theRun().Length > 0 && describe(theRun().Overlay.data()).st_mode != 0;
  errno = Before;
  return Has;
}

void hideOverlay(char *Path) {
  if (theRun().Length == 0 || !isBelow(Path, theRun().Overlay.data()))
    return;
  const char *Known = Path[theRun().Length] ? Path + theRun().Length : "/";
  std::memmove(Path, Known, std::strlen(Known) + 1);
}

OverlaidPath::OverlaidPath(int Folder, const char *Path, Links How)
    : Given(Path) {
  if (theRun().Length == 0 || !Path || Path[0] == '\0')
    return;
  const int Before = errno;
  Actual[0] = '\0';
  PathBuffer Rest;
  if ((Path[0] == '/' || findPathOf(Folder, Actual)) &&
      format(Rest, "%s%s%s", Actual.data(), Path[0] == '/' ? "" : "/", Path)) {
    hideOverlay(Rest.data());
    Inside = theRun().Overlay;
    Full = &Inside[theRun().Length];
    if (!walk(Rest, How))
      Failure = errno;
  }
  errno = Before;
}

/// Resolves \p Rest one name at a time, as the kernel would.
bool OverlaidPath::walk(PathBuffer &Rest, Links How) {
  constexpr int MostLinks = 40;
  const auto Fail = [](int Cause) {
    errno = Cause;
    return false;
  };
  int LinksSeen = 0;
  const char *Next = nullptr;
  // After a link or "..", it starts again from the root.
  const auto Restart = [&](const char *Folder, const char *Name) {
    PathBuffer Whole;
    if (Next && !format(Whole, "%s/%s%s", Folder, Name, Next))
      return false;
    if (Next)
      Rest = Whole;
    Next = Rest.data();
    Full[0] = '\0';
    Where = Partial;
    step();
    return true;
  };
  Restart("", "");
  while (true) {
    const char *Name = Next + std::strspn(Next, "/");
    const size_t Length = std::strcspn(Name, "/");
    if (Length == 0)
      return Name == Next || Mode == 0 || S_ISDIR(Mode) || Fail(ENOTDIR);
    if (!S_ISDIR(Mode))
      return Fail(Mode == 0 ? ENOENT : ENOTDIR);
    Next = Name + Length;
    if (Length == 1 && Name[0] == '.')
      continue;
    if (Length == 2 && Name[0] == '.' && Name[1] == '.') {
      if (char *Slash = std::strrchr(Full, '/'))
        *Slash = '\0';
      if (!Restart(Full, ""))
        return false;
      continue;
    }
    char *End = Full + std::strlen(Full);
    if (End + Length + 2 > Inside.data() + Inside.size())
      return Fail(ENAMETOOLONG);
    *End = '/';
    std::memcpy(End + 1, Name, Length);
    End[Length + 1] = '\0';
    if (needsNoGuard(Full)) {
      Where = Free;
      return format(Actual, "%s%s", Full, Next);
    }
    step();
    if (!S_ISLNK(Mode) || (How == DoNotFollow && *Next == '\0'))
      continue;
    if (++LinksSeen > MostLinks)
      return Fail(ELOOP);
    PathBuffer Target;
    *End = '\0';
    if (!readLink(Actual.data(), Target) ||
        !Restart(Target[0] == '/' ? "" : Full, Target.data()))
      return false;
  }
}

/// Looks up Full, whose parent is what Where describes so far.
void OverlaidPath::step() {
  const Place Parent = Where;
  Mode = Parent == Users ? 0 : describe(Inside.data()).st_mode;
  const char *Found = Inside.data();
  PathBuffer Target;
  if (Mode == 0 ? Parent != Own : isPartialFolder(Mode)) {
    Where = Mode == 0 ? Users : Partial;
    Found = Full[0] != '\0' ? Full : "/";
  } else if (S_ISLNK(Mode) && readLink(Found, Target) && fileBehind(Target)) {
    Where = Placeholder;
    Found = fileBehind(Target);
  } else {
    Where = Own;
  }
  if (Where != Own)
    Mode = describe(Found).st_mode;
  if (Mode == 0)
    Where = Missing;
  format(Actual, "%s", Found);
}

bool OverlaidPath::makeParents() {
  for (char *Slash = Full; (Slash = std::strchr(Slash, '/')); ++Slash) {
    *Slash = '\0';
    const bool IsMade = makePartialFolder(Inside.data());
    *Slash = '/';
    if (!IsMade)
      return false;
  }
  return true;
}

const char *OverlaidPath::toRead() {
  if (Failure == 0)
    return Full ? Actual.data() : Given;
  errno = Failure;
  return nullptr;
}

const char *OverlaidPath::changedFolder() const {
  const bool IsChanged =
      Failure == 0 && Where == Partial && !isEmptyFolder(Inside.data());
  return IsChanged ? Inside.data() : nullptr;
}

const char *OverlaidPath::toList() {
  return changedFolder() && complete(Inside.data()) ? Inside.data() : toRead();
}

const char *OverlaidPath::toCreate() {
  if (Failure != 0 || Where != Missing)
    return toRead();
  return makeParents() ? Inside.data() : nullptr;
}

const char *OverlaidPath::toWrite(bool KeepsContents) {
  // A pipe or a device holds nothing that could be lost.
  if (Failure != 0 || Where == Free || Where == Own || !S_ISREG(Mode))
    return toCreate();
  return makeParents() && copyUp(Actual.data(), Inside.data(), KeepsContents)
             ? Inside.data()
             : nullptr;
}

/// Gives a file that exists an entry in the overlay.
const char *OverlaidPath::toOwn() {
  if (Failure != 0 || Where == Free || Where == Missing)
    return toRead();
  const bool IsThere =
      Where != Users || (makeParents() && mirror(Inside.data()));
  return IsThere && (!S_ISDIR(Mode) || complete(Inside.data())) ? Inside.data()
                                                                : nullptr;
}

const char *OverlaidPath::toChange() {
  if (S_ISREG(Mode))
    return toWrite(/*KeepsContents=*/true);
  // The call would reach the user's pipe or device through its placeholder.
  if ((Where == Users || Where == Placeholder) && !S_ISDIR(Mode) &&
      !S_ISLNK(Mode) && Failure == 0)
    Failure = EPERM;
  return toOwn();
}

const char *OverlaidPath::toReplace() {
  return Where == Missing ? toCreate() : toOwn();
}

const char *OverlaidPath::toRemove() {
  if (Failure == 0 && Where != Free && Full[0] == '\0')
    Failure = EBUSY;
  const char *Path = toOwn();
  if (Path != Inside.data() || describe(Full).st_mode == 0)
    return Path;
  // A partial folder would show the user's entry again.
  char *Slash = std::strrchr(Full, '/');
  *Slash = '\0';
  const bool IsHidden = complete(Inside.data());
  *Slash = '/';
  return IsHidden ? Path : nullptr;
}

const char *OverlaidPath::toMove() {
  const char *Path = toRemove();
  return Path != Inside.data() || completeAllBelow(Path) ? Path : nullptr;
}

const char *OverlaidPath::fullPath() {
  if (Failure == 0 && Where == Missing)
    Failure = ENOENT;
  if (Failure != 0 || Where == Free)
    return toRead();
  return Full[0] != '\0' ? Full : "/";
}

} // namespace mezzo::audit
