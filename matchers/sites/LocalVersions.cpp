#include "matchers/sites/LocalVersions.h"

#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

static bool isPlainTensor(const VarDecl &Variable) {
  return Variable.hasLocalStorage() && isTensor(Variable.getType()) &&
         !Variable.getType()->isReferenceType();
}

LocalVersions::LocalVersions(FunctionFacts &Facts) : Facts(Facts) {
  const Stmt *Body = Facts.Declaration ? Facts.Declaration->getBody() : nullptr;
  if (!Body)
    return;
  Versions = Facts.File.CapturedVersions.lookup(Facts.Declaration);
  llvm::DenseSet<const Expr *> Immediate;
  const auto Refer = [&](const Expr *Target) {
    if (const auto *Name = dyn_cast_or_null<DeclRefExpr>(asWritten(Target)))
      Referenced.insert(Name->getDecl());
  };
  containsNode(Body, [&](const Stmt &Node) {
    HasGoto |= isa<GotoStmt, IndirectGotoStmt>(Node);
    // The lambda of a region runs at once, so conversion leaves versions as
    // they were.
    if (const Api Meaning = Facts.File.Torch.ofCall(dyn_cast<Expr>(&Node));
        Meaning == Api::MezzoRegion || Meaning == Api::MezzoIsland)
      Immediate.insert(asWritten(cast<CallExpr>(Node).getArg(0)));
    if (const auto *Lambda = dyn_cast<LambdaExpr>(&Node);
        Lambda && !Immediate.contains(Lambda))
      for (const LambdaCapture &Capture : Lambda->captures())
        if (Capture.capturesVariable())
          Referenced.insert(Capture.getCapturedVar());
    if (const auto *Unary = dyn_cast<UnaryOperator>(&Node))
      Refer(Unary->getSubExpr());
    if (const auto *Declarations = dyn_cast<DeclStmt>(&Node))
      for (const Decl *Declared : Declarations->decls())
        if (const auto *Variable = dyn_cast<VarDecl>(Declared);
            Variable && Variable->getType()->isReferenceType())
          Refer(Variable->getInit());
    return false;
  });
  for (const ParmVarDecl *Parameter : Facts.Declaration->parameters())
    if (isPlainTensor(*Parameter))
      Blocks[Parameter] = Body;
}

std::string LocalVersions::nameOf(const ValueDecl &Variable) const {
  const unsigned Version = Versions.lookup(&Variable);
  const std::string Name = Facts.File.Index.valueOf(Variable);
  return Version == 0 ? Name : Name + "'" + std::to_string(Version);
}

void LocalVersions::declare(const VarDecl &Variable) {
  if (isPlainTensor(Variable) && Facts.Ancestors.size() > 1)
    Blocks[&Variable] = Facts.Ancestors.end()[-2];
}

void LocalVersions::capture(const LambdaExpr &Lambda) {
  for (const LambdaCapture &Capture : Lambda.captures())
    if (Capture.capturesVariable())
      Facts.File.CapturedVersions[Lambda.getCallOperator()]
                                 [Capture.getCapturedVar()] =
          Versions.lookup(Capture.getCapturedVar());
}

bool LocalVersions::replaces(const CallExpr &Call) {
  const auto *Operator = dyn_cast<CXXOperatorCallExpr>(&Call);
  const auto *Name = Operator && Operator->getOperator() == OO_Equal
                         ? dyn_cast<DeclRefExpr>(asWritten(Call.getArg(0)))
                         : nullptr;
  const Stmt *Parent = Facts.parentSkipping<FullExpr>();
  if (!Name || HasGoto || Referenced.contains(Name->getDecl()) ||
      !isa_and_nonnull<CompoundStmt>(Parent) ||
      Blocks.lookup(Name->getDecl()) != Parent)
    return false;
  ++Versions[Name->getDecl()];
  return true;
}

} // namespace mezzo
