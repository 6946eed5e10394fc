#include "matchers/WeightUses.h"

#include "matchers/Expressions.h"
#include "matchers/TensorOps.h"

using namespace clang;

namespace mezzo {

/// The argument that is a ScalarType as it is written, or null.
static const Expr *scalarTypeIn(const CallExpr &Call) {
  for (const Expr *Argument : argumentsOf(Call))
    if (const Expr *Written = Argument->IgnoreUnlessSpelledInSource();
        !Argument->isDefaultArgument() &&
        Written->getType()->isEnumeralType() && isDtype(Written->getType()))
      return Written;
  return nullptr;
}

const Site *recordTypeChoice(const CallExpr &Call, FunctionFacts &Facts) {
  Unit &File = Facts.File;
  const Expr *Chosen = scalarTypeIn(Call);
  const FunctionDecl *Callee = Call.getDirectCallee();
  if (!Chosen || isa<CallExpr>(Chosen) ||
      !(isTensor(Call.getType()) ? opKindOf(Call, File).has_value()
                                 : isNamedAnyOf(Callee, {"dtype"}) &&
                                       isOrDerivesFrom(classOf(Call.getType()),
                                                       "c10::TensorOptions")))
    return nullptr;
  const StringRef Dtype = File.Torch.dtypeOf(*Chosen);
  if (!Dtype.empty() && !is16Bit(Dtype))
    return nullptr;
  Site &Added = Facts.add(SiteKind::TypeChoice, Chosen->getSourceRange());
  Added.Name = Dtype;
  describeArgument(*Chosen, File, Added);
  return &Added;
}

static void recordModelCast(const CallExpr &Call, FunctionFacts &Facts) {
  const Expr *Chosen = scalarTypeIn(Call);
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

/// The call makes its operand what the site stands for, and returns it.
static const Site &addSource(SiteKind Kind, const CallExpr &Call,
                             const Values &Operand, FunctionFacts &Facts) {
  const Site &Added = Facts.add(Kind, Call.getSourceRange(), Operand);
  for (const Value &Each : Operand)
    if (Each.Via == Passage::Alias)
      Facts.addFlow({{Added.value()}}, Each.Name);
  return Added;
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
    Added.Syntax.HasArguments = scalarTypeIn(Call) != nullptr;
    Added.Name = Facts.File.Torch.dtypeIn(Call);
    [[fallthrough]];
  }
  case Api::MezzoAttach:
    Facts.add(SiteKind::Attach, Call.getSourceRange()).Name =
        Facts.File.Index.textOf(Call.getArg(0)->getSourceRange());
    return nullptr;
  default:
    return nullptr;
  }
}

/// Whether the reference that `Call` returns is kept beyond its statement.
static bool isKeptByReference(const CallExpr &Call,
                              ArrayRef<const Stmt *> Ancestors) {
  if (!Call.isGLValue())
    return false;
  for (const Stmt *Parent : llvm::reverse(Ancestors)) {
    const auto *Outer = dyn_cast<Expr>(Parent);
    if (!Outer)
      return isa<DeclStmt, ReturnStmt>(Parent);
    if (!Outer->isGLValue() && !Outer->hasPlaceholderType())
      return false;
  }
  return false;
}

void recordOperands(OpKind Op, const CallExpr &Call, FunctionFacts &Facts) {
  const Api Meaning = Facts.File.Torch.ofCall(&Call);
  // These read only their operand's shape, or have a converted form.
  if (Op == OpKind::Query ||
      (Meaning == Api::Save && isNamedAnyOf(calleeOf(Call), {"save"})))
    return;
  for (const Operand &Each : operandsOf(Call, Facts.File)) {
    Site &Added = Facts.add(SiteKind::Operand, Each.Value->getSourceRange(),
                            Facts.Walked.lookup(Each.Value));
    describeArgument(*Each.Value, Facts.File, Added);
    Added.IsReadRaw = Op == OpKind::Raw || Meaning == Api::AutogradApply;
    // A marked list is a copy, so a write into it would be lost.
    if (Added.ReturnsSeveral &&
        (Op == OpKind::Write ||
         isNamedAnyOf(calleeOf(Call), {"vector_to_parameters"})))
      Added.PassesTensors = false;
    const bool NeedsName = Each.Parameter &&
                           isWritable(Each.Parameter->getType()) &&
                           !calleeOf(Call)->isFunctionTemplateSpecialization();
    if (NeedsName || isKeptByReference(Call, Facts.Ancestors))
      Added.Obstacle = "the op takes or returns it by reference";
  }
}

} // namespace mezzo
