#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

using WrittenArguments = SmallVector<const Expr *, 2>;

static WrittenArguments withoutDefaults(ArrayRef<const Expr *> Arguments) {
  WrittenArguments Written(Arguments);
  llvm::erase_if(Written, std::mem_fn(&Expr::isDefaultArgument));
  return Written;
}

static bool isDeviceType(const Expr *Expression) {
  const auto *Enum = Expression->getType()->getAs<EnumType>();
  return Enum && isNamedAnyOf(Enum->getDecl(), {"DeviceType"});
}

static bool isText(const Expr *Expression) {
  const QualType Type = Expression->getType();
  return isOrDerivesFrom(classOf(Type), "std::basic_string") ||
         ((Type->isPointerType() || Type->isArrayType()) &&
          Type->getPointeeOrArrayElementType()->isCharType());
}

static const StringLiteral *literalIn(const Expr *Text) {
  return dyn_cast<StringLiteral>(Text->IgnoreUnlessSpelledInSource());
}

/// For the first argument of a device's constructor.
static bool mayNameGpu(const Expr *Kind, const ASTContext &Context) {
  if (const StringLiteral *Literal = literalIn(Kind))
    return Literal->getBytes().starts_with("cuda");
  Expr::EvalResult Known;
  if (!isDeviceType(Kind) || !Kind->EvaluateAsInt(Known, Context))
    return true;
  return llvm::any_of(
      Kind->getType()->getAs<EnumType>()->getDecl()->enumerators(),
      [&](const EnumConstantDecl *Each) {
        return Each->getName() == "CUDA" &&
               llvm::APSInt::isSameValue(Each->getInitVal(),
                                         Known.Val.getInt());
      });
}

static site::Device deviceOf(const WrittenArguments &Arguments,
                             const ASTContext &Context) {
  site::Device Named;
  Expr::EvalResult Known;
  if (const StringLiteral *Literal = literalIn(Arguments.front()))
    Named.Index = Literal->getBytes().split(':').second;
  else if (Arguments.size() > 1 &&
           Arguments.back()->EvaluateAsInt(Known, Context))
    Named.Index = std::to_string(Known.Val.getInt().getExtValue());
  else
    Named.HasRunTimeIndex = Arguments.size() > 1 || isText(Arguments.front());
  return Named;
}

/// `Whole` is the device's own text. If that is invalid, only the arguments
/// can be wrapped.
static void addDevice(const WrittenArguments &Arguments, SourceRange Whole,
                      const ASTContext &Context, FunctionFacts &Facts) {
  const bool IsOwnAlready =
      llvm::any_of(Facts.Ancestors, [&](const Stmt *Above) {
        return Facts.File.Torch.ofCall(dyn_cast<Expr>(Above)) ==
               Api::MezzoDevice;
      });
  if (IsOwnAlready || !mayNameGpu(Arguments.front(), Context))
    return;
  const SourceRange Range = Whole.isValid()
                                ? Whole
                                : SourceRange(Arguments.front()->getBeginLoc(),
                                              Arguments.back()->getEndLoc());
  site::Device Named = deviceOf(Arguments, Context);
  // A DeviceType alone converts by itself.
  Named.IsArgumentList =
      Whole.isInvalid() && (Arguments.size() > 1 || isText(Arguments.front()));
  Site &Added = Facts.add(std::move(Named), Range);
  if (!Facts.File.Index.spelledSpan(Range))
    Added.Obstacle = InMacroBody;
}

/// TensorOptions takes whatever a device's constructor does.
static void addDeviceInOptions(const WrittenArguments &Arguments,
                               const ASTContext &Context,
                               FunctionFacts &Facts) {
  if (Arguments.size() == 2 ? isDeviceType(Arguments.front())
                            : Arguments.size() == 1 && isText(Arguments[0]))
    addDevice(Arguments, {}, Context, Facts);
}

void recordDeviceUse(const CallExpr &Call, FunctionFacts &Facts) {
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Call.getDirectCallee());
  if (!Method)
    return;
  const ASTContext &Context = Method->getASTContext();
  if (isNamedAnyOf(Method, {"device"}) &&
      isOrDerivesFrom(Method->getParent(), "c10::TensorOptions"))
    addDeviceInOptions(withoutDefaults(argumentsOf(Call)), Context, Facts);
  if (!llvm::is_contained({OO_EqualEqual, OO_ExclaimEqual},
                          Method->getOverloadedOperator()) ||
      !isOrDerivesFrom(Method->getParent(), "c10::Device"))
    return;
  for (const Expr *Argument : Call.arguments())
    if (const Expr *Written = Argument->IgnoreUnlessSpelledInSource();
        isDeviceType(Written) && mayNameGpu(Written, Context))
      Facts.add(site::DeviceTest(), Call.getSourceRange());
}

void recordDeviceUse(const CXXConstructExpr &Construction,
                     FunctionFacts &Facts) {
  const CXXConstructorDecl &Constructor = *Construction.getConstructor();
  const ASTContext &Context = Constructor.getASTContext();
  const WrittenArguments Arguments =
      withoutDefaults({Construction.getArgs(), Construction.getNumArgs()});
  if (isOrDerivesFrom(Constructor.getParent(), "c10::TensorOptions"))
    return addDeviceInOptions(Arguments, Context, Facts);
  if (!isOrDerivesFrom(Constructor.getParent(), "c10::Device") ||
      Constructor.isCopyOrMoveConstructor())
    return;

  const Stmt *Parent =
      Facts.parentSkipping<ImplicitCastExpr, MaterializeTemporaryExpr,
                           FullExpr>();
  const bool IsArgument = isa_and_nonnull<CallExpr, CXXConstructExpr>(Parent);
  if (isa_and_nonnull<CXXFunctionalCastExpr>(Parent))
    addDevice(Arguments, Parent->getSourceRange(), Context, Facts);
  else if (isa<CXXTemporaryObjectExpr>(Construction) ||
           (IsArgument && Construction.isListInitialization()))
    addDevice(Arguments, Construction.getSourceRange(), Context, Facts);
  // `x.to(torch::kCUDA)` means the current GPU, which is the rank's.
  else if (!IsArgument || !isDeviceType(Arguments.front()))
    addDevice(Arguments, {}, Context, Facts);
}

} // namespace mezzo
