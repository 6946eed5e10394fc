#include "matchers/sites/FigureReaders.h"

#include "matchers/sites/Formulas.h"
#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

std::pair<const Expr *, const Expr *> sidesOf(const Stmt *Node,
                                              OverloadedOperatorKind Operator) {
  if (const auto *Builtin = dyn_cast<BinaryOperator>(Node);
      Builtin &&
      BinaryOperator::getOverloadedOperator(Builtin->getOpcode()) == Operator)
    return {Builtin->getLHS(), Builtin->getRHS()};
  if (const auto *Call = dyn_cast<CXXOperatorCallExpr>(Node);
      Call && Call->getOperator() == Operator && Call->getNumArgs() == 2)
    return {Call->getArg(0), Call->getArg(1)};
  return {};
}

static bool isFigureType(QualType Type) {
  return isNumber(Type) || isTensor(Type);
}

bool areAlike(const Expr *Left, const Expr *Right) {
  if (!Left || !Right)
    return false;
  const auto TextOf = [](const Expr *Value) {
    std::string Text;
    llvm::raw_string_ostream Stream(Text);
    asWritten(Value)->printPretty(Stream, nullptr, LangOptions());
    return Text;
  };
  return asWritten(Left)->getStmtClass() == asWritten(Right)->getStmtClass() &&
         TextOf(Left) == TextOf(Right);
}

std::optional<Addition> additionIn(const Stmt &Node) {
  if (const auto *Unary = dyn_cast<UnaryOperator>(&Node);
      Unary && Unary->isIncrementOp() && isNumber(Unary->getType()))
    return Addition{Unary->getSubExpr(), nullptr};
  if (const auto *Call = dyn_cast<CXXMemberCallExpr>(&Node);
      Call && changesInPlace(*Call) &&
      isNamedAnyOf(Call->getDirectCallee(), {"add_"}))
    return Addition{receiverOf(*Call), Call->getArg(0)};
  for (const auto Operator : {OO_PlusEqual, OO_MinusEqual})
    if (const auto [Total, Value] = sidesOf(&Node, Operator);
        Total && isFigureType(Total->getType()))
      return Addition{Total, Value};
  const auto [Total, Sum] = sidesOf(&Node, OO_Equal);
  if (!Total || !isFigureType(Total->getType()))
    return std::nullopt;
  const auto [Left, Right] = sidesOf(asWritten(Sum), OO_Plus);
  if (Left && areAlike(Total, Left))
    return Addition{Total, Right, Left};
  if (Left && areAlike(Total, Right))
    return Addition{Total, Left, Right};
  return std::nullopt;
}

/// The arguments that the function cannot change.
static SmallVector<const Expr *> valuesGivenTo(const CallExpr &Call) {
  const FunctionDecl *Callee = calleeOf(Call);
  SmallVector<const Expr *> Given;
  for (const auto &[Index, Argument] : llvm::enumerate(argumentsOf(Call)))
    if (Index >= Callee->getNumParams() ||
        !isWritable(Callee->getParamDecl(Index)->getType()) ||
        (Callee->getPrimaryTemplate() &&
         isNamedAnyOf(Callee,
                      {"emplace_back", "format", "info", "print", "println"})))
      Given.push_back(Argument);
  return Given;
}

static bool takesTensors(const CallExpr &Call, UnitContext &File) {
  return llvm::any_of(argumentsOf(Call), [&](const Expr *Argument) {
    return File.Types.holdsTensors(Argument->getType());
  });
}

