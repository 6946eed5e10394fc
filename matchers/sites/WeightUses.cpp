#include "matchers/sites/Recorders.h"

#include "matchers/sites/Recorders.h"
#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

static void recordModelCast(const CallExpr &Call, FunctionFacts &Facts) {
  const Expr *Chosen = scalarTypeIn(argumentsOf(Call));
  const StringRef Dtype = Chosen ? Facts.File.Torch.dtypeOf(*Chosen) : "";
  if (!Chosen || (!Dtype.empty() && !is16Bit(Dtype)))
    return;
  Site &Added = Facts.add(SiteKind::ModelCast, Call.getSourceRange());
  Added.Name = Dtype;
  describeCallSyntax(Call, Facts.File, Added);
  Site Model;
  Model.Where = Added.Where;
  if (const auto *Member = dyn_cast<CXXMemberCallExpr>(&Call))
    describeModelUse(*Member, Facts.Ancestors, Facts.Declaration, Facts.File,
                     Model);
  Added.Callee = Model.Name;
  // mezzo takes a holder or a smart pointer as it is.
  Added.Syntax.ThroughPointer &=
      Model.Name.empty() || Model.Name.front() == '*';
}

static void recordCheckpoint(const CallExpr &Call, const CallValues &Passed,
                             FunctionFacts &Facts) {
  const FunctionDecl &Callee = *Call.getDirectCallee();
  if (isNamedAnyOf(&Callee, {"read", "try_read"})) {
    Facts.add(SiteKind::Checkpoint, Call.getSourceRange(), Passed.Given)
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
  Site &Added =
      Facts.add(SiteKind::Checkpoint, Call.getSourceRange(), Passed.Given);
  Added.Name = Callee.getName();
  Added.PassesModel = Facts.File.Types.holdsModule(Stored);
  Added.PassesOptimizer = Facts.File.Types.holdsOptimizer(Stored);
  describeCallSyntax(Call, Facts.File, Added);
}

static void recordGradientUse(const CallExpr &Call, StringRef MarkedForm,
                              const Values &Parameters, FunctionFacts &Facts) {
  Site &Added =
      Facts.add(SiteKind::GradientUse, Call.getSourceRange(), Parameters);
  Added.Name = MarkedForm;
  describeCallSyntax(Call, Facts.File, Added);
}

/// For a call such as `register_parameter(name, w)`, after which both `w` and
/// the result are weights.
static const Site &addSource(SiteKind Kind, const CallExpr &Call,
                             const Values &Operand, FunctionFacts &Facts) {
  const Site &Added = Facts.add(Kind, Call.getSourceRange(), Operand);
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
  const FunctionDecl *Callee = Call.getDirectCallee();
  switch (Meaning) {
  case Api::Parameters: {
    const auto *Member = dyn_cast<CXXMemberCallExpr>(&Call);
    if (!Member)
      return nullptr;
    Site &Added = Facts.add(SiteKind::Parameters, Call.getSourceRange());
    describeModelUse(*Member, Facts.Ancestors, Facts.Declaration, Facts.File,
                     Added);
    Facts.Result.ReadsModuleTensors = true;
    return &Added;
  }
  case Api::Weights:
    return &Facts.add(SiteKind::Weights, Call.getSourceRange());
  case Api::Register:
    return isTensor(Call.getType())
               ? &addSource(SiteKind::Weights, Call, Passed.Given, Facts)
               : nullptr;
  case Api::RequireGradient:
    return &addSource(SiteKind::Trainable, Call, Passed.Object, Facts);
  case Api::ReadGradient:
    recordGradientUse(
        Call, isNamedAnyOf(Callee, {"grad"}) ? "gradient" : "mutable_gradient",
        Passed.Object, Facts);
    return nullptr;
  case Api::ClipValue:
    recordGradientUse(Call, "clip_grad_value_", Passed.Given, Facts);
    return nullptr;
  case Api::Save:
  case Api::Load:
    recordCheckpoint(Call, Passed, Facts);
    return nullptr;
  case Api::ModuleTo:
    recordModelCast(Call, Facts);
    return nullptr;
  case Api::MezzoLowerWeights: {
    Site &Added = Facts.add(SiteKind::ModelCast, Call.getSourceRange());
    Added.IsConverted = true;
    Added.Syntax.HasArguments = scalarTypeIn(argumentsOf(Call)) != nullptr;
    Added.Name = Facts.File.Torch.dtypeIn(Call);
    [[fallthrough]];
  }
  case Api::MezzoAttach:
    Facts.add(SiteKind::Attach, Call.getSourceRange()).Name =
        Facts.File.Index.textOf(Call.getArg(0)->getSourceRange());
    return nullptr;
  case Api::LightLayer:
    Facts.Result.ReadsModuleTensors = true;
    return nullptr;
  case Api::None:
    if (!readsParameterContainer(Call, Facts.File))
      return nullptr;
    Facts.Result.ReadsModuleTensors = true;
    return &Facts.add(SiteKind::Weights, Call.getSourceRange());
  default:
    return nullptr;
  }
}

} // namespace mezzo
