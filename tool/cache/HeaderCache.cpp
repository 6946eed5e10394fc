#include "tool/cache/HeaderCache.h"

#include "clang/Lex/HeaderSearchOptions.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/Process.h"

using namespace llvm;

namespace mezzo {
namespace {

constexpr StringRef AstPath = "/mezzo-tidy-library.pch";

/// Flags under which a header's meaning is more than its text and its command.
bool hasForeignInputs(const clang::CompilerInvocation &Invocation) {
  const clang::PreprocessorOptions &Options = Invocation.getPreprocessorOpts();
  const clang::HeaderSearchOptions &Search = Invocation.getHeaderSearchOpts();
  return !Options.ImplicitPCHInclude.empty() ||
         !Options.MacroIncludes.empty() || !Search.VFSOverlayFiles.empty() ||
         !Search.PrebuiltModulePaths.empty() ||
         !sys::path::is_absolute(Search.Sysroot);
}

/// For calls whose failure costs only time.
void ignore(std::error_code) {}

/// Lets one process build what several want. If there are no locks, or that one
/// is suspended, each builds its own, which only costs time.
auto lockFor(const std::string &Path) {
  int Lock = -1;
  if (!sys::fs::openFileForWrite(Path + ".lock", Lock, sys::fs::CD_OpenAlways))
    ignore(sys::fs::tryLockFile(Lock, std::chrono::seconds(60)));
  return make_scope_exit([Lock] {
    if (Lock >= 0)
      ignore(sys::Process::SafelyCloseFileDescriptor(Lock));
  });
}

/// Always by a rename, since readers map the file: they see all of the old one,
/// or all of the new one.
Error replaceFile(const std::string &Path, StringRef Bytes) {
  Expected<sys::fs::TempFile> Staged =
      sys::fs::TempFile::create(Path + ".%%%%%%");
  if (!Staged)
    return Staged.takeError();
  raw_fd_ostream Stream(Staged->FD, /*shouldClose=*/false, /*unbuffered=*/true);
  Stream << Bytes;
  const std::error_code Problem = Stream.error();
  Stream.clear_error();
  return Problem ? joinErrors(errorCodeToError(Problem), Staged->discard())
                 : Staged->keep(Path);
}

/// The least recently used go first.
void prune(const CacheSettings &Settings) {
  CachePruningPolicy Policy;
  Policy.Interval = std::chrono::seconds(0);
  Policy.Expiration = std::chrono::hours(24 * 30);
  Policy.MaxSizeBytes = Settings.MaxBytes;
  pruneCache(Settings.Folder, Policy);
}

} // namespace

std::optional<LoadedPch>
HeaderCache::precompileFor(clang::CompilerInvocation &Invocation,
                           const FileSystem &Disk) {
  if (Settings.MaxBytes == 0 || hasForeignInputs(Invocation))
    return std::nullopt;
  const Preamble Source = readPreamble(Invocation, Disk);
  if (Source.Headers.empty() || !isUsable())
    return std::nullopt;
  PchBuilder Wanted(Invocation, Source.Headers, *Disk);
  const Precompiled *Found = &entryFor(Wanted);
  while (Wanted.addMacrosFor(*Found))
    Found = &entryFor(Wanted);
  if (!Found->isValidFor(Source, Wanted.projectFolders()))
    return std::nullopt;

  clang::PreprocessorOptions &Options = Invocation.getPreprocessorOpts();
  Options.ImplicitPCHInclude = AstPath;
  // The others would be applied again, over what the headers made of them.
  Options.Macros = Wanted.projectMacros();
  // Clang's own checks know less than those above.
  Options.DisablePCHOrModuleValidation =
      clang::DisableValidationForModuleKind::PCH;
  const auto InMemory = makeIntrusiveRefCnt<vfs::InMemoryFileSystem>();
  InMemory->addFile(AstPath, 0,
                    MemoryBuffer::getMemBuffer(
                        Found->Ast, AstPath, /*RequiresNullTerminator=*/false));
  const auto Both = makeIntrusiveRefCnt<vfs::OverlayFileSystem>(Disk);
  Both->pushOverlay(InMemory);
  return LoadedPch{Both, Found->Counter};
}

bool HeaderCache::isUsable() {
  const std::lock_guard Lock(Mutex);
  if (!HasFolder) {
    std::error_code Problem = sys::fs::create_directories(
        Settings.Folder, /*IgnoreExisting=*/true, sys::fs::owner_all);
    if (!Problem && !sys::fs::is_directory(Settings.Folder))
      Problem = std::make_error_code(std::errc::not_a_directory);
    HasFolder = !Problem;
    if (Problem)
      say("going on with no cache, since '" + Settings.Folder +
          "' cannot be made: " + Problem.message());
  }
  return *HasFolder;
}

const Precompiled &HeaderCache::entryFor(const PchBuilder &Wanted) {
  // pruneCache() touches only names with this prefix.
  const std::string Path = Settings.Folder + "/llvmcache-" + Wanted.key();
  std::unique_lock Lock(Mutex);
  Entry &Found = Entries[Path];
  Lock.unlock();
  std::call_once(Found.Filled, [&] {
    if (!load(Path, Found) && KeepsEntries) {
      const auto Building = lockFor(Path);
      if (!load(Path, Found))
        build(Wanted, Path, Found);
    }
    prune(Settings);
  });
  return Found.Contents;
}

bool HeaderCache::load(const std::string &Path, Entry &Into) {
  int File = -1;
  if (sys::fs::openFileForRead(Path, File))
    return false;
  // Many file systems do not note a read.
  ignore(sys::fs::setLastAccessAndModificationTime(
      File, std::chrono::system_clock::now()));
  // A mapping would fail if another host deleted the file.
  auto Bytes = sys::fs::is_local(File)
                   ? MemoryBuffer::getOpenFile(File, Path, /*FileSize=*/-1,
                                               /*RequiresNullTerminator=*/false)
                   : MemoryBuffer::getFileAsStream(Path);
  ignore(sys::Process::SafelyCloseFileDescriptor(File));
  const std::optional<Precompiled> Contents =
      Bytes ? Precompiled::fromBytes((*Bytes)->getBuffer()) : std::nullopt;
  if (!Contents || !Contents->isCurrent())
    return false;
  Into.Bytes = std::move(*Bytes);
  Into.Contents = *Contents;
  return true;
}

void HeaderCache::build(const PchBuilder &Wanted, const std::string &Path,
                        Entry &Into) {
  const std::string Bytes = Wanted.precompile();
  Error Problem = Bytes.size() > Settings.MaxBytes
                      ? createStringError("they are larger than --cache-size")
                      : replaceFile(Path, Bytes);
  if (Problem) {
    KeepsEntries = false;
    say("cannot keep the compiled headers in '" + Settings.Folder +
        "': " + toString(std::move(Problem)));
  }
  // From the file it takes no memory of its own.
  if (!load(Path, Into)) {
    Into.Bytes = MemoryBuffer::getMemBufferCopy(Bytes);
    Into.Contents =
        Precompiled::fromBytes(Into.Bytes->getBuffer()).value_or(Precompiled());
  }
}

void HeaderCache::say(const Twine &Message) const {
  if (ShowsProgress)
    errs() << ("mezzo-tidy: " + Message + "\n").str();
}

} // namespace mezzo
