#include "matchers/terms/TermBuilder.h"
#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

bool TermBuilder::isTracked(QualType Type) {
  return File.Types.carriesDtype(Type) || File.Types.holdsModule(Type);
}

TermBuilder::Terms TermBuilder::valuesOf(ArrayRef<const Expr *> Expressions) {
  Terms All;
  for (const Expr *Each : Expressions)
    All.push_back(value(Each));
  return All;
}

Term TermBuilder::opaque(const FunctionDecl *Callee, const Expr *Object,
                         ArrayRef<const Expr *> Arguments) {
  Terms All = valuesOf(Arguments);
  All.push_back(value(Object));
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Callee);
  if (Object && Method && !Method->isConst() && !isTensor(Object->getType()))
    All.push_back(clobber(Object));
  for (const auto &[Index, Argument] : llvm::enumerate(Arguments)) {
    if (Argument->isLValue() && !Argument->getType().isConstQualified() &&
        (!Callee || (Index < Callee->getNumParams() &&
                     isWritable(Callee->getParamDecl(Index)->getType()))))
      All.push_back(clobber(Argument));
    // The library may call it on anything, at any later time.
    for (const FunctionDecl *Operator :
         callOperatorsOf(classOf(Argument->getType())))
      if (File.Index.isProject(*Operator) &&
          !isModule(classOf(Argument->getType())))
        All.push_back(makeTerm(
            TermKind::Unchecked,
            makeTerm(TermKind::Loop, makeTerm(TermKind::Call, Term(),
                                              File.Index.idOf(*Operator)))));
  }
  return makeTerm(TermKind::Unknown, std::move(All));
}

Term TermBuilder::projectCall(const FunctionDecl &Callee, const Expr &Call,
                              Term Object, ArrayRef<const Expr *> Arguments) {
  Terms Operands;
  Operands.push_back(std::move(Object));
  for (const auto &[Index, Argument] : llvm::enumerate(Arguments)) {
    Term Passed = value(Argument);
    if (Index < Callee.getNumParams() &&
        isWritable(Callee.getParamDecl(Index)->getType()) &&
        File.Types.carriesDtype(Argument->getType())) {
      const auto *Name = dyn_cast<DeclRefExpr>(asWritten(Argument));
      if (Passed.Kind == TermKind::Variable && Name &&
          !Name->refersToEnclosingVariableOrCapture() &&
          !Referents.contains(Name->getDecl()))
        Passed.IsOutArgument = true;
      else
        Passed =
            makeTerm(TermKind::Block, {clobber(Argument), std::move(Passed)});
    }
    Operands.push_back(std::move(Passed));
  }
  return at(Call.getSourceRange(), makeTerm(TermKind::Call, std::move(Operands),
                                            File.Index.idOf(Callee)));
}

Term TermBuilder::call(const CallExpr &Call) {
  const FunctionDecl *Callee = calleeOf(Call);
  const Expr *Receiver = receiverOf(Call);
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
  if (!Callee)
    return opaque(nullptr, nullptr, Arguments);
  if (File.Index.isProject(*Callee) && !Callee->isImplicit() &&
      !Callee->isDefaulted())
    return projectCall(*Callee, Call, value(Receiver), Arguments);
  if (std::optional<Term> Known = libraryCall(Call))
    return std::move(*Known);
  if (Receiver && Callee->getOverloadedOperator() == OO_Equal &&
      isTracked(Receiver->getType()))
    return assignment(Receiver, value(Arguments[0]));
  if (std::optional<Term> Known = containerCall(Call))
    return std::move(*Known);
  return at(Call.getSourceRange(), opaque(Callee, Receiver, Arguments));
}

