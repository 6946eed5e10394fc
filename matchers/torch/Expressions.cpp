#include "matchers/torch/Expressions.h"

#include "matchers/torch/TorchTypes.h"
#include "clang/AST/StmtCXX.h"
#include "clang/Basic/SourceManager.h"

using namespace clang;

namespace mezzo {

// Bounds the chains of local variables that are followed, which may be cyclic.
static constexpr int MaxLocalChain = 8;

const Expr *asWritten(const Expr *Expression) {
  while (Expression) {
    const Expr *Inner = Expression->IgnoreImplicit()->IgnoreParens();
    if (const auto *Copy = dyn_cast<CXXConstructExpr>(Inner);
        Copy && Copy->getConstructor()->isCopyOrMoveConstructor())
      Inner = Copy->getArg(0);
    if (Inner == Expression)
      break;
    Expression = Inner;
  }
  return Expression;
}

bool containsNode(const Stmt *Root,
                  llvm::function_ref<bool(const Stmt &)> Matches) {
  return Root && (Matches(*Root) ||
                  llvm::any_of(Root->children(), [&](const Stmt *Child) {
                    return containsNode(Child, Matches);
                  }));
}

bool isNamedAnyOf(const NamedDecl *Declaration, ArrayRef<StringRef> Names) {
  return Declaration && Declaration->getIdentifier() &&
         llvm::is_contained(Names, Declaration->getName());
}

bool changesInPlace(const CallExpr &Call) {
  const Expr *Receiver = receiverOf(Call);
  const FunctionDecl *Method = Call.getDirectCallee();
  if (!Receiver || !Method || !isTensor(Receiver->getType()))
    return false;
  const auto *Operator = dyn_cast<CXXOperatorCallExpr>(&Call);
  return Operator ? Operator->isAssignmentOp()
                  : Method->getIdentifier() && Method->getName().ends_with("_");
}

const VarDecl *localNamedBy(const Expr *Expression) {
  const auto *Name = dyn_cast_or_null<DeclRefExpr>(asWritten(Expression));
  const auto *Variable = Name ? dyn_cast<VarDecl>(Name->getDecl()) : nullptr;
  return Variable && Variable->isLocalVarDecl() && Variable->hasLocalStorage()
             ? Variable
             : nullptr;
}

bool isCaptured(const VarDecl &Local) {
  const auto *Owner = dyn_cast<FunctionDecl>(Local.getDeclContext());
  return !Owner || containsNode(Owner->getBody(), [&](const Stmt &Node) {
    const auto *Name = dyn_cast<DeclRefExpr>(&Node);
    return Name && Name->getDecl() == &Local &&
           Name->refersToEnclosingVariableOrCapture();
  });
}

static bool refersElsewhere(QualType Type) {
  const CXXRecordDecl *Class = Type->getAsCXXRecordDecl();
  return Type->isReferenceType() || Type->isPointerType() ||
         isOrDerivesFrom(Class, "std::shared_ptr") ||
         isOrDerivesFrom(Class, "torch::nn::ModuleHolder");
}

static StoreScope scopeOf(const Expr *Target, int Depth) {
  Target = asWritten(Target);
  if (isa<CXXThisExpr>(Target) || Depth > MaxLocalChain)
    return StoreScope::Program;
  if (const auto *Name = dyn_cast<DeclRefExpr>(Target)) {
    const ValueDecl *Named = Name->getDecl();
    if (const auto *Binding = dyn_cast<BindingDecl>(Named))
      Named = Binding->getDecomposedDecl();
    const auto *Variable = dyn_cast<VarDecl>(Named);
    if (!Variable || Variable->isInStdNamespace())
      return StoreScope::Function;
    if (!Variable->hasLocalStorage())
      return StoreScope::Program;
    // A callback may fill in a variable of the code outside the model.
    const auto *Owner = dyn_cast<CXXMethodDecl>(Variable->getDeclContext());
    if (Name->refersToEnclosingVariableOrCapture() &&
        !(Owner && isModule(Owner->getParent())))
      return StoreScope::Program;
    // The hidden iterator of a range-based for loop leads to the range.
    if (!refersElsewhere(Variable->getType()) && !Variable->isImplicit())
      return StoreScope::Function;
    if (isa<ParmVarDecl>(Variable))
      return StoreScope::Caller;
    return Variable->hasInit() ? scopeOf(Variable->getInit(), Depth + 1)
                               : StoreScope::Program;
  }
  if (const auto *Member = dyn_cast<MemberExpr>(Target))
    return isa<VarDecl>(Member->getMemberDecl()) ||
                   refersElsewhere(Member->getMemberDecl()->getType())
               ? StoreScope::Program
               : scopeOf(Member->getBase(), Depth);
  if (const auto *Element = dyn_cast<ArraySubscriptExpr>(Target))
    return scopeOf(Element->getBase(), Depth);
  if (const auto *Unary = dyn_cast<UnaryOperator>(Target))
    return scopeOf(Unary->getSubExpr(), Depth);
  const auto *Call = dyn_cast<CallExpr>(Target);
  // Assigning to a temporary tensor, as in `rows[i] = h`, copies the values.
  if (!Call || (Call->isPRValue() && isTensor(Call->getType())))
    return StoreScope::Function;
  if (const Expr *Receiver = receiverOf(*Call))
    return scopeOf(Receiver, Depth);
  // A function such as std::tie leads to its arguments; one with none, to a
  // static.
  StoreScope Farthest =
      Call->getNumArgs() == 0 ? StoreScope::Program : StoreScope::Function;
  for (const Expr *Argument : Call->arguments())
    Farthest = std::max(Farthest, scopeOf(Argument, Depth));
  return Farthest;
}

StoreScope scopeOfAssignmentTo(const Expr *Target) {
  return scopeOf(Target, 0);
}

bool isPlainPath(const Expr *Expression, SourceLocation Limit,
                 const SourceManager &Sources) {
  Expression = asWritten(Expression);
  if (const auto *Name = dyn_cast<DeclRefExpr>(Expression))
    return Sources.isBeforeInTranslationUnit(Name->getDecl()->getLocation(),
                                             Limit);
  if (const auto *Member = dyn_cast<MemberExpr>(Expression))
    return isPlainPath(Member->getBase(), Limit, Sources);
  if (const auto *Unary = dyn_cast<UnaryOperator>(Expression))
    return Unary->getOpcode() == UO_Deref &&
           isPlainPath(Unary->getSubExpr(), Limit, Sources);
  if (const auto *Operator = dyn_cast<CXXOperatorCallExpr>(Expression))
    return Operator->getNumArgs() == 1 &&
           (Operator->getOperator() == OO_Arrow ||
            Operator->getOperator() == OO_Star) &&
           isPlainPath(Operator->getArg(0), Limit, Sources);
  return isa<CXXThisExpr>(Expression);
}

SmallVector<const FunctionDecl *> ownMethodsNamed(const CXXRecordDecl *Class,
                                                  DeclarationName Name) {
  SmallVector<const FunctionDecl *> Methods;
  if (!Class || !Class->hasDefinition())
    return Methods;
  for (const NamedDecl *Member : Class->getDefinition()->lookup(Name)) {
    if (const auto *Generic = dyn_cast<FunctionTemplateDecl>(Member))
      llvm::append_range(Methods, Generic->specializations());
    else if (const auto *Method = dyn_cast<CXXMethodDecl>(Member))
      Methods.push_back(Method);
  }
  return Methods;
}

SmallVector<const FunctionDecl *> callOperatorsOf(const CXXRecordDecl *Class) {
  if (!Class)
    return {};
  return ownMethodsNamed(
      Class,
      Class->getASTContext().DeclarationNames.getCXXOperatorName(OO_Call));
}

bool isWritable(QualType Type) {
  return (Type->isLValueReferenceType() || Type->isPointerType()) &&
         !Type->getPointeeType().isConstQualified();
}

bool keepsArguments(const FunctionDecl &Method) {
  if (Method.getOverloadedOperator() == OO_Equal)
    return true;
  const StringRef Name = Method.getIdentifier() ? Method.getName() : "";
  return Name.starts_with("push") || Name.contains("emplace") ||
         Name.starts_with("insert") || Name == "assign" || Name == "swap";
}

const CXXRecordDecl *classBuiltBy(const CallExpr &Call) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  if (isNamedAnyOf(Callee, {"emplace", "emplace_back"}))
    return classOf(Call.getType());
  if (!isNamedAnyOf(Callee, {"make_unique", "make_shared"}) ||
      !Callee->isFunctionTemplateSpecialization())
    return nullptr;
  const TemplateArgument &Built =
      Callee->getTemplateSpecializationArgs()->get(0);
  return Built.getKind() == TemplateArgument::Type ? classOf(Built.getAsType())
                                                   : nullptr;
}

bool isResultUsed(const Expr &Expression, ArrayRef<const Stmt *> Ancestors) {
  const Stmt *Child = &Expression;
  for (const Stmt *Parent : llvm::reverse(Ancestors)) {
    if (const auto *Cast = dyn_cast<CastExpr>(Parent))
      return Cast->getCastKind() != CK_ToVoid;
    if (const auto *Binary = dyn_cast<BinaryOperator>(Parent);
        Binary && Binary->isCommaOp()) {
      if (Binary->getLHS() == Child)
        return false;
    } else if (!isa<FullExpr, CXXBindTemporaryExpr, ParenExpr>(Parent)) {
      return isa<Expr, ReturnStmt, CoreturnStmt, DeclStmt>(Parent);
    }
    Child = Parent;
  }
  return true;
}

} // namespace mezzo
