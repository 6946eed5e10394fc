#include "tool/output/Reporter.h"

#include "clang-tidy/ClangTidy.h"
#include "rewrites/edits/PortableEdits.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace clang::tidy;
using clang::tooling::DiagnosticMessage;

namespace mezzo {

static DiagnosticMessage messageAt(const Span &Where, StringRef Text) {
  DiagnosticMessage Message(Text);
  Message.FilePath = Where.File;
  Message.FileOffset = Where.Begin;
  return Message;
}

ClangTidyError toDiagnostic(const Finding &Found, StringRef Check,
                            bool IsPromotedToError) {
  const Span &Where = Found.Decided->Subject->Where;
  ClangTidyError Reported(Check, ClangTidyError::Warning,
                          sys::path::parent_path(Where.File),
                          IsPromotedToError);
  Reported.Message = messageAt(Where, Found.Message);
  if (Edits Fix = Found.Fix; !Fix.empty()) {
    sortEdits(Fix);
    Reported.Message.Fix[Where.File] = toReplacements(Where.File, Fix);
  }
  for (const Note &Each : Found.Decided->Notes)
    Reported.Notes.push_back(messageAt(Each.Where, Each.Text));
  return Reported;
}

bool isError(const ClangTidyError &Reported) {
  return Reported.DiagLevel == ClangTidyError::Error;
}

void sortDiagnostics(TidyDiagnostics &All) {
  const auto Key = [](const ClangTidyError &Each) {
    return std::tie(Each.Message.FilePath, Each.Message.FileOffset,
                    Each.DiagnosticName, Each.Message.Message);
  };
  stable_sort(All, [&](const auto &Left, const auto &Right) {
    return Key(Left) < Key(Right);
  });
  All.erase(
      unique(All, [&](const auto &Left,
                      const auto &Right) { return Key(Left) == Key(Right); }),
      All.end());
}

static void printCount(size_t Count, StringRef Noun) {
  if (Count > 0)
    errs() << Count << " " << Noun << (Count == 1 ? "" : "s")
           << " generated.\n";
}

unsigned printDiagnostics(const TidyDiagnostics &Sorted,
                          const ClangTidyOptions &Options) {
  const size_t Errors = count_if(Sorted, isError);
  printCount(Sorted.size() - Errors, "warning");
  printCount(Errors, "error");
  ClangTidyContext Context(std::make_unique<DefaultOptionsProvider>(
      ClangTidyGlobalOptions(), Options));
  unsigned Promoted = 0;
  handleErrors(Sorted, Context, FB_NoFix, Promoted,
               vfs::createPhysicalFileSystem());
  outs().flush();
  return Promoted;
}

std::string exportDiagnostics(TidyDiagnostics Sorted,
                              const EditsByFile &Changes, SourceTexts &Texts,
                              StringRef MainSource) {
  DiagnosticMessage *Carrier = nullptr;
  for (ClangTidyError &Each : Sorted) {
    if (!Carrier && getFixIt(Each, /*AnyFix=*/true))
      Carrier = &Each.Message;
    Each.Message.Fix.clear();
    for (DiagnosticMessage &Note : Each.Notes)
      Note.Fix.clear();
  }
  if (Carrier)
    for (const auto &[Path, InFile] : Changes)
      Carrier->Fix[Path] =
          toReplacements(Path, makeRepeatable(InFile, Texts.textOf(Path)));
  std::string Yaml;
  raw_string_ostream Out(Yaml);
  exportReplacements(MainSource, Sorted, Out);
  return Yaml;
}

} // namespace mezzo
