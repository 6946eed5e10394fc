#include "tool/Reporter.h"

using namespace clang;
using namespace clang::tidy;

namespace mezzo {

Reporter::Reporter(ClangTidyOptions Options)
    : Context(std::make_unique<DefaultOptionsProvider>(ClangTidyGlobalOptions(),
                                                       std::move(Options))),
      // Wraps nest, which clang-tidy would take for a conflict.
      Consumer(Context, nullptr, /*RemoveIncompatibleErrors=*/false),
      Engine(new DiagnosticIDs, EngineOptions, &Consumer,
             /*ShouldOwnClient=*/false),
      Files(FileSystemOptions()), Sources(Engine, Files), Texts(Sources) {
  Context.setDiagnosticsEngine(std::make_unique<DiagnosticOptions>(), &Engine);
}

void Reporter::report(const Finding &Found, PlannedCheck &Check) {
  // No file has an include location here, so to clang-tidy none is a header.
  Context.setSourceManager(&Sources);
  Consumer.BeginSourceFile(Context.getLangOpts());
  Check.report(Found, Texts);
  Consumer.EndSourceFile();
}

bool Reporter::isShown(const Finding &Found, PlannedCheck &Check,
                       bool IsInSource) {
  const auto Matches = [&](const std::optional<std::string> &Pattern) {
    return Pattern && !Pattern->empty() &&
           llvm::Regex(*Pattern).match(Found.Source->Subject->Where.File);
  };
  const ClangTidyOptions &Options = Context.getOptions();
  if (!IsInSource && (!Matches(Options.HeaderFilterRegex) ||
                      Matches(Options.ExcludeHeaderFilterRegex)))
    return false;
  report(Found, Check);
  return llvm::any_of(Consumer.take(), [&](const ClangTidyError &Kept) {
    return Kept.DiagnosticName == Check.name();
  });
}

bool Reporter::print() {
  const std::vector<ClangTidyError> Reported = Consumer.take();
  unsigned Promoted = 0;
  handleErrors(Reported, Context, FB_NoFix, Promoted,
               llvm::vfs::createPhysicalFileSystem());
  llvm::outs().flush();
  return Promoted > 0 || llvm::any_of(Reported, [](const ClangTidyError &Each) {
           return Each.DiagLevel == ClangTidyError::Error;
         });
}

} // namespace mezzo
