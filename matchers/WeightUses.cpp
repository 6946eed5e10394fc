#include "matchers/WeightUses.h"

#include "matchers/Expressions.h"
#include "matchers/TensorOps.h"

using namespace clang;

namespace mezzo {

/// The argument that is a ScalarType as it is written, or null.
static const Expr *scalarTypeIn(ArrayRef<const Expr *> Arguments) {
  for (const Expr *Argument : Arguments)
    if (const Expr *Written = Argument->IgnoreUnlessSpelledInSource();
        !Argument->isDefaultArgument() &&
        Written->getType()->isEnumeralType() && isDtype(Written->getType()))
      return Written;
  return nullptr;
}

static Site *addTypeChoice(ArrayRef<const Expr *> Arguments,
                           FunctionFacts &Facts) {
  Unit &File = Facts.File;
  const Expr *Chosen = scalarTypeIn(Arguments);
  // A library's call gives a tensor's own type, or mezzo's.
  const auto *Query = dyn_cast_or_null<CallExpr>(Chosen);
  if (!Chosen || (Query && !(Query->getDirectCallee() &&
                             File.Index.isProject(*Query->getDirectCallee()))))
    return nullptr;
  const StringRef Dtype = Query ? "" : File.Torch.dtypeOf(*Chosen);
  if (!Dtype.empty() && !is16Bit(Dtype))
    return nullptr;
  Site &Added = Facts.add(SiteKind::TypeChoice, Chosen->getSourceRange());
  Added.Name = Dtype;
  describeArgument(*Chosen, File, Added);
  return &Added;
}

static bool isOptions(QualType Type) {
  return isOrDerivesFrom(classOf(Type), "c10::TensorOptions");
}

const Site *recordTypeChoice(const CallExpr &Call, FunctionFacts &Facts) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  const bool TakesType =
      isTensor(Call.getType())
          ? opKindOf(Call, Facts.File).has_value()
          : isNamedAnyOf(Callee, {"dtype"}) && isOptions(Call.getType());
  Site *Added = TakesType ? addTypeChoice(argumentsOf(Call), Facts) : nullptr;
  if (Added && isNamedAnyOf(Callee, {"from_blob", "view"}))
    Added->Obstacle = "it says how bytes are to be read";
  return Added;
}

const Site *recordTypeChoice(const CXXConstructExpr &Options,
                             FunctionFacts &Facts) {
  return isOptions(Options.getType())
             ? addTypeChoice({Options.getArgs(), Options.getNumArgs()}, Facts)
             : nullptr;
}

void record16BitType(const Expr &Constant, FunctionFacts &Facts) {
  Facts.Result.Names16BitType = true;
  const auto Parent = llvm::find_if_not(llvm::reverse(Facts.Ancestors),
                                        llvm::IsaPred<ImplicitCastExpr>);
  if (Parent == Facts.Ancestors.rend())
    return;
  const auto *Builtin = dyn_cast<BinaryOperator>(*Parent);
  const auto *Overloaded = dyn_cast<CXXOperatorCallExpr>(*Parent);
  if ((Builtin && Builtin->isEqualityOp()) ||
      (Overloaded && Overloaded->isComparisonOp()))
    Facts.add(SiteKind::TypeTest, Constant.getSourceRange());
}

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

/// The call makes its operand what the site stands for, and returns it.
static const Site &addSource(SiteKind Kind, const CallExpr &Call,
                             const Values &Operand, FunctionFacts &Facts) {
  const Site &Added = Facts.add(Kind, Call.getSourceRange(), Operand);
  for (const Value &Each : Operand)
    if (Each.Via == Passage::Alias)
      Facts.addFlow({{Added.value()}}, Each.Name);
  return Added;
}

/// As `weights[0]` does, for a ParameterList or a ParameterDict.
static bool readsParameterContainer(const CallExpr &Call, Unit &File) {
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

Values recordOperands(OpKind Op, const CallExpr &Call, FunctionFacts &Facts) {
  const Api Meaning = Facts.File.Torch.ofCall(&Call);
  // These read only their operand's shape, or have a converted form.
  const bool AsksForType =
      isNamedAnyOf(calleeOf(Call), {"dtype", "element_size", "nbytes",
                                    "options", "scalar_type"});
  if ((Op == OpKind::Query && !AsksForType) ||
      (Meaning == Api::Save && isNamedAnyOf(calleeOf(Call), {"save"})))
    return {};
  Values Sites;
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
    Sites.push_back({Added.value()});
  }
  return Sites;
}

} // namespace mezzo
