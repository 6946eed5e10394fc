#include "tool/driver/GccInstallation.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

#include <mutex>

using namespace llvm;

namespace mezzo {
namespace {

std::string askForInstallation(StringRef Compiler) {
  SmallString<256> Real, Answer;
  if (sys::fs::real_path(Compiler, Real) ||
      sys::path::filename(Real).contains("clang") ||
      sys::fs::createTemporaryFile("mezzo-gcc", "txt", Answer))
    return "";
  const FileRemover Remover(Answer);
  sys::ExecuteAndWait(Compiler, {Compiler, "-print-libgcc-file-name"},
                      /*Env=*/std::nullopt, {"", Answer.str(), ""});
  const auto Text = MemoryBuffer::getFile(Answer);
  if (!Text)
    return "";
  // It has the form PREFIX/lib/gcc/TRIPLE/VERSION/libgcc.a.
  const StringRef Folder = sys::path::parent_path((*Text)->getBuffer().trim());
  const Triple Target(sys::path::filename(sys::path::parent_path(Folder)));
  const Triple Host(sys::getDefaultTargetTriple());
  return Target.getArch() == Host.getArch() ? Folder.str() : "";
}

} // namespace

std::string gccInstallationOf(StringRef Compiler) {
  static std::mutex Mutex;
  static StringMap<std::string> Known;
  const std::scoped_lock Lock(Mutex);
  const auto [Entry, IsNew] = Known.try_emplace(Compiler);
  if (IsNew)
    Entry->second = askForInstallation(Compiler);
  return Entry->second;
}

} // namespace mezzo
