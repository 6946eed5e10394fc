#include "matchers/Expressions.h"
#include "matchers/TermBuilder.h"
#include "clang/AST/ASTLambda.h"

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

/// A literal string or a constant index, or else empty.
static std::string keyOf(const Expr *Key, const FunctionDecl *Function) {
  const Expr *Written = Key->IgnoreUnlessSpelledInSource();
  if (const auto *Text = dyn_cast<StringLiteral>(Written))
    return "'" + Text->getBytes().str();
  Expr::EvalResult Result;
  return Function && Written->getType()->isIntegralOrEnumerationType() &&
                 Written->EvaluateAsInt(Result, Function->getASTContext())
             ? llvm::toString(Result.Val.getInt(), 10)
             : "";
}

static Term aggregateOf(std::vector<Term> Elements) {
  for (const auto &[Index, Element] : llvm::enumerate(Elements))
    Element.Key = std::to_string(Index);
  return makeTerm(TermKind::Aggregate, std::move(Elements));
}

static bool isMap(const CXXRecordDecl *Class) {
  return isOrDerivesFrom(Class, "std::map") ||
         isOrDerivesFrom(Class, "std::unordered_map");
}

static bool isContainer(const CXXRecordDecl *Class) {
  return Class &&
         ((Class->isInStdNamespace() &&
           isNamedAnyOf(Class, {"array", "deque", "list", "map", "optional",
                                "pair", "tuple", "unordered_map", "vector"})) ||
          isOrDerivesFrom(Class, "c10::ArrayRef") ||
          isOrDerivesFrom(Class, "c10::IListRef") ||
          isOrDerivesFrom(Class, "torch::data::Example"));
}

Term TermBuilder::store(const ValueDecl &Field, Term Stored,
                        SourceRange Where) {
  if (!isTracked(Field.getType()))
    return makeTerm(TermKind::Unknown, std::move(Stored));
  return at(Where, makeTerm(TermKind::Store, std::move(Stored),
                            File.Index.valueOf(Field)));
}

static bool isCapturedByCopy(const ValueDecl &Variable,
                             const FunctionDecl *Function) {
  const auto *Operator = dyn_cast_or_null<CXXMethodDecl>(Function);
  return Operator && isLambdaCallOperator(Operator) &&
         llvm::any_of(Operator->getParent()->captures(),
                      [&](const LambdaCapture &Capture) {
                        return Capture.getCaptureKind() == LCK_ByCopy &&
                               Capture.getCapturedVar() == &Variable;
                      });
}

Term TermBuilder::name(const DeclRefExpr &Name) {
  const ValueDecl &Named = *Name.getDecl();
  if (const StringRef Dtype = File.Torch.dtypeOf(Name); !Dtype.empty())
    return typeTerm(Dtype);
  if (const auto *Binding = dyn_cast<BindingDecl>(&Named)) {
    const auto *Whole = cast<DecompositionDecl>(Binding->getDecomposedDecl());
    if (!isContainer(classOf(Whole->getType())))
      return Binding->getHoldingVar() ? Term() : value(Binding->getBinding());
    return makeTerm(
        TermKind::Element,
        makeTerm(TermKind::Variable, Terms(), File.Index.valueOf(*Whole)),
        std::to_string(llvm::find(Whole->bindings(), Binding) -
                       Whole->bindings().begin()));
  }
  const auto *Variable = dyn_cast<VarDecl>(&Named);
  if (!Variable || !isTracked(Variable->getType()) ||
      !File.Index.isProject(*Variable) ||
      (isCapturedByCopy(Named, Function) &&
       !File.Types.holdsModule(Named.getType())))
    return {};
  return makeTerm(Variable->hasLocalStorage() ? TermKind::Variable
                                              : TermKind::Field,
                  Terms(), File.Index.valueOf(Named));
}

/// The position of a field in a pair or an example, or empty.
static std::string positionOf(const FieldDecl &Field) {
  return isContainer(dyn_cast<CXXRecordDecl>(Field.getParent()))
             ? std::to_string(Field.getFieldIndex())
             : "";
}

Term TermBuilder::member(const MemberExpr &Member) {
  Term Object = value(Member.getBase());
  const auto *Field = dyn_cast<FieldDecl>(Member.getMemberDecl());
  if (!Field || !isTracked(Field->getType()))
    return makeTerm(TermKind::Unknown, std::move(Object));
  if (const std::string Position = positionOf(*Field); !Position.empty())
    return makeTerm(TermKind::Element, std::move(Object), Position);
  const bool InModule = isModule(dyn_cast<CXXRecordDecl>(Field->getParent()));
  if (!File.Index.isProject(*Field))
    return makeTerm(InModule && isTensor(Field->getType()) &&
                            Field->getName().contains("weight")
                        ? TermKind::Weight
                        : TermKind::Unknown,
                    std::move(Object));
  Term Read =
      makeTerm(TermKind::Field, std::move(Object), File.Index.valueOf(*Field));
  Read.Flag = InModule && File.Types.holdsModule(Field->getType()) &&
              isContainer(classOf(Field->getType()));
  return Read;
}

