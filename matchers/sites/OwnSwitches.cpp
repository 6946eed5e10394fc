#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TorchTypes.h"

using namespace clang;

namespace mezzo {

/// For an edit that suits every use of a macro, and so can go in its body.
static void addWhereSpelled(site::Kind Kind, SourceRange Written,
                            FunctionFacts &Facts) {
  SourceIndex &Index = Facts.File.Index;
  const SourceRange Spelled(Index.Sources.getSpellingLoc(Written.getBegin()),
                            Index.Sources.getSpellingLoc(Written.getEnd()));
  if (Index.Sources.isWrittenInSameFile(Written.getBegin(), Written.getEnd()) &&
      Index.isProject(Spelled.getBegin()))
    Facts.add(std::move(Kind), Spelled);
  else
    Facts.add(std::move(Kind), Written).Obstacle = InMacroBody;
}

static void recordSwitch(const CallExpr &Call, FunctionFacts &Facts) {
  const StringRef Name = Call.getDirectCallee()->getName();
  const std::string Function =
      Name.starts_with("get")
          ? Name.str()
          : std::string(Name.starts_with("set") ? "set" : "is") +
                (Name.contains("cpu") ? "_cpu" : "") + "_autocast_enabled";
  addWhereSpelled(site::AutocastSwitch{Function},
                  asWritten(Call.getCallee())->getSourceRange(), Facts);
}

static void recordCapture(const CallExpr &Call, FunctionFacts &Facts) {
  const Expr *Graph = asWritten(receiverOf(Call));
  if (const auto *Arrow = dyn_cast<CXXOperatorCallExpr>(Graph);
      Arrow && Arrow->getOperator() == OO_Arrow)
    Graph = asWritten(Arrow->getArg(0));
  if (Facts.File.Torch.ofCall(Graph) == Api::MezzoOther)
    return;
  Site &Added = Facts.add(site::Capture(), Graph->getSourceRange());
  if (Graph->isImplicitCXXThis())
    Added.Obstacle = "its graph is not named; write 'this->'";
  else if (!Facts.File.Index.spelledSpan(Graph->getSourceRange()))
    Added.Obstacle = InMacroBody;
}

static bool namesAutocast(const Stmt &Node) {
  const auto *Name = dyn_cast<DeclRefExpr>(&Node);
  return Name && StringRef(Name->getDecl()->getNameAsString())
                     .contains_insensitive("autocast");
}

static void recordExclusion(const CXXRecordDecl *Built,
                            ArrayRef<const Expr *> Arguments,
                            FunctionFacts &Facts) {
  if (Arguments.size() != 1 ||
      !isOrDerivesFrom(Built, "c10::impl::ExcludeDispatchKeyGuard"))
    return;
  const Expr *Keys = asWritten(Arguments.front());
  if (containsNode(Keys, namesAutocast) &&
      Facts.File.Torch.ofCall(Keys) != Api::MezzoOther)
    addWhereSpelled(site::AutocastExclusion(), Keys->getSourceRange(), Facts);
}

void recordOwnSwitch(const CXXConstructExpr &Construction,
                     FunctionFacts &Facts) {
  recordExclusion(Construction.getConstructor()->getParent(),
                  {Construction.getArgs(), Construction.getNumArgs()}, Facts);
}

void recordOwnSwitch(Api Meaning, const CallExpr &Call, FunctionFacts &Facts) {
  if (Meaning == Api::AutocastSwitch)
    recordSwitch(Call, Facts);
  else if (Meaning == Api::MezzoSwitch)
    Facts.add(site::AutocastSwitch(), Call.getSourceRange());
  else if (Meaning == Api::GraphCapture)
    recordCapture(Call, Facts);
  else
    recordExclusion(classBuiltBy(Call), {Call.getArgs(), Call.getNumArgs()},
                    Facts);
}

} // namespace mezzo
