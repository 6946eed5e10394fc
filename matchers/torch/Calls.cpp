#include "matchers/torch/Calls.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TorchTypes.h"

using namespace clang;

namespace mezzo {

/// The method named `forward` that `Body` calls.
static const FunctionDecl *forwardCalledIn(const Stmt *Body) {
  if (!Body)
    return nullptr;
  if (const auto *Call = dyn_cast<CXXMemberCallExpr>(Body))
    if (const CXXMethodDecl *Method = Call->getMethodDecl();
        Method && Method->getIdentifier() && Method->getName() == "forward")
      return Method;
  for (const Stmt *Child : Body->children())
    if (const FunctionDecl *Found = forwardCalledIn(Child))
      return Found;
  return nullptr;
}

/// The class's methods of that name, or else its bases', with every
/// instantiation of a template.
static SmallVector<const FunctionDecl *>
methodsNamed(const CXXRecordDecl *Class, DeclarationName Name) {
  auto Methods = ownMethodsNamed(Class, Name);
  if (Methods.empty() && Class && Class->hasDefinition())
    for (const CXXBaseSpecifier &Base : Class->bases())
      llvm::append_range(Methods, methodsNamed(classOf(Base.getType()), Name));
  return Methods;
}

/// Approximates overload resolution. The real one ran inside a template of
/// mezzo's, where its result cannot be seen.
static const FunctionDecl *bestFit(ArrayRef<const FunctionDecl *> Overloads,
                                   ArrayRef<const Expr *> Arguments) {
  const FunctionDecl *Best = nullptr;
  std::pair<bool, unsigned> BestFit;
  for (const FunctionDecl *Each : Overloads) {
    if (Arguments.size() < Each->getMinRequiredArguments() ||
        Arguments.size() > Each->getNumParams())
      continue;
    std::pair<bool, unsigned> Fit(Each->isUsed(), 0);
    for (const auto &[Argument, Parameter] :
         llvm::zip(Arguments, Each->parameters()))
      if (Each->getASTContext().hasSameUnqualifiedType(
              Argument->getType(), Parameter->getType().getNonReferenceType()))
        ++Fit.second;
    if (!Best || Fit > BestFit) {
      Best = Each;
      BestFit = Fit;
    }
  }
  return Best;
}

/// What runs when mezzo calls an object of this class, or null.
static const FunctionDecl *entryOf(const CXXRecordDecl *Class,
                                   ArrayRef<const Expr *> Arguments) {
  if (!Class)
    return nullptr;
  ASTContext &Context = Class->getASTContext();
  DeclarationName Preferred =
      Context.DeclarationNames.getCXXOperatorName(OO_Call);
  DeclarationName Fallback = &Context.Idents.get("forward");
  if (const CXXRecordDecl *Module = moduleIn(Class)) {
    Class = Module;
    std::swap(Preferred, Fallback);
  }
  const FunctionDecl *Entry =
      bestFit(methodsNamed(Class, Preferred), Arguments);
  return Entry ? Entry : bestFit(methodsNamed(Class, Fallback), Arguments);
}

static bool isRecomputation(const CallExpr &Call) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  return isNamedAnyOf(Callee, {"checkpoint"}) && Call.getNumArgs() > 0 &&
         Callee->getQualifiedNameAsString() == "mezzo::checkpoint";
}

/// The function or method that is given to mezzo::checkpoint by name, or null.
static const FunctionDecl *namedBodyOf(const CallExpr &Recomputation) {
  const Expr *Body = asWritten(Recomputation.getArg(0));
  if (const auto *Address = dyn_cast<UnaryOperator>(Body);
      Address && Address->getOpcode() == UO_AddrOf)
    Body = asWritten(Address->getSubExpr());
  const auto *Name = dyn_cast<DeclRefExpr>(Body);
  return Name ? dyn_cast<FunctionDecl>(Name->getDecl()) : nullptr;
}

/// Whether the body is a pointer to a method, which its object follows.
static bool takesObject(const CallExpr &Recomputation) {
  return Recomputation.getNumArgs() > 1 &&
         Recomputation.getArg(0)->getType()->isMemberFunctionPointerType();
}

bool isEngineCall(const CallExpr &Call) {
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Call.getDirectCallee());
  return Method &&
         (Method->getOverloadedOperator() == OO_Call ||
          isNamedAnyOf(Method, {"forward"})) &&
         isNamedAnyOf(Method->getParent(), {"Engine"}) &&
         isa<ClassTemplateSpecializationDecl>(Method->getParent()) &&
         isOrDerivesFrom(Method->getParent(), "mezzo::Engine");
}

const FunctionDecl *calleeOf(const CallExpr &Call) {
  if (isRecomputation(Call)) {
    const FunctionDecl *Named = namedBodyOf(Call);
    return Named
               ? Named
               : entryOf(classOf(Call.getArg(0)->getType()), argumentsOf(Call));
  }
  const FunctionDecl *Callee = Call.getDirectCallee();
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Callee);
  const FunctionDecl *Forward = nullptr;
  if (isEngineCall(Call)) {
    const TemplateArgument &Model =
        cast<ClassTemplateSpecializationDecl>(Method->getParent())
            ->getTemplateArgs()[0];
    Forward = entryOf(classOf(Model.getAsType()), argumentsOf(Call));
  } else if (Method && Method->getOverloadedOperator() == OO_Call &&
             Method->getParent()->getName() == "ModuleHolder") {
    Forward = forwardCalledIn(Method->getBody());
  }
  return Forward ? Forward : Callee;
}

const Expr *receiverOf(const CallExpr &Call) {
  if (const auto *Member = dyn_cast<CXXMemberCallExpr>(&Call))
    return Member->getImplicitObjectArgument();
  if (isRecomputation(Call)) {
    if (takesObject(Call))
      return Call.getArg(1);
    return classOf(Call.getArg(0)->getType()) ? Call.getArg(0) : nullptr;
  }
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Call.getDirectCallee());
  return Method && isa<CXXOperatorCallExpr>(Call) ? Call.getArg(0) : nullptr;
}

ArrayRef<const Expr *> argumentsOf(const CallExpr &Call) {
  const ArrayRef<const Expr *> All(Call.getArgs(), Call.getNumArgs());
  if (isRecomputation(Call))
    return All.drop_front(takesObject(Call) ? 2 : 1);
  return All.drop_front(isa<CXXOperatorCallExpr>(Call) && receiverOf(Call) ? 1
                                                                           : 0);
}

} // namespace mezzo
