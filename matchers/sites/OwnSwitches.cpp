#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

static void recordSwitch(const CallExpr &Call, FunctionFacts &Facts) {
  SourceIndex &Index = Facts.File.Index;
  const StringRef Name = Call.getDirectCallee()->getName();
  const std::string Function =
      Name.starts_with("get")
          ? Name.str()
          : std::string(Name.starts_with("set") ? "set" : "is") +
                (Name.contains("cpu") ? "_cpu" : "") + "_autocast_enabled";
  // Every use of a macro calls the same function, so its body can be edited.
  const SourceRange Written = asWritten(Call.getCallee())->getSourceRange();
  const SourceRange Spelled(Index.Sources.getSpellingLoc(Written.getBegin()),
                            Index.Sources.getSpellingLoc(Written.getEnd()));
  if (Index.Sources.isWrittenInSameFile(Written.getBegin(), Written.getEnd()) &&
      Index.isProject(Spelled.getBegin()))
    Facts.add(site::AutocastSwitch{Function}, Spelled);
  else
    Facts.add(site::AutocastSwitch{Function}, Written).Obstacle = InMacroBody;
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

void recordOwnSwitch(Api Meaning, const CallExpr &Call, FunctionFacts &Facts) {
  if (Meaning == Api::AutocastSwitch)
    recordSwitch(Call, Facts);
  else if (Meaning == Api::MezzoSwitch)
    Facts.add(site::AutocastSwitch(), Call.getSourceRange());
  else if (Meaning == Api::GraphCapture)
    recordCapture(Call, Facts);
}

} // namespace mezzo
