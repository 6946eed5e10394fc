#include "tool/output/FileWriter.h"

#include "rewrites/program/Paths.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <deque>
#include <map>

using namespace llvm;
namespace fs = llvm::sys::fs;

namespace mezzo {
namespace {

Error failure(StringRef Path, const Twine &Cause) {
  return createStringError("cannot write " + displayPath(Path) + ": " + Cause);
}

std::error_code writeAndClose(int Descriptor, StringRef Text) {
  raw_fd_ostream Out(Descriptor, /*shouldClose=*/true);
  Out << Text;
  Out.close();
  const std::error_code Problem = Out.error();
  Out.clear_error();
  return Problem;
}

/// Keeps the file's blocks, so that the old text always fits back in.
std::error_code overwrite(StringRef Path, StringRef Text) {
  int Descriptor = -1;
  if (const std::error_code Problem =
          fs::openFileForWrite(Path, Descriptor, fs::CD_OpenExisting))
    return Problem;
  const std::error_code Resized = fs::is_regular_file(Path)
                                      ? fs::resize_file(Descriptor, Text.size())
                                      : std::error_code();
  const std::error_code Written = writeAndClose(Descriptor, Text);
  return Resized ? Resized : Written;
}

/// New contents in a temporary file beside their target, so that all that is
/// left to do is a rename, which cannot run out of space.
class StagedFile {
public:
  StagedFile(StringRef Target, StringRef Text) : Target(Target), Text(Text) {}
  StagedFile(const StagedFile &) = delete;
  ~StagedFile() { discard(); }

  std::error_code stage() {
    fs::file_status Status;
    const bool Exists = !fs::status(Target, Status);
    IsInPlace =
        Exists && (Status.getLinkCount() > 1 || !fs::is_regular_file(Status));
    if (Exists && !fs::is_regular_file(Status))
      return {};
    int Descriptor = -1;
    if (const std::error_code Problem = fs::createUniqueFile(
            Target + ".mezzo-%%%%%%", Descriptor, Temporary)) {
      Temporary.clear();
      return Problem;
    }
    sys::RemoveFileOnSignal(Temporary);
    // Only root may give a file away; for others it is theirs already.
    if (Exists)
      std::ignore = fs::changeFileOwnership(Descriptor, Status.getUser(),
                                            Status.getGroup());
    const std::error_code Problem = writeAndClose(Descriptor, Text);
    return Problem || !Exists
               ? Problem
               : fs::setPermissions(Temporary, Status.permissions());
  }

  std::error_code commit() {
    if (!IsInPlace)
      return fs::rename(Temporary, Target);
    // A rename would part the file from its other names, or replace a device.
    // The staged copy has only kept the space.
    discard();
    return overwrite(Target, Text);
  }

  bool canFailHalfway() const { return IsInPlace; }

private:
  void discard() {
    if (!Temporary.empty())
      std::ignore = fs::remove(Temporary);
  }

  StringRef Target, Text;
  SmallString<0> Temporary;
  bool IsInPlace = false;
};

} // namespace

Error checkWritable(ArrayRef<FileChange> Changes) {
  std::map<fs::UniqueID, const FileChange *> ByInode;
  for (const FileChange &Change : Changes) {
    const auto Current = MemoryBuffer::getFile(Change.Path);
    if (!Current)
      return failure(Change.Path, Current.getError().message());
    if ((*Current)->getBuffer() != Change.Before)
      return failure(Change.Path, "it changed while mezzo-tidy was running");
    fs::file_status Status;
    if (fs::status(Change.Path, Status) ||
        (Status.permissions() & fs::all_write) == fs::no_perms ||
        !fs::can_write(Change.Path))
      return failure(Change.Path, "it is read-only");
    const FileChange &SameFile =
        *ByInode.try_emplace(Status.getUniqueID(), &Change).first->second;
    if (SameFile.After != Change.After)
      return failure(Change.Path, "it is a hard link to " +
                                      displayPath(SameFile.Path) +
                                      ", which needs other edits");
  }
  return Error::success();
}

Error writeAll(ArrayRef<FileChange> Changes) {
  if (Error Problem = checkWritable(Changes))
    return Problem;
  std::deque<StagedFile> New, Old;
  for (const FileChange &Change : Changes) {
    std::error_code Problem =
        New.emplace_back(Change.Path, Change.After).stage();
    if (!Problem)
      Problem = Old.emplace_back(Change.Path, Change.Before).stage();
    if (Problem)
      return failure(Change.Path, Problem.message());
  }
  for (size_t I = 0; I < Changes.size(); ++I) {
    const std::error_code Problem = New[I].commit();
    if (!Problem)
      continue;
    Error All = failure(Changes[I].Path, Problem.message());
    const size_t Touched = New[I].canFailHalfway() ? I + 1 : I;
    for (size_t Done = 0; Done < Touched; ++Done)
      if (const std::error_code Stuck = Old[Done].commit())
        All = joinErrors(std::move(All),
                         failure(Changes[Done].Path,
                                 "it stays converted: " + Stuck.message()));
    return All;
  }
  return Error::success();
}

Error writeWhole(StringRef Path, StringRef Text) {
  if (Path == "-") {
    outs() << Text;
    return Error::success();
  }
  SmallString<256> Real;
  StagedFile File(fs::real_path(Path, Real) ? Path : Real.str(), Text);
  std::error_code Problem = File.stage();
  if (!Problem)
    Problem = File.commit();
  return Problem ? failure(Path, Problem.message()) : Error::success();
}

Error writeIfDifferent(StringRef Path, StringRef Text) {
  if (const auto Current = MemoryBuffer::getFile(Path);
      Current && (*Current)->getBuffer() == Text)
    return Error::success();
  if (const std::error_code Problem =
          fs::create_directories(sys::path::parent_path(Path)))
    return failure(Path, Problem.message());
  return writeWhole(Path, Text);
}

} // namespace mezzo
