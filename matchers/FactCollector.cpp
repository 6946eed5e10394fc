#include "matchers/FactCollector.h"

#include "matchers/sites/FunctionScanner.h"
#include "matchers/sites/InactiveCode.h"
#include "matchers/torch/TensorOps.h"
#include "llvm/Support/xxhash.h"

using namespace clang;
using namespace clang::ast_matchers;

namespace mezzo {

class FactCollector::Watcher : public PPCallbacks {
public:
  explicit Watcher(Pending &Current) : Current(Current) {}

  void FileChanged(SourceLocation Start, FileChangeReason Reason,
                   SrcMgr::CharacteristicKind Kind, FileID) override {
    if (Reason == EnterFile && Kind == SrcMgr::C_User)
      Current.EnteredFiles.push_back(Start);
  }

  void SourceRangeSkipped(SourceRange Range, SourceLocation) override {
    Current.SkippedRanges.push_back(Range);
  }

private:
  Pending &Current;
};

void FactCollector::registerMatchers(MatchFinder &Finder) {
  if (std::exchange(Current.HasMatchers, true))
    return;
  Finder.addMatcher(translationUnitDecl(), this);
  const auto Scheduler = hasCanonicalType(hasDeclaration(
      cxxRecordDecl(isSameOrDerivedFrom("::torch::optim::LRScheduler"))));
  const auto Owner =
      hasCanonicalType(hasDeclaration(classTemplateSpecializationDecl(
          hasTemplateArgument(0, refersToType(qualType(Scheduler))))));
  Finder.addMatcher(
      valueDecl(hasType(qualType(anyOf(Scheduler, Owner,
                                       references(qualType(Scheduler)),
                                       pointsTo(qualType(Scheduler))))))
          .bind("scheduler"),
      this);
  Finder.addMatcher(functionDecl(unless(isDeleted())).bind("function"), this);
  Finder.addMatcher(varDecl(hasGlobalStorage(), unless(isStaticLocal()),
                            hasInitializer(expr()))
                        .bind("global"),
                    this);
}

void FactCollector::watch(Preprocessor &Preprocessor) {
  if (!std::exchange(Current.IsWatching, true))
    Preprocessor.addPPCallbacks(std::make_unique<Watcher>(Current));
}

void FactCollector::run(const MatchFinder::MatchResult &Result) {
  Current.Context = Result.Context;
  if (const auto *Found = Result.Nodes.getNodeAs<FunctionDecl>("function"))
    Current.Functions.push_back(Found);
  if (const auto *Found = Result.Nodes.getNodeAs<VarDecl>("global"))
    Current.Globals.push_back(Found);
  if (const auto *Found = Result.Nodes.getNodeAs<ValueDecl>("scheduler"))
    Current.Schedulers.insert(Found->getNameAsString());
}

static bool mustBeDefinedElsewhere(const FunctionDecl &Declaration) {
  const auto *Method = dyn_cast<CXXMethodDecl>(&Declaration);
  return !Declaration.isImplicit() && !Declaration.isDefaulted() &&
         !Declaration.isPureVirtual() &&
         (Declaration.isUsed() || (Method && Method->isVirtual() &&
                                   !Method->isTemplateInstantiation()));
}

static void scanFunctions(SmallVector<const FunctionDecl *> Queue,
                          UnitContext &File, FileFacts &Facts) {
  llvm::DenseSet<const FunctionDecl *> Seen;
  // Scanning adds to the queue.
  for (size_t I = 0; I < Queue.size(); ++I) {
    const FunctionDecl &Next = *Queue[I];
    if (Next.isTemplated() || !File.Index.isProject(Next) ||
        !Seen.insert(Next.getCanonicalDecl()).second)
      continue;
    if (const FunctionDecl *Definition = nullptr; Next.hasBody(Definition))
      Facts.Functions.push_back(scanFunction(*Definition, File, Queue));
    else if (mustBeDefinedElsewhere(Next))
      Facts.Undefined.push_back(File.Index.idOf(Next));
  }
}

static std::vector<SourceFile>
projectFiles(ArrayRef<SourceLocation> Starts,
             ArrayRef<const FunctionDecl *> Functions, SourceIndex &Index) {
  llvm::DenseSet<FileID> WithFunctions;
  for (const FunctionDecl *Declared : Functions)
    WithFunctions.insert(
        Index.Sources.getDecomposedExpansionLoc(Declared->getLocation()).first);
  std::vector<SourceFile> Files;
  for (const SourceLocation Start : Starts) {
    const FileID File = Index.Sources.getFileID(Start);
    if (Index.isProject(Start))
      Files.push_back({Index.pathOf(File),
                       llvm::xxh3_64bits(Index.Sources.getBufferData(File)),
                       WithFunctions.contains(File)});
  }
  return Files;
}

void FactCollector::onEndOfTranslationUnit() {
  Pending Done = std::exchange(Current, {});
  UnitContext File(*Done.Context);
  FileFacts &Facts = Collected.emplace_back();
  Facts.MainFile = File.Index.pathOf(File.Index.Sources.getMainFileID());
  Facts.Sources = projectFiles(Done.EnteredFiles, Done.Functions, File.Index);
  Facts.Compiles = !Done.Context->getDiagnostics().hasErrorOccurred();
  if (!Facts.Compiles)
    return;

  for (const VarDecl *Global : Done.Globals)
    if (!Global->isTemplated() && File.Index.isProject(*Global))
      Facts.Functions.push_back(scanGlobal(*Global, File, Done.Functions));
  for (const CXXRecordDecl *Module : File.Torch.containedModules())
    for (const FunctionDecl *Forward : forwardsOf(*Module)) {
      if (!File.Index.isProject(*Forward)) {
        Facts.ContainsWideModule |= needsFp32(opKindOf(*Forward, File.Torch));
        continue;
      }
      Facts.Contained.push_back(File.Index.idOf(*Forward));
      Done.Functions.push_back(Forward);
    }
  scanFunctions(std::move(Done.Functions), File, Facts);
  Facts.Functions.push_back(
      scanInactiveCode(Done.SkippedRanges, Done.Schedulers, File.Index));
}

} // namespace mezzo