Term TermBuilder::forget(const Expr *Target) {
  Target = asWritten(Target);
  // The same handle is all but always meant for a model.
  if (!Target || !File.Types.carriesDtype(Target->getType()))
    return {};
  if (const auto *Name = dyn_cast<DeclRefExpr>(Target)) {
    const ValueDecl *Named = Name->getDecl();
    if (const auto *Binding = dyn_cast<BindingDecl>(Named)) {
      if (isa_and_nonnull<MemberExpr>(Binding->getBinding()))
        return forget(Binding->getBinding());
      Named = Binding->getDecomposedDecl();
    }
    const auto *Variable = dyn_cast<VarDecl>(Named);
    if (!Variable || !Variable->hasLocalStorage())
      return store(*Named, {});
    const Expr *Referent = Referents.lookup(Named);
    return makeTerm(TermKind::Escape,
                    Referent == Target ? Term() : forget(Referent),
                    File.Index.valueOf(*Named));
  }
  if (const auto *Member = dyn_cast<MemberExpr>(Target)) {
    if (File.Index.isProject(*Member->getMemberDecl()))
      return store(*Member->getMemberDecl(), {});
    return File.Types.holdsModule(Member->getBase()->getType())
               ? makeTerm(TermKind::Untyped, Terms(), "weights")
               : forget(Member->getBase());
  }
  if (const auto *Element = dyn_cast<ArraySubscriptExpr>(Target))
    return forget(Element->getBase());
  const auto *Call = dyn_cast<CallExpr>(Target);
  if (!Call || (Call->isPRValue() && isTensor(Call->getType())))
    return {};
  if (const Expr *Receiver = receiverOf(*Call))
    return forget(Receiver);
  Terms All;
  for (const Expr *Argument : Call->arguments())
    All.push_back(forget(Argument));
  return makeTerm(TermKind::Unknown, std::move(All));
}

Term TermBuilder::assignment(const Expr *Target, Term Assigned) {
  Target = asWritten(Target);
  if (const auto *Member = dyn_cast<MemberExpr>(Target);
      Member && File.Index.isProject(*Member->getMemberDecl()))
    return store(*Member->getMemberDecl(), std::move(Assigned),
                 Target->getSourceRange());
  const auto *Name = dyn_cast<DeclRefExpr>(Target);
  const auto *Variable = Name ? dyn_cast<VarDecl>(Name->getDecl()) : nullptr;
  if (Variable && !Variable->hasLocalStorage())
    return store(*Variable, std::move(Assigned), Target->getSourceRange());
  const bool IsOwn = Variable && !Name->refersToEnclosingVariableOrCapture();
  if (File.Types.holdsModule(Target->getType()) &&
      (!IsOwn || Variable->getType()->isReferenceType()))
    return makeTerm(TermKind::Unknown,
                    {makeTerm(TermKind::Share, std::move(Assigned)),
                     makeTerm(TermKind::Share, value(Target))});
  if (IsOwn && !Referents.contains(Variable))
    return makeTerm(TermKind::Assign, std::move(Assigned),
                    File.Index.valueOf(*Variable));

  const auto *Subscript = dyn_cast<CXXOperatorCallExpr>(Target);
  const VarDecl *Container =
      Subscript && Subscript->getOperator() == OO_Subscript
          ? localNamedBy(Subscript->getArg(0))
          : nullptr;
  if (Container && Container->getDeclContext() == Function &&
      !Referents.contains(Container) &&
      isContainer(classOf(Container->getType()))) {
    Assigned.Key = keyOf(Subscript->getArg(1), Function);
    return makeTerm(TermKind::Insert, std::move(Assigned),
                    File.Index.valueOf(*Container));
  }
  return makeTerm(TermKind::Unknown,
                  {std::move(Assigned), value(Target), forget(Target)});
}

Term TermBuilder::opaque(const FunctionDecl *Callee, const Expr *Object,
                         ArrayRef<const Expr *> Arguments) {
  Terms All = valuesOf(Arguments);
  All.push_back(value(Object));
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Callee);
  if (Object && Method && !Method->isConst() && !isTensor(Object->getType()))
    All.push_back(forget(Object));
  for (const auto &[Index, Argument] : llvm::enumerate(Arguments)) {
    if (Argument->isLValue() && !Argument->getType().isConstQualified() &&
        (!Callee || (Index < Callee->getNumParams() &&
                     isWritable(Callee->getParamDecl(Index)->getType()))))
      All.push_back(forget(Argument));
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
        Passed.Key = Passed.Name;
      else
        Passed =
            makeTerm(TermKind::Block, {forget(Argument), std::move(Passed)});
    }
    Operands.push_back(std::move(Passed));
  }
  return at(Call.getSourceRange(), makeTerm(TermKind::Call, std::move(Operands),
                                            File.Index.idOf(Callee)));
}

