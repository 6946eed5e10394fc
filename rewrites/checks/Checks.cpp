#include "rewrites/checks/Checks.h"

#include "clang-tidy/ClangTidyDiagnosticConsumer.h"
#include "matchers/torch/SourceIndex.h"
#include "rewrites/checks/CheckTable.h"
#include "rewrites/checks/StyleOption.h"
#include "rewrites/edits/RuntimeNamespace.h"

using namespace clang;

namespace mezzo {

Checks::Checks(tidy::ClangTidyContext &Context) {
  for (const CheckEntry &Entry : checkTable())
    All.push_back(std::make_unique<PlannedCheck>(Entry, &Context, Collector));
}

void Checks::watch(Preprocessor &Preprocessor) {
  for (const auto &Check : All)
    Check->registerPPCallbacks(Preprocessor.getSourceManager(), &Preprocessor,
                               &Preprocessor);
}

FileFacts Checks::collect(ASTContext &Context) {
  SourceIndex Index(Context.getSourceManager(), Context.getLangOpts());
  std::vector<Decl *> Project;
  for (Decl *Declared : Context.getTranslationUnitDecl()->noload_decls())
    if (Index.isProject(*Declared))
      Project.push_back(Declared);

  ast_matchers::MatchFinder Finder;
  for (const auto &Check : All)
    Check->registerMatchers(&Finder);
  // Other checks may share this AST.
  const std::vector<Decl *> Everything(Context.getTraversalScope());
  Context.setTraversalScope(Project);
  Finder.matchAST(Context);
  Context.setTraversalScope(Everything);
  return std::move(Collector.take().front());
}

llvm::Expected<Policy> Checks::policyOf(const tidy::ClangTidyOptions &Options) {
  llvm::Expected<Style> Preferred = readStyle(Options);
  if (!Preferred)
    return Preferred.takeError();
  Policy Wanted;
  Wanted.Preferred = *Preferred;
  for (const CheckEntry &Entry : checkTable())
    if (Entry.isEnabledBy(Options.Checks.value_or("")))
      Wanted.Enabled.insert(Entry.Id);
  return Wanted;
}

Proposal Checks::propose(ArrayRef<FileFacts> Files, PlanRequest Request,
                         Filters &Exclusions, SourceTexts &Texts) const {
  Request.ReasonAgainst = [&](const Decision &Edit) {
    return clauseFor(Exclusions.exclusionOf(checkFor(Edit).name(),
                                            Edit.Subject->Where))
        .str();
  };
  Proposal Result{makePlan(Files, Request), {}};
  for (const Decision &Made : Result.Planned.Decisions)
    Result.Findings.push_back(checkFor(Made).describe(Made, Texts));
  addIncludes(Result.Findings, Texts);
  qualifyHiddenRuntime(Result.Findings, Files, Texts);
  return Result;
}

PlannedCheck &Checks::checkFor(const Decision &Made) const {
  return **llvm::find_if(
      All, [&](const auto &Check) { return Check->id() == Made.Check; });
}

} // namespace mezzo