Term TermBuilder::construction(const CXXConstructExpr &Construction) {
  const CXXConstructorDecl &Constructor = *Construction.getConstructor();
  const CXXRecordDecl *Class = Constructor.getParent();
  SmallVector<const Expr *> Arguments;
  llvm::copy_if(Construction.arguments(), std::back_inserter(Arguments),
                [](const Expr *Each) { return !Each->isDefaultArgument(); });
  if (Constructor.isCopyOrMoveConstructor())
    return value(Arguments[0]);
  const bool MakesModule =
      isModule(Class) || isOrDerivesFrom(Class, "torch::nn::ModuleHolder");
  if (File.Index.isProject(Constructor) &&
      !Constructor.isInheritingConstructor() && !Constructor.isTrivial() &&
      !MakesModule)
    return projectCall(Constructor, Construction, {}, Arguments);
  if (MakesModule)
    return newModel(*Class, Construction, Arguments);
  const Api Meaning = File.Torch.of(&Constructor);
  if (Meaning == Api::MezzoRegion || Meaning == Api::MezzoIsland)
    return makeTerm(TermKind::Untyped);
  const bool HasOneTracked =
      Arguments.size() == 1 && isTracked(Arguments[0]->getType());
  if (isDtype(Construction.getType()))
    return HasOneTracked ? value(Arguments[0]) : typeTerm("Unset");
  if (HasOneTracked &&
      (File.Types.holdsModule(Construction.getType()) ||
       isTensor(Construction.getType())) &&
      !isOptimizer(Class))
    return value(Arguments[0]);
  // An undefined tensor, like an empty container, has no type yet.
  if (Arguments.empty() &&
      (isTensor(Construction.getType()) || isContainer(Class)))
    return makeTerm(TermKind::Aggregate);
  return isContainer(Class) && isTracked(Construction.getType())
             ? newContainer(Constructor, Arguments)
             : opaque(&Constructor, nullptr, Arguments);
}

Term TermBuilder::value(const Expr *Expression) {
  if (!Expression ||
      isa<UnaryExprOrTypeTraitExpr, CXXNoexceptExpr, LambdaExpr>(Expression))
    return {};
  const Expr *Node = Expression->IgnoreImplicit()->IgnoreParenCasts();
  if (Node != Expression)
    return value(Node);
  // An edit finds an operand by its text, so whatever may be one says where it
  // is.
  const auto Placed = [&](Term Made) {
    return isTracked(Node->getType()) && Made.Where.File.empty()
               ? at(Node->getSourceRange(), std::move(Made))
               : Made;
  };
  if (const auto *Call = dyn_cast<CallExpr>(Node))
    return Placed(isEngineCall(*Call) ? makeTerm(TermKind::Region, call(*Call))
                                      : call(*Call));
  if (const auto *Name = dyn_cast<DeclRefExpr>(Node))
    return Placed(name(*Name));
  if (const auto *Member = dyn_cast<MemberExpr>(Node))
    return Placed(member(*Member));
  if (const auto *Construction = dyn_cast<CXXConstructExpr>(Node))
    return construction(*Construction);
  if (const auto *List = dyn_cast<InitListExpr>(Node))
    return list(*List);
  if (const auto *List = dyn_cast<CXXStdInitializerListExpr>(Node))
    return value(List->getSubExpr());
  if (const auto *Default = dyn_cast<CXXDefaultInitExpr>(Node))
    return value(Default->getExpr());
  if (const auto *Default = dyn_cast<CXXDefaultArgExpr>(Node))
    return isDtype(Node->getType()) ? value(Default->getExpr()) : Term();
  if (isa<CXXThisExpr>(Node))
    return makeTerm(TermKind::Variable, Terms(), "this");
  if (const auto *Choice = dyn_cast<ConditionalOperator>(Node))
    return Placed(branch(Choice->getCond(), Choice->getTrueExpr(),
                         Choice->getFalseExpr()));
  if (const auto *Element = dyn_cast<ArraySubscriptExpr>(Node);
      Element && isTracked(Node->getType()))
    return Placed(makeTerm(TermKind::Element, value(Element->getBase()),
                           keyOf(Element->getIdx())));
  if (const auto *Unary = dyn_cast<UnaryOperator>(Node)) {
    if (File.Types.holdsModule(Node->getType()))
      return value(Unary->getSubExpr());
    if (Unary->getOpcode() == UO_AddrOf)
      return clobber(Unary->getSubExpr());
  }
  if (const auto *Binary = dyn_cast<BinaryOperator>(Node);
      Binary && Binary->getOpcode() == BO_Assign && isTracked(Node->getType()))
    return assignment(Binary->getLHS(), value(Binary->getRHS()));
  Terms Children;
  for (const Stmt *Child : Node->children())
    Children.push_back(statement(Child));
  return Placed(makeTerm(TermKind::Unknown, std::move(Children)));
}

} // namespace mezzo