std::optional<Term> TermBuilder::containerCall(const CallExpr &Call) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
  const Expr *Receiver = receiverOf(Call);
  if (!Receiver) {
    if (!Callee->isInStdNamespace())
      return std::nullopt;
    if (isNamedAnyOf(Callee, {"move", "forward", "as_const"}) &&
        Arguments.size() == 1)
      return value(Arguments[0]);
    if (isNamedAnyOf(Callee, {"make_pair", "make_tuple"}))
      return aggregateOf(valuesOf(Arguments));
    if (!isNamedAnyOf(Callee, {"get"}) ||
        !Callee->isFunctionTemplateSpecialization())
      return std::nullopt;
    const TemplateArgument &Index =
        Callee->getTemplateSpecializationArgs()->get(0);
    return makeTerm(TermKind::Element, value(Arguments[0]),
                    Index.getKind() == TemplateArgument::Integral
                        ? llvm::toString(Index.getAsIntegral(), 10)
                        : "");
  }
  if (!isContainer(classOf(Receiver->getType())))
    return std::nullopt;
  const OverloadedOperatorKind Operator = Callee->getOverloadedOperator();
  if (Operator == OO_Subscript || isNamedAnyOf(Callee, {"at"}))
    return makeTerm(TermKind::Element, value(Receiver),
                    keyOf(Arguments[0], Function));
  if (Operator == OO_Star || Operator == OO_Arrow ||
      isNamedAnyOf(Callee, {"back", "front", "value"}))
    return makeTerm(TermKind::Element, value(Receiver));
  if (isNamedAnyOf(Callee, {"reserve"}))
    return Term();
  if (!isNamedAnyOf(Callee, {"push_back", "emplace_back"}) ||
      Arguments.size() != 1)
    return std::nullopt;
  if (const auto *Member = dyn_cast<MemberExpr>(asWritten(Receiver)))
    return store(*Member->getMemberDecl(),
                 makeTerm(TermKind::Aggregate, value(Arguments[0])),
                 Call.getSourceRange());
  const VarDecl *Container = localNamedBy(Receiver);
  if (!Container || Container->getDeclContext() != Function ||
      Referents.contains(Container))
    return std::nullopt;
  return makeTerm(TermKind::Insert, value(Arguments[0]),
                  File.Index.valueOf(*Container));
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

Term TermBuilder::list(const InitListExpr &List) {
  const CXXRecordDecl *Class = List.getType()->getAsCXXRecordDecl();
  const ArrayRef<const Expr *> Elements(List.getInits(), List.getNumInits());
  if (List.isTransparent() ||
      (isOrDerivesFrom(Class, "std::array") && Elements.size() == 1))
    return value(Elements[0]);
  if (!Class || !File.Index.isProject(*Class))
    return isTracked(List.getType())
               ? aggregateOf(valuesOf(Elements))
               : makeTerm(TermKind::Unknown, valuesOf(Elements));
  Terms Stores = valuesOf(Elements.take_front(Class->getNumBases()));
  for (const auto &[Field, Element] :
       llvm::zip(Class->fields(), Elements.drop_front(Stores.size())))
    Stores.push_back(store(*Field, value(Element), Element->getSourceRange()));
  return makeTerm(TermKind::Unknown, std::move(Stores));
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
  if (!isContainer(Class) || !isTracked(Construction.getType()))
    return opaque(&Constructor, nullptr, Arguments);

  if (const auto *Braced =
          dyn_cast<CXXStdInitializerListExpr>(Arguments[0]->IgnoreImplicit());
      Braced && isMap(Class)) {
    Terms Entries;
    for (const Stmt *Child :
         Braced->getSubExpr()->IgnoreImplicit()->children()) {
      const auto *Pair =
          dyn_cast<CXXConstructExpr>(asWritten(cast<Expr>(Child)));
      if (!Pair || Pair->getNumArgs() != 2)
        return opaque(&Constructor, nullptr, Arguments);
      Entries.push_back(value(Pair->getArg(1)));
      Entries.back().Key = keyOf(Pair->getArg(0), Function);
    }
    return makeTerm(TermKind::Aggregate, std::move(Entries));
  }
  if (HasOneTracked && !isTensor(Arguments[0]->getType()))
    return value(Arguments[0]);
  const bool ListsElements =
      HasOneTracked || isNamedAnyOf(Class, {"pair", "tuple", "Example"});
  return ListsElements ? aggregateOf(valuesOf(Arguments))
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
    return Placed(call(*Call));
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
                           keyOf(Element->getIdx(), Function)));
  if (const auto *Unary = dyn_cast<UnaryOperator>(Node)) {
    if (File.Types.holdsModule(Node->getType()))
      return value(Unary->getSubExpr());
    if (Unary->getOpcode() == UO_AddrOf)
      return forget(Unary->getSubExpr());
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
