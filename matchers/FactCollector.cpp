#include "matchers/FactCollector.h"

#include "matchers/sites/FunctionScanner.h"
#include "matchers/sites/Recorders.h"
#include "matchers/torch/TensorOps.h"
#include "clang/AST/Attr.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/xxhash.h"

using namespace clang;
using namespace clang::ast_matchers;

namespace mezzo {

class FactCollector::Watcher : public PPCallbacks {
public:
  explicit Watcher(FactCollector &Owner) : Owner(Owner) {}

  void FileChanged(SourceLocation Start, FileChangeReason Reason,
                   SrcMgr::CharacteristicKind Kind, FileID) override {
    if (Reason == EnterFile && Kind == SrcMgr::C_User)
      Owner.EnteredFiles.push_back(Start);
  }

  void SourceRangeSkipped(SourceRange Range, SourceLocation) override {
    Owner.SkippedRanges.push_back(Range);
  }

private:
  FactCollector &Owner;
};

void FactCollector::registerMatchers(MatchFinder &Finder) {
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
  Preprocessor.addPPCallbacks(std::make_unique<Watcher>(*this));
}

void FactCollector::run(const MatchFinder::MatchResult &Result) {
  if (const auto *Found = Result.Nodes.getNodeAs<FunctionDecl>("function"))
    Functions.push_back(Found);
  if (const auto *Found = Result.Nodes.getNodeAs<VarDecl>("global"))
    Globals.push_back(Found);
  if (const auto *Found = Result.Nodes.getNodeAs<ValueDecl>("scheduler"))
    Schedulers.insert(Found->getNameAsString());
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
    // Code for the GPU is not read, and does nothing to tensors.
    else if (Next.hasAttr<CUDAGlobalAttr>() || Next.hasAttr<CUDADeviceAttr>())
      Facts.Functions.emplace_back().Id = File.Index.idOf(Next);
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

FileFacts FactCollector::collect(ASTContext &Context) {
  UnitContext File(Context);
  std::vector<Decl *> Project;
  for (Decl *Declared : Context.getTranslationUnitDecl()->noload_decls())
    if (File.Index.isProject(*Declared))
      Project.push_back(Declared);
  // Other checks may share this AST.
  const std::vector<Decl *> Everything(Context.getTraversalScope());
  const auto Restore =
      llvm::make_scope_exit([&] { Context.setTraversalScope(Everything); });
  Context.setTraversalScope(Project);
  MatchFinder Finder;
  registerMatchers(Finder);
  Finder.matchAST(Context);

  FileFacts Facts;
  Facts.MainFile = File.Index.pathOf(File.Index.Sources.getMainFileID());
  Facts.Sources = projectFiles(EnteredFiles, Functions, File.Index);
  Facts.Compiles = !Context.getDiagnostics().hasErrorOccurred();
  if (!Facts.Compiles)
    return Facts;

  for (const VarDecl *Global : Globals)
    if (!Global->isTemplated() && File.Index.isProject(*Global))
      Facts.Functions.push_back(scanGlobal(*Global, File, Functions));
  for (const CXXRecordDecl *Module : File.Torch.containedModules())
    for (const FunctionDecl *Forward : forwardsOf(*Module)) {
      if (!File.Index.isProject(*Forward)) {
        Facts.ContainsFp32Module |= needsFp32(opKindOf(*Forward, File.Torch));
        if (std::optional<Function> Hazard = foreignHazardIn(*Forward, File)) {
          Facts.Contained.push_back(Hazard->Id);
          Facts.Functions.push_back(std::move(*Hazard));
        }
        continue;
      }
      Facts.Contained.push_back(File.Index.idOf(*Forward));
      Functions.push_back(Forward);
    }
  scanFunctions(std::move(Functions), File, Facts);
  Facts.Functions.push_back(
      scanInactiveCode(SkippedRanges, Schedulers, File.Index));
  return Facts;
}

} // namespace mezzo
