#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

static void recordModelCast(const CallExpr &Call, FunctionFacts &Facts) {
  const Expr *Chosen = scalarTypeIn(argumentsOf(Call));
  const StringRef Dtype = Chosen ? Facts.File.Torch.dtypeOf(*Chosen) : "";
  if (!Chosen || (!Dtype.empty() && !is16Bit(Dtype)))
    return;
  auto &Cast =
      Facts.addRedirectable(site::ModelCast(), Call).get<site::ModelCast>();
  Cast.Dtype = Dtype;
  if (const auto *Member = dyn_cast<CXXMemberCallExpr>(&Call))
    if (const auto Use = describeModelUse(*Member, Facts.Ancestors,
                                          Facts.Declaration, Facts.File))
      Cast.Model = Use->Model;
  // mezzo takes a holder or a smart pointer as it is.
  Cast.Syntax.ThroughPointer &= Cast.Model.empty() || Cast.Model.front() == '*';
}

static void recordCheckpoint(const CallExpr &Call, const CallValues &Passed,
                             FunctionFacts &Facts) {
  const FunctionDecl &Callee = *Call.getDirectCallee();
  if (isNamedAnyOf(&Callee, {"read", "try_read"})) {
    Facts.add(site::Checkpoint(), Call.getSourceRange(), Passed.Given)
        .Obstacle = "it reads straight into a parameter; read into another "
                    "tensor, and 'copy_' that";
    return;
  }
  // An override that calls its base's is reached through mezzo's call already.
  if (const auto *Member =
          dyn_cast<MemberExpr>(Call.getCallee()->IgnoreImplicit());
      (Member && Member->hasQualifier()) ||
      !isNamedAnyOf(&Callee, {"save", "load"}))
    return;
  const Expr *Receiver = receiverOf(Call);
  const QualType Stored = (Receiver ? Receiver : Call.getArg(0))->getType();
  site::Checkpoint Made;
  Made.MezzoFunction = Callee.getName();
  Made.StoresModelOrOptimizer = Facts.File.Types.holdsModule(Stored) ||
                                Facts.File.Types.holdsOptimizer(Stored);
  Facts.addRedirectable(std::move(Made), Call, Passed.Given);
}

/// For `archive >> model`.
static void recordExtraction(const CallExpr &Call, const CallValues &Passed,
                             FunctionFacts &Facts) {
  SourceIndex &Index = Facts.File.Index;
  const Expr *Archive = Call.getArg(0), *Loaded = Call.getArg(1);
  site::Checkpoint Made;
  Made.MezzoFunction = "load";
  Made.StoresModelOrOptimizer =
      Facts.File.Types.holdsModule(Loaded->getType()) ||
      Facts.File.Types.holdsOptimizer(Loaded->getType());
  Made.Arguments = (Index.textOf(Loaded->getSourceRange()) + ", " +
                    Index.textOf(Archive->getSourceRange()))
                       .str();
  const bool IsPlain =
      Made.StoresModelOrOptimizer && !isResultUsed(Call, Facts.Ancestors) &&
      Index.spelledSpan(Call.getSourceRange()) &&
      llvm::all_of(Call.arguments(), [&](const Expr *Operand) {
        return Index.spelledSpan(Operand->getSourceRange()) &&
               isPlainPath(Operand, Call.getBeginLoc(), Index.Sources);
      });
  Facts.add(std::move(Made), Call.getSourceRange(), Passed.Given).Obstacle =
      IsPlain ? "" : "it is not written as 'archive >> model;'";
}

/// For a call such as `register_parameter(name, w)`, after which both `w` and
/// the result are weights.
static const Site &addSource(site::Kind Kind, const CallExpr &Call,
                             const Values &Operand, FunctionFacts &Facts) {
  const Site &Added =
      Facts.add(std::move(Kind), Call.getSourceRange(), Operand);
  for (const Value &Each : Operand)
    if (Each.Via == FlowKind::Alias)
      Facts.addFlow({{Added.value()}}, Each.Name);
  return Added;
}

/// Whether the call reads from a ParameterList or a ParameterDict, as
/// `weights[0]` does.
static bool readsParameterContainer(const CallExpr &Call, UnitContext &File) {
  const Expr *Receiver = receiverOf(Call);
  const FunctionDecl *Callee = Call.getDirectCallee();
  return Receiver && Callee && isInTorch(*Callee) &&
         File.Types.holdsModule(Receiver->getType()) &&
         File.Types.holdsTensors(Call.getType()) &&
         (Callee->getOverloadedOperator() == OO_Subscript ||
          isNamedAnyOf(Callee, {"at", "begin", "get", "values"}));
}

const Site *recordWeightUses(Api Meaning, const CallExpr &Call,
                             const CallValues &Passed, FunctionFacts &Facts) {
  switch (Meaning) {
  case Api::Parameters: {
    const auto *Member = dyn_cast<CXXMemberCallExpr>(&Call);
    if (!Member)
      return nullptr;
    const auto Use = describeModelUse(*Member, Facts.Ancestors,
                                      Facts.Declaration, Facts.File);
    Site &Added =
        Facts.add(Use.value_or(site::Parameters()), Call.getSourceRange());
    if (!Use)
      Added.Obstacle = "the model has no name here";
    Facts.Result.ReadsModuleTensors = true;
    return &Added;
  }
  case Api::Weights:
    return &Facts.add(
        site::Weights{StringRef(calleeOf(Call)->getQualifiedNameAsString())
                          .starts_with("torch::optim::")},
        Call.getSourceRange());
  case Api::Register:
    return isTensor(Call.getType())
               ? &addSource(site::Weights(), Call, Passed.Given, Facts)
               : nullptr;
  case Api::RequireGradient:
    return &addSource(site::Trainable(), Call, Passed.Object, Facts);
  case Api::ReadGradient:
    return &Facts.add(site::GradientUse(), Call.getSourceRange(),
                      Passed.Object);
  case Api::ClipValue:
    Facts.addRedirectable(site::ValueClip(), Call, Passed.Given);
    return nullptr;
  case Api::Save:
  case Api::Load:
    recordCheckpoint(Call, Passed, Facts);
    return nullptr;
  case Api::Extract:
    recordExtraction(Call, Passed, Facts);
    return nullptr;
  case Api::ModuleTo:
    recordModelCast(Call, Facts);
    return nullptr;
  case Api::MezzoLowerWeights: {
    site::ModelCast Cast;
    Cast.IsConverted = true;
    Cast.IsGivenDtype = scalarTypeIn(argumentsOf(Call)) != nullptr;
    Cast.Dtype = Facts.File.Torch.dtypeIn(Call);
    Facts.add(std::move(Cast), Call.getSourceRange());
    [[fallthrough]];
  }
  case Api::MezzoAttach:
    Facts.add(
        site::Attach{
            Facts.File.Index.textOf(Call.getArg(0)->getSourceRange()).str()},
        Call.getSourceRange());
    return nullptr;
  case Api::LightLayer:
    Facts.Result.ReadsModuleTensors = true;
    return nullptr;
  case Api::None:
    if (!readsParameterContainer(Call, Facts.File))
      return nullptr;
    Facts.Result.ReadsModuleTensors = true;
    return &Facts.add(site::Weights(), Call.getSourceRange());
  default:
    return nullptr;
  }
}

} // namespace mezzo