std::optional<Reading> readingIn(const Stmt &Node, bool IsResultUsed,
                                 UnitContext &File) {
  if (const auto Added = additionIn(Node))
    return Reading{FigureUse::Added, Added->Total, {Added->Value}};
  if (const auto [Target, Value] = sidesOf(&Node, OO_Equal);
      Target && isNumber(Target->getType()))
    return Reading{FigureUse::Stored, Target, {Value}};
  if (const auto [Stream, Value] = sidesOf(&Node, OO_LessLess);
      Stream && isa<CallExpr>(Node) && !isTensor(Stream->getType()))
    return Reading{FigureUse::Printed, nullptr, {Value}};
  const auto *Call = dyn_cast<CallExpr>(&Node);
  const FunctionDecl *Callee = Call ? calleeOf(*Call) : nullptr;
  if (!Callee)
    return std::nullopt;
  const bool IsProject = File.Index.isProject(*Callee);
  if (!IsProject && isNamedAnyOf(Callee, {"fprintf", "print", "printf",
                                          "println", "snprintf", "sprintf"}))
    return Reading{FigureUse::Printed, nullptr, valuesGivenTo(*Call)};
  if (!IsProject && receiverOf(*Call) &&
      isNamedAnyOf(Callee, {"emplace_back", "push_back"}))
    return Reading{FigureUse::Listed, receiverOf(*Call), valuesGivenTo(*Call)};
  if (IsResultUsed || takesTensors(*Call, File) ||
      (receiverOf(*Call) && isTensor(receiverOf(*Call)->getType())))
    return std::nullopt;
  return Reading{FigureUse::Passed, nullptr, valuesGivenTo(*Call)};
}

/// Whether the project's function works on numbers alone, as `ceil_div` does.
static bool isArithmeticHelper(const FunctionDecl &Callee, UnitContext &File) {
  const Stmt *Body = Callee.getBody();
  return Body && isNumber(Callee.getReturnType()) &&
         Callee.getNumParams() > 1 &&
         !containsNode(Body, [&](const Stmt &Node) {
           const auto *Part = dyn_cast<Expr>(&Node);
           const auto *Call = dyn_cast<CallExpr>(&Node);
           return (Part && classOf(Part->getType())) ||
                  (Call && (!calleeOf(*Call) ||
                            File.Index.isProject(*calleeOf(*Call))));
         });
}

bool isCalculation(const Expr &Expression, UnitContext &File) {
  if (File.Types.holdsTensors(Expression.getType()))
    return false;
  if (const auto *Binary = dyn_cast<BinaryOperator>(&Expression))
    return !Binary->isAssignmentOp() && !Binary->isPtrMemOp() &&
           !Binary->getType()->isPointerType();
  if (const auto *Unary = dyn_cast<UnaryOperator>(&Expression))
    return Unary->isArithmeticOp();
  const auto *Call = dyn_cast<CallExpr>(&Expression);
  if (!Call)
    return isa<ExplicitCastExpr, ConditionalOperator>(Expression);
  const FunctionDecl *Callee = calleeOf(*Call);
  if (!Callee || takesTensors(*Call, File))
    return false;
  return File.Index.isProject(*Callee) ? isArithmeticHelper(*Callee, File)
                                       : !receiverOf(*Call);
}

bool isScaling(const Expr &Expression, UnitContext &File) {
  if (const auto *Binary = dyn_cast<BinaryOperator>(&Expression))
    return Binary->isMultiplicativeOp();
  const auto *Call = dyn_cast<CallExpr>(&Expression);
  return Call && isCalculation(*Call, File) &&
         File.Index.isProject(*calleeOf(*Call));
}

void addFiguresIn(const Expr *Value, UnitContext &File,
                  SmallVectorImpl<const Expr *> &Found) {
  if (!Value || Value->isDefaultArgument())
    return;
  const Expr *Written = asWritten(Value);
  const auto *Call = dyn_cast<CallExpr>(Written);
  // A number that is added to a tensor becomes a Scalar first.
  if (const auto *Built = dyn_cast<CXXConstructExpr>(Written);
      Built && Built->getNumArgs() == 1 &&
      isOrDerivesFrom(classOf(Built->getType()), "c10::Scalar"))
    return addFiguresIn(Built->getArg(0), File, Found);
  if (!isCalculation(*Written, File)) {
    const bool IsValue =
        Call ? !isa_and_nonnull<CXXConversionDecl>(Call->getDirectCallee())
             : isa<ArraySubscriptExpr, DeclRefExpr, IntegerLiteral, MemberExpr>(
                   Written);
    if (IsValue && isFigureType(Written->getType()))
      Found.push_back(Value);
  } else if (Call) {
    for (const Expr *Argument : valuesGivenTo(*Call))
      addFiguresIn(Argument, File, Found);
  } else {
    for (const Stmt *Child : Written->children())
      addFiguresIn(cast<Expr>(Child), File, Found);
  }
}

} // namespace mezzo
