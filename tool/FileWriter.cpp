#include "tool/FileWriter.h"

#include "rewrites/Paths.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Signals.h"

#include <deque>

using namespace llvm;
namespace fs = llvm::sys::fs;

namespace mezzo {
namespace {

Error failure(StringRef Path, const Twine &Cause) {
  return createStringError("cannot write " + displayPath(Path) + ": " + Cause);
}

/// New contents in a temporary file beside their target, so that all that is
/// left to do is a rename, which cannot run out of space.
class StagedFile {
public:
  StagedFile() = default;
  StagedFile(const StagedFile &) = delete;
  ~StagedFile() {
    if (!Temporary.empty())
      std::ignore = fs::remove(Temporary);
  }

  std::error_code stage(StringRef Path, StringRef Text) {
    Target = Path;
    fs::file_status Status;
    int Descriptor = -1;
    SmallString<256> Created;
    if (const std::error_code Problem = fs::status(Target, Status))
      return Problem;
    if (const std::error_code Problem =
            fs::createUniqueFile(Target + ".mezzo-%%%%%%", Descriptor, Created))
      return Problem;
    Temporary = Created.str();
    sys::RemoveFileOnSignal(Temporary);
    // Only root may give a file away; for others it is theirs already.
    std::ignore = fs::changeFileOwnership(Descriptor, Status.getUser(),
                                          Status.getGroup());
    raw_fd_ostream Out(Descriptor, /*shouldClose=*/true);
    Out << Text;
    Out.close();
    const std::error_code Problem = Out.error();
    Out.clear_error();
    return Problem ? Problem
                   : fs::setPermissions(Temporary, Status.permissions());
  }

  std::error_code commit() { return fs::rename(Temporary, Target); }

private:
  std::string Target, Temporary;
};

Error checkWritable(const FileChange &Change) {
  const auto Current = MemoryBuffer::getFile(Change.Path);
  if (!Current)
    return failure(Change.Path, Current.getError().message());
  if ((*Current)->getBuffer() != Change.Before)
    return failure(Change.Path, "it changed while mezzo-tidy was running");
  const auto Mode = fs::getPermissions(Change.Path);
  if (!Mode || (*Mode & fs::all_write) == fs::no_perms ||
      !fs::can_write(Change.Path))
    return failure(Change.Path, "it is read-only");
  return Error::success();
}

} // namespace

Error writeAll(ArrayRef<FileChange> Changes) {
  std::deque<StagedFile> New, Old;
  for (const FileChange &Change : Changes) {
    if (Error Problem = checkWritable(Change))
      return Problem;
    std::error_code Problem =
        New.emplace_back().stage(Change.Path, Change.After);
    if (!Problem)
      Problem = Old.emplace_back().stage(Change.Path, Change.Before);
    if (Problem)
      return failure(Change.Path, Problem.message());
  }
  for (size_t I = 0; I < Changes.size(); ++I) {
    const std::error_code Problem = New[I].commit();
    if (!Problem)
      continue;
    Error All = failure(Changes[I].Path, Problem.message());
    for (size_t Done = 0; Done < I; ++Done)
      if (const std::error_code Stuck = Old[Done].commit())
        All = joinErrors(std::move(All),
                         failure(Changes[Done].Path,
                                 "it stays converted: " + Stuck.message()));
    return All;
  }
  return Error::success();
}

} // namespace mezzo
