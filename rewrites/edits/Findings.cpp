#include "rewrites/edits/Findings.h"

#include "rewrites/edits/RuntimeInclude.h"
#include "rewrites/program/Paths.h"
#include "clang/Basic/FileManager.h"
#include "llvm/ADT/StringSet.h"

using namespace clang;

namespace mezzo {

FileID SourceTexts::fileAt(StringRef Path) {
  const auto [Entry, IsNew] = Loaded.try_emplace(Path);
  if (!IsNew)
    return Entry->second;
  if (const auto File = Sources.getFileManager().getOptionalFileRef(Path))
    if (const FileID Opened =
            Sources.createFileID(*File, SourceLocation(), SrcMgr::C_User);
        Sources.getBufferOrNone(Opened))
      Entry->second = Opened;
  return Entry->second;
}

std::string SourceTexts::describe(const Span &Where) {
  return displayPath(Where.File) + ":" + std::to_string(lineOf(Where));
}

void addIncludes(std::vector<Finding> &Findings, SourceTexts &Texts) {
  llvm::StringSet<> Done;
  for (Finding &Next : Findings) {
    const std::string &File = Next.Decided->Subject->Where.File;
    if (Next.Fix.empty() || !Done.insert(File).second)
      continue;
    Next.Include = includeRuntime(Texts.textOf(File), Next.Fix.front().Begin);
  }
}

EditsByFile editsByFile(ArrayRef<Finding> Findings) {
  EditsByFile ByFile;
  for (const Finding &Next : Findings) {
    if (Next.Fix.empty())
      continue;
    Edits &InFile = ByFile[Next.Decided->Subject->Where.File];
    llvm::append_range(InFile, Next.Fix);
    if (Next.Include)
      InFile.push_back(*Next.Include);
  }
  for (auto &[File, All] : ByFile)
    sortEdits(All);
  return ByFile;
}

} // namespace mezzo
