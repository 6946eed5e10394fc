#include "matchers/sites/Recorders.h"

#include "matchers/sites/Formulas.h"
#include "matchers/torch/Expressions.h"
#include "clang/AST/StmtCXX.h"

using namespace clang;

namespace mezzo {

/// Empty for a base class, which may be any loader.
static std::string loaderTypeName(const CXXRecordDecl *Loader) {
  if (!isNamedAnyOf(Loader, {"StatelessDataLoader", "StatefulDataLoader"}))
    return "";
  return Loader->getASTContext()
      .getRecordType(Loader)
      .getCanonicalType()
      .getAsString();
}

/// Why mezzo::make_data_loader would not take this loader's parts, or empty.
static StringRef reasonAgainstSharding(const CXXRecordDecl *Loader) {
  if (!isNamedAnyOf(Loader, {"StatelessDataLoader"}))
    return "a stateful dataset picks its own batches";
  if (!Loader->hasDefinition())
    return "";
  const CXXRecordDecl *Request =
      classArgumentOf(classOf(Loader->bases_begin()->getType()), 2);
  const bool IsIndices = isOrDerivesFrom(Request, "std::vector") &&
                         isa<ClassTemplateSpecializationDecl>(Request) &&
                         Loader->getASTContext().hasSameType(
                             cast<ClassTemplateSpecializationDecl>(Request)
                                 ->getTemplateArgs()[0]
                                 .getAsType(),
                             Loader->getASTContext().getSizeType());
  return IsIndices ? "" : "its sampler gives no indices";
}

/// The number that a loader's options get as their batch size, or null.
static const Expr *batchSizeIn(const Expr *Options, const Stmt *Body) {
  Options = asWritten(Options);
  if (!Options || isNumber(Options->getType()))
    return Options;
  const auto SetsIt = [](const CXXMemberCallExpr *Call) {
    return Call && Call->getNumArgs() == 1 &&
           isNamedAnyOf(Call->getDirectCallee(), {"batch_size"});
  };
  if (const auto *Call = dyn_cast<CXXMemberCallExpr>(Options))
    return batchSizeIn(SetsIt(Call) ? Call->getArg(0) : receiverOf(*Call),
                       Body);
  if (const auto *Cast = dyn_cast<CastExpr>(Options))
    return batchSizeIn(Cast->getSubExpr(), Body);
  if (const auto *Built = dyn_cast<CXXConstructExpr>(Options))
    return Built->getNumArgs() == 1 ? batchSizeIn(Built->getArg(0), Body)
                                    : nullptr;
  const auto *Name = dyn_cast<DeclRefExpr>(Options);
  const auto *Variable = Name ? dyn_cast<VarDecl>(Name->getDecl()) : nullptr;
  if (!Variable)
    return nullptr;
  const Expr *Set = Variable->getInit();
  containsNode(Body, [&](const Stmt &Node) {
    if (const auto *Call = dyn_cast<CXXMemberCallExpr>(&Node);
        SetsIt(Call) && containsNode(receiverOf(*Call), [&](const Stmt &Part) {
          const auto *Used = dyn_cast<DeclRefExpr>(&Part);
          return Used && Used->getDecl() == Variable;
        }))
      Set = Call->getArg(0);
    return false;
  });
  return batchSizeIn(Set, nullptr);
}

/// The dataset, and the globals that its `size()` returns.
static Formula formulaOfDataset(const Expr &Dataset, UnitContext &File) {
  const FormulaBuilder Formulas(File);
  Formula Made{FormulaKind::Tuple, "", {Formulas.of(&Dataset)}};
  const CXXRecordDecl *Class = classOf(Dataset.getType());
  while (isNamedAnyOf(Class, {"MapDataset"}))
    Class = classArgumentOf(Class, 0);
  if (Class)
    for (const FunctionDecl *Size :
         ownMethodsNamed(Class, &Class->getASTContext().Idents.get("size")))
      containsNode(Size->getBody(), [&](const Stmt &Node) {
        if (const auto *Name = dyn_cast<DeclRefExpr>(&Node);
            Name && isNumber(Name->getType()))
          Made.Operands.push_back(Formulas.of(Name));
        return false;
      });
  return Made;
}

static const Site *recordLoader(Api Meaning, const CallExpr &Call,
                                const Values &Inputs, FunctionFacts &Facts) {
  const auto *Callee = dyn_cast<DeclRefExpr>(asWritten(Call.getCallee()));
  if (!Callee)
    return nullptr;
  const SourceRange Name(Callee->getBeginLoc(), Callee->getLocation());
  const CXXRecordDecl *Loader = classArgumentOf(classOf(Call.getType()), 0);
  site::Loader Made{loaderTypeName(Loader),
                    reasonAgainstSharding(Loader).str()};
  Made.HasDistributedSampler =
      isNamedAnyOf(Loader, {"StatelessDataLoader"}) &&
      isOrDerivesFrom(classArgumentOf(Loader, 1),
                      "torch::data::samplers::DistributedSampler");
  Made.IsSharded = Meaning == Api::MezzoLoader || Made.HasDistributedSampler;
  Made.Dataset = formulaOfDataset(*Call.getArg(0), Facts.File);
  Made.BatchSize =
      FormulaBuilder(Facts.File)
          .of(batchSizeIn(Call.getArg(Call.getNumArgs() - 1),
                          Facts.Declaration ? Facts.Declaration->getBody()
                                            : nullptr));
  Site &Added = Facts.add(std::move(Made), Name, Inputs);
  if (!Facts.File.Index.spelledSpan(Name))
    Added.Obstacle = InMacroBody;
  return &Added;
}

static bool leavesLoop(const Stmt *Part, bool BreakLeaves) {
  if (!Part || isa<LambdaExpr>(Part))
    return false;
  if (isa<GotoStmt, ReturnStmt>(Part) || (BreakLeaves && isa<BreakStmt>(Part)))
    return true;
  const bool TakesBreaks =
      isa<ForStmt, CXXForRangeStmt, WhileStmt, DoStmt, SwitchStmt>(Part);
  return llvm::any_of(Part->children(), [&](const Stmt *Child) {
    return leavesLoop(Child, BreakLeaves && !TakesBreaks);
  });
}

static const Site *recordPass(const CallExpr &Begin, const Values &Inputs,
                              FunctionFacts &Facts) {
  const CXXRecordDecl *Class = classOf(asWritten(receiverOf(Begin))->getType());
  const bool IsWatched = isNamedAnyOf(Class, {"WatchedPass"});
  const Site &Pass =
      Facts.add(site::LoaderBegin{loaderTypeName(
                    IsWatched ? classArgumentOf(Class, 0) : Class)},
                Begin.getSourceRange(), Inputs);
  if (IsWatched)
    return &Pass;
  const CXXForRangeStmt *Loop = nullptr;
  if (Facts.Declaration)
    containsNode(Facts.Declaration->getBody(), [&](const Stmt &Node) {
      const auto *Each = dyn_cast<CXXForRangeStmt>(&Node);
      if (Each && containsNode(Each->getBeginStmt(), [&](const Stmt &Part) {
            return &Part == &Begin;
          }))
        Loop = Each;
      return Loop != nullptr;
    });
  if (!Loop) {
    Facts.addRedirectable(site::LeavablePass(), Begin, {{Pass.value()}});
  } else if (leavesLoop(Loop->getBody(), /*BreakLeaves=*/true)) {
    const SourceRange Range = Loop->getRangeInit()->getSourceRange();
    Site &Added = Facts.add(site::LeavablePass(), Range, {{Pass.value()}});
    if (!Facts.File.Index.spelledSpan(Range))
      Added.Obstacle = InMacroBody;
  }
  return &Pass;
}

const Site *recordLoaderUse(Api Meaning, const CallExpr &Call,
                            const Values &Inputs, FunctionFacts &Facts) {
  switch (Meaning) {
  case Api::MakeLoader:
  case Api::MezzoLoader:
    return recordLoader(Meaning, Call, Inputs, Facts);
  case Api::BeginPass:
    return recordPass(Call, Inputs, Facts);
  case Api::ReadBatch:
    return &Facts.add(site::BatchRead(), Call.getSourceRange(), Inputs);
  case Api::MezzoRank:
    Facts.add(site::RankQuery(), Call.getSourceRange());
    return nullptr;
  case Api::MezzoReckoning:
    Facts.add(site::OwnReckoning(), Call.getSourceRange());
    return nullptr;
  default:
    return nullptr;
  }
}

} // namespace mezzo
