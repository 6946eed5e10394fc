#include "matchers/sites/Formulas.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"
#include "clang/Lex/Lexer.h"

using namespace clang;

namespace mezzo {

bool isNumber(QualType Type) {
  Type = Type.getNonReferenceType();
  return isa<BuiltinType>(Type.getCanonicalType()) &&
         Type->isArithmeticType() && !Type->isBooleanType();
}

static FormulaKind formulaKindOf(OverloadedOperatorKind Operator) {
  switch (Operator) {
  case OO_Star:
  case OO_StarEqual:
    return FormulaKind::Product;
  case OO_Slash:
  case OO_SlashEqual:
    return FormulaKind::Quotient;
  default:
    return Operator == OO_Percent ||
                   CXXOperatorCallExpr::isComparisonOp(Operator)
               ? FormulaKind::Curved
               : FormulaKind::Mix;
  }
}

static FormulaKind formulaKindOf(const FunctionDecl &Callee) {
  if (Callee.isOverloadedOperator())
    return formulaKindOf(Callee.getOverloadedOperator());
  if (isNamedAnyOf(&Callee, {"mul", "mul_", "multiply"}))
    return FormulaKind::Product;
  if (isNamedAnyOf(&Callee, {"div", "div_", "divide", "true_divide"}))
    return FormulaKind::Quotient;
  return isNamedAnyOf(&Callee, {"exp", "exp2", "log", "log10", "log1p", "log2",
                                "pow", "rsqrt", "sqrt", "square"})
             ? FormulaKind::Curved
             : FormulaKind::Mix;
}

static bool isLiteralZero(const Stmt &Node) {
  const auto *Literal = dyn_cast<IntegerLiteral>(&Node);
  return Literal && Literal->getValue() == 0;
}

bool reducesRows(const CallExpr &Call) {
  return llvm::all_of(
      llvm::zip(argumentsOf(Call), calleeOf(Call)->parameters()),
      [](const auto &Pair) {
        const auto &[Argument, Parameter] = Pair;
        return !isNamedAnyOf(Parameter, {"dim"}) ||
               Argument->isDefaultArgument() ||
               containsNode(Argument, isLiteralZero);
      });
}

/// Whether the expression, or the initialiser of a variable in it, names one of
/// these.
static bool choosesReduction(const Stmt *Root, ArrayRef<StringRef> Names,
                             int Depth = 2) {
  return containsNode(Root, [&](const Stmt &Node) {
    const Expr *Initial = nullptr;
    if (const auto *Name = dyn_cast<DeclRefExpr>(&Node)) {
      if (isNamedAnyOf(Name->getDecl(), Names))
        return true;
      if (const auto *Variable = dyn_cast<VarDecl>(Name->getDecl()))
        Initial = Variable->getInit();
    } else if (const auto *Member = dyn_cast<MemberExpr>(&Node)) {
      if (const auto *Field = dyn_cast<FieldDecl>(Member->getMemberDecl()))
        Initial = Field->getInClassInitializer();
    }
    return Initial && Depth > 0 && !isTensor(Initial->getType()) &&
           choosesReduction(Initial, Names, Depth - 1);
  });
}

static bool differsByProcess(const FunctionDecl &Callee) {
  const auto *Method = dyn_cast<CXXMethodDecl>(&Callee);
  const StringRef Class = Method && Method->getParent()->isInStdNamespace()
                              ? Method->getParent()->getName()
                              : "";
  return Class.ends_with("_distribution") || Class.ends_with("_engine") ||
         Class.contains("atomic") || Class == "random_device" ||
         isNamedAnyOf(&Callee, {"clock", "drand48", "getpid", "isatty", "now",
                                "omp_get_wtime", "rand", "randint", "randn",
                                "randperm", "random", "time"});
}

/// Whether the tensor, or the variable that holds it, is drawn at random.
static bool isRawNoise(const Expr *Tensor) {
  Tensor = asWritten(Tensor);
  if (const auto *Name = dyn_cast_or_null<DeclRefExpr>(Tensor))
    if (const auto *Variable = dyn_cast<VarDecl>(Name->getDecl());
        Variable && !isa<ParmVarDecl>(Variable) && Variable->getInit())
      Tensor = asWritten(Variable->getInit());
  const auto *Call = dyn_cast_or_null<CallExpr>(Tensor);
  return Call && calleeOf(*Call) &&
         isNamedAnyOf(calleeOf(*Call),
                      {"rand_like", "randint_like", "randn_like"});
}

std::string FormulaBuilder::nameOf(const ValueDecl &Variable) const {
  const unsigned Version = Versions.lookup(&Variable);
  return File.Index.valueOf(Variable) +
         (Version == 0 ? "" : "'" + std::to_string(Version));
}

Formula FormulaBuilder::combined(FormulaKind Kind,
                                 ArrayRef<const Expr *> Parts) const {
  Formula Made{Kind};
  for (const Expr *Part : Parts) {
    Formula Next = of(Part);
    // A long sum stays flat.
    if (Kind == FormulaKind::Mix && Next.Kind == Kind)
      llvm::move(Next.Operands, std::back_inserter(Made.Operands));
    else if (Kind != FormulaKind::Mix || Next.Kind != FormulaKind::Constant)
      Made.Operands.push_back(std::move(Next));
  }
  if (Kind == FormulaKind::Mix && Made.Operands.empty())
    return {};
  return Made;
}

Formula FormulaBuilder::of(const Expr *Expression) const {
  if (!Expression)
    return {};
  Expression = asWritten(Expression);
  const auto Known = Figures.find(Expression);
  if (Known == Figures.end())
    return inside(*Expression);
  return {FormulaKind::Figure, "", {inside(*Expression)}, Known->second};
}

Formula FormulaBuilder::inside(const Expr &Expression) const {
  if (const auto *Call = dyn_cast<CallExpr>(&Expression))
    return ofCall(*Call);
  if (const auto *Literal = dyn_cast<IntegerLiteral>(&Expression))
    return ofLiteral(*Literal);
  if (Expression.getType().isVolatileQualified())
    return {FormulaKind::Own};
  if (isModule(moduleIn(classOf(Expression.getType()))) ||
      isa<LambdaExpr, UnaryExprOrTypeTraitExpr>(Expression))
    return {};
  if (const auto *Name = dyn_cast<DeclRefExpr>(&Expression))
    return ofName(*Name->getDecl());
  if (const auto *Member = dyn_cast<MemberExpr>(&Expression))
    return ofMember(*Member);
  if (const auto *Default = dyn_cast<CXXDefaultInitExpr>(&Expression))
    return of(Default->getExpr());
  if (const auto *Cast = dyn_cast<CastExpr>(&Expression))
    return of(Cast->getSubExpr());
  SmallVector<const Expr *> Parts;
  for (const Stmt *Child : Expression.children())
    if (const auto *Part = dyn_cast_or_null<Expr>(Child))
      Parts.push_back(Part);
  if (const auto *Binary = dyn_cast<BinaryOperator>(&Expression))
    return combined(formulaKindOf(BinaryOperator::getOverloadedOperator(
                        Binary->getOpcode())),
                    Parts);
  if (isa<CXXStdInitializerListExpr>(Expression))
    return of(Parts.front());
  return combined(isa<CXXConstructExpr, InitListExpr>(Expression)
                      ? FormulaKind::Tuple
                      : FormulaKind::Mix,
                  Parts);
}

Formula FormulaBuilder::ofLiteral(const IntegerLiteral &Literal) const {
  const SourceManager &Sources = File.Index.Sources;
  const SourceLocation Place =
      Sources.getTopMacroCallerLoc(Literal.getLocation());
  std::string Value = std::to_string(Literal.getValue().getLimitedValue());
  if (!Sources.isMacroBodyExpansion(Place))
    return {FormulaKind::Constant, std::move(Value)};
  return {
      FormulaKind::Number,
      Lexer::getImmediateMacroName(Place, Sources, File.Index.Language).str() +
          "=" + Value};
}

Formula FormulaBuilder::ofName(const ValueDecl &Named) const {
  if (const auto *Binding = dyn_cast<BindingDecl>(&Named)) {
    if (!Binding->getHoldingVar())
      return of(Binding->getBinding());
    const auto All =
        cast<DecompositionDecl>(Binding->getDecomposedDecl())->bindings();
    return {FormulaKind::Element,
            std::to_string(llvm::find(All, Binding) - All.begin()),
            {{FormulaKind::Object, nameOf(Named)}}};
  }
  if (!isa<VarDecl, FieldDecl>(Named))
    return {};
  return {isNumber(Named.getType()) ? FormulaKind::Number : FormulaKind::Object,
          nameOf(Named)};
}

Formula FormulaBuilder::ofMember(const MemberExpr &Member) const {
  const ValueDecl &Named = *Member.getMemberDecl();
  if (isOrDerivesFrom(dyn_cast<CXXRecordDecl>(Named.getDeclContext()),
                      "std::pair"))
    return {FormulaKind::Element,
            isNamedAnyOf(&Named, {"first"}) ? "0" : "1",
            {of(Member.getBase())}};
  if (isNumber(Named.getType()) || !isa<FieldDecl>(Named) ||
      isa<CXXThisExpr>(asWritten(Member.getBase())))
    return ofName(Named);
  return {FormulaKind::Field, nameOf(Named), {of(Member.getBase())}};
}

Formula FormulaBuilder::ofCall(const FunctionDecl &Callee,
                               ArrayRef<const Expr *> Arguments) const {
  Formula Made = combined(FormulaKind::Call, Arguments);
  Made.Name = File.Index.idOf(Callee);
  return Made;
}

Formula FormulaBuilder::ofCall(const CallExpr &Call) const {
  const FunctionDecl *Callee = calleeOf(Call);
  const Expr *Receiver = receiverOf(Call);
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
  if (!Callee)
    return combined(FormulaKind::Mix, Arguments);
  switch (File.Torch.of(Callee)) {
  case Api::ReadBatch:
    return {
        FormulaKind::Batch, "", {}, File.Index.spanOf(Call.getSourceRange())};
  case Api::MezzoRank:
    return {FormulaKind::Rank};
  case Api::MezzoReckoning:
    return {};
  case Api::MezzoRegion:
  case Api::MezzoIsland:
    for (const FunctionDecl *Body :
         callOperatorsOf(classOf(Call.getArg(0)->getType())))
      return ofCall(*Body, {});
    return of(Call.getArg(0));
  default:
    break;
  }
  // `x.sizes()[0]` is `x.size(0)`.
  const auto *Sizes = dyn_cast_or_null<CXXMemberCallExpr>(asWritten(Receiver));
  const bool ReadsSizes =
      Sizes && isNamedAnyOf(Sizes->getDirectCallee(), {"sizes"});
  if (ReadsSizes || (Receiver && isNamedAnyOf(Callee, {"numel", "size"}))) {
    const bool IsLength = Arguments.empty()
                              ? !ReadsSizes
                              : isLiteralZero(*asWritten(Arguments.front()));
    return IsLength ? combined(FormulaKind::Length,
                               {ReadsSizes ? receiverOf(*Sizes) : Receiver})
                    : Formula();
  }
  if (File.Index.isProject(*Callee) && !Callee->isDefaulted())
    return ofCall(*Callee, Arguments);
  return opKindOf(Call, File) || File.Torch.of(Callee) == Api::Loss
             ? ofOp(Call, *Callee)
             : ofLibraryCall(Call, *Callee);
}

Formula FormulaBuilder::ofLibraryCall(const CallExpr &Call,
                                      const FunctionDecl &Callee) const {
  if (differsByProcess(Callee))
    return {FormulaKind::Own};
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
  if (isNamedAnyOf(&Callee, {"make_pair", "make_shared", "make_tuple",
                             "make_unique", "tie"}))
    return combined(FormulaKind::Tuple, Arguments);
  if (const auto *Chosen = Callee.getTemplateSpecializationArgs();
      Chosen && isNamedAnyOf(&Callee, {"get"}) && Arguments.size() == 1 &&
      Chosen->get(0).getKind() == TemplateArgument::Integral)
    return {FormulaKind::Element,
            std::to_string(Chosen->get(0).getAsIntegral().getExtValue()),
            {of(Arguments.front())}};
  SmallVector<const Expr *> Parts{receiverOf(Call)};
  if (Callee.getOverloadedOperator() != OO_Subscript &&
      !isNamedAnyOf(&Callee, {"at"}))
    llvm::append_range(Parts, Arguments);
  llvm::erase(Parts, nullptr);
  const FormulaKind Kind = formulaKindOf(Callee);
  // `*pointer`, `std::move(data)` and `data.map(f)` stand for the same data.
  if ((Parts.size() == 1 && Kind != FormulaKind::Curved) ||
      (receiverOf(Call) && isNamedAnyOf(&Callee, {"map"})))
    return of(Parts.front());
  return combined(Kind, Parts);
}

Formula FormulaBuilder::ofOp(const CallExpr &Call,
                             const FunctionDecl &Callee) const {
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
  const FormulaKind Kind = formulaKindOf(Callee);
  if (Kind != FormulaKind::Mix ||
      isNamedAnyOf(&Callee, {"scalar_tensor", "tensor"}))
    return ofLibraryCall(Call, Callee);
  if (opKindOf(Call, File) == OpKind::Query &&
      !isNamedAnyOf(&Callee,
                    {"accessor", "const_data_ptr", "data_ptr", "item"}) &&
      !isTensor(Call.getType()))
    return {};
  SmallVector<const Expr *> Tensors;
  for (const Operand &Each : operandsOf(Call, File))
    Tensors.push_back(Each.Value);
  if (Tensors.empty())
    return combined(differsByProcess(Callee) ? FormulaKind::Own
                                             : FormulaKind::Shaped,
                    Arguments);

  Formula Rows = combined(FormulaKind::Mix, Tensors);
  if (File.Torch.of(&Callee) == Api::Loss) {
    if (choosesReduction(&Call, {"kNone", "None"}))
      return Rows;
    return {choosesReduction(&Call, {"kSum", "Sum"}) ? FormulaKind::Sum
                                                     : FormulaKind::Mean,
            "",
            {std::move(Rows)}};
  }
  // It says nothing about the data, and one process would draw other numbers.
  if (isNamedAnyOf(&Callee, {"mean", "sum"}) && isRawNoise(Tensors.front()))
    return {FormulaKind::Own};
  if (isNamedAnyOf(&Callee, {"count_nonzero", "nansum", "sum"}) &&
      reducesRows(Call))
    return {FormulaKind::Sum, "", {std::move(Rows)}};
  if (isNamedAnyOf(&Callee, {"mean", "nanmean"}) && reducesRows(Call))
    return {FormulaKind::Mean, "", {std::move(Rows)}};
  // Without its last argument, a histogram's bins depend on the batch.
  if (isNamedAnyOf(&Callee, {"bincount", "histc"}))
    return {Arguments.back()->isDefaultArgument() ? FormulaKind::Reduced
                                                  : FormulaKind::Sum,
            "",
            {std::move(Rows)}};
  if (isNamedAnyOf(&Callee, {"all", "amax", "amin", "any", "argmax", "argmin",
                             "logsumexp", "max", "median", "min", "norm",
                             "prod", "std", "var"}) &&
      Tensors.size() == 1 && reducesRows(Call))
    return {FormulaKind::Reduced, "", {std::move(Rows)}};
  if (Callee.getOverloadedOperator() == OO_Subscript ||
      isNamedAnyOf(&Callee, {"movedim", "permute", "select", "swapaxes", "t",
                             "transpose"}))
    return {FormulaKind::Turned, "", {std::move(Rows)}};
  if (isNamedAnyOf(&Callee, {"argwhere", "nonzero"}))
    return {FormulaKind::Positions, "", {std::move(Rows)}};
  // The last argument of `x.slice(0, 0, n)` is the length of the result.
  if (isNamedAnyOf(&Callee, {"narrow", "slice"}) && receiverOf(Call) &&
      isLiteralZero(*asWritten(Arguments[0])))
    return {FormulaKind::Mix,
            "",
            {std::move(Rows), combined(FormulaKind::Shaped, {Arguments[2]})}};
  return Rows;
}

} // namespace mezzo
