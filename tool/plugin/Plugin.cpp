// mezzo's checks for `clang-tidy -load`, which shows them one source at a time.

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/ClangTidyModule.h"
#include "clang-tidy/ClangTidyModuleRegistry.h"
#include "matchers/FactCollector.h"
#include "rewrites/checks/Proposal.h"
#include "rewrites/checks/StyleOption.h"
#include "rewrites/edits/PortableEdits.h"

using namespace clang;
using namespace clang::tidy;

namespace mezzo {
namespace {

/// clang-tidy drops two diagnostics whose fixes overlap, so of the sources in
/// one run that share an edit, only the first may ask for it.
bool isFirstRequestFor(const std::string &Path, const Edit &Change) {
  static std::set<std::tuple<std::string, unsigned, std::string>> Requested;
  return Requested.emplace(Path, Change.Begin, Change.Text).second;
}

EditsByFile wholeFixOf(ArrayRef<Finding> Findings, SourceTexts &Texts) {
  EditsByFile Fix;
  for (const auto &[Path, Sorted] : editsByFile(Findings))
    for (const Edit &Change : makeRepeatable(Sorted, Texts.textOf(Path)))
      if (isFirstRequestFor(Path, Change))
        Fix[Path].push_back(Change);
  return Fix;
}

/// A diagnostic is the only unit that clang-tidy keeps or drops whole, so one
/// carries the conversion. It must be new, since a repeat is dropped as well.
const Finding *carrierAmong(ArrayRef<Finding> Findings) {
  static std::set<std::pair<Span, std::string>> Reported;
  const Finding *Carrier = nullptr;
  for (const Finding &Found : Findings)
    if (Reported.emplace(Found.Decided->Subject->Where, Found.Message).second &&
        !Found.Fix.empty() && !Carrier)
      Carrier = &Found;
  return Carrier;
}

/// Emits the diagnostic and its notes, with `Fix` in place of its own.
void emit(ClangTidyContext &Context, const Finding &Found,
          const EditsByFile &Fix, SourceTexts &Texts) {
  const Decision &Made = *Found.Decided;
  const StringRef Check = checkFor(Made).Name;
  {
    const Span &Where = Made.Subject->Where;
    const DiagnosticBuilder Warning =
        Context.diag(Check, Texts.locationOf(Where.File, Where.Begin), "%0");
    Warning << Found.Message;
    for (const auto &[Path, Sorted] : Fix)
      for (const Edit &Change : Sorted)
        Warning << FixItHint::CreateReplacement(
            CharSourceRange::getCharRange(Texts.locationOf(Path, Change.Begin),
                                          Texts.locationOf(Path, Change.End)),
            Change.Text);
  }
  for (const Note &Each : Made.Notes)
    Context.diag(Check, Texts.locationOf(Each.Where.File, Each.Where.Begin),
                 "%0", DiagnosticIDs::Note)
        << Each.Text;
}

/// The checks share one plan, so the first that is enabled works for them all.
class LeadingCheck : public ClangTidyCheck {
public:
  LeadingCheck(StringRef Name, ClangTidyContext *Context)
      : ClangTidyCheck(Name, Context), Context(*Context) {
    if (llvm::StringSet<> *KnownKeys = Context->getOptionsCollector())
      KnownKeys->insert_range(styleKeys());
  }

  bool isLanguageVersionSupported(const LangOptions &Language) const override {
    return Language.CPlusPlus && !Language.CUDA;
  }

  void storeOptions(ClangTidyOptions::OptionMap &Stored) override {
    if (const auto Chosen = expectedToOptional(readStyle(Context.getOptions())))
      storeStyle(*Chosen, Context.getOptions(), Stored);
  }

  void registerPPCallbacks(const SourceManager &, Preprocessor *Directives,
                           Preprocessor *) override {
    Collector.watch(*Directives);
  }

  void registerMatchers(ast_matchers::MatchFinder *Finder) override {
    Finder->addMatcher(ast_matchers::translationUnitDecl(), this);
  }

  void check(const ast_matchers::MatchFinder::MatchResult &Result) override {
    Unit = Result.Context;
  }

  void onEndOfTranslationUnit() override {
    PlanRequest Request;
    if (llvm::Error Problem =
            policyOf(Context.getOptions()).moveInto(Request.Wanted)) {
      configurationDiag("%0", DiagnosticIDs::Error)
          << toString(std::move(Problem));
      return;
    }
    const FileFacts Facts = Collector.collect(*Unit);
    Request.Sources = {Facts.MainFile};
    Request.Extent = PlanScope::OneUnit;
    SourceTexts Texts(Unit->getSourceManager());
    Filters Exclusions(Context.getGlobalOptions(), Texts);
    Exclusions.add(Facts, Context.getOptions(), /*IsNamed=*/true);
    report(propose(Facts, std::move(Request), Exclusions, Texts), Exclusions,
           Texts);
  }

private:
  void report(const Proposal &Proposed, Filters &Exclusions,
              SourceTexts &Texts) {
    const EditsByFile Fix = wholeFixOf(Proposed.Findings, Texts);
    const Finding *Carrier = carrierAmong(Proposed.Findings);
    for (const Finding &Found : Proposed.Findings) {
      const Decision &Made = *Found.Decided;
      const StringRef Check = checkFor(Made).Name;
      const Exclusion Cause =
          Exclusions.exclusionOf(Check, Made.Subject->Where);
      // With no summary, the reason must get past a filter that was not meant
      // for it. One with no location does.
      if (Made.What == Action::ProgramStaysFp32 &&
          (Cause == Exclusion::HeaderFilter || Cause == Exclusion::LineFilter))
        Context.diag(Check, "%0: %1")
            << Texts.describe(Made.Subject->Where) << Found.Message;
      else if (Cause == Exclusion::None || Cause == Exclusion::NoLint)
        emit(Context, Found, &Found == Carrier ? Fix : EditsByFile(), Texts);
    }
  }

  ClangTidyContext &Context;
  FactCollector Collector;
  ASTContext *Unit = nullptr;
};

std::unique_ptr<ClangTidyCheck> makeCheck(StringRef Name,
                                          ClangTidyContext *Context) {
  const auto *First = llvm::find_if(checkTable(), [&](const CheckEntry &Entry) {
    return Context->isCheckEnabled(Entry.Name);
  });
  if (First == checkTable().end() || First->Name == Name)
    return std::make_unique<LeadingCheck>(Name, Context);
  return std::make_unique<ClangTidyCheck>(Name, Context);
}

class MezzoModule : public ClangTidyModule {
public:
  void addCheckFactories(ClangTidyCheckFactories &Factories) override {
    for (const CheckEntry &Entry : checkTable())
      Factories.registerCheckFactory(Entry.Name, makeCheck);
  }
};

const ClangTidyModuleRegistry::Add<MezzoModule>
    Registration("mezzo-module",
                 "Converts LibTorch programs to mixed precision.");

} // namespace
} // namespace mezzo
