#include "matchers/sites/Updates.h"

#include "matchers/sites/FigureReaders.h"
#include "matchers/sites/Formulas.h"
#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

static const CallExpr *asCallOf(const Expr *Value, ArrayRef<StringRef> Names) {
  const auto *Call = dyn_cast_or_null<CallExpr>(asWritten(Value));
  return Call && isNamedAnyOf(Call->getDirectCallee(), Names) ? Call : nullptr;
}

/// The object, if there is one, and the arguments that are written.
static SmallVector<const Expr *> inputsOf(const CallExpr &Call) {
  SmallVector<const Expr *> Inputs{receiverOf(Call)};
  llvm::append_range(Inputs, argumentsOf(Call));
  llvm::erase_if(Inputs, [](const Expr *Input) {
    return !Input || Input->isDefaultArgument();
  });
  return Inputs;
}

/// The elements of the first list in braces.
static ArrayRef<Expr *> bracedIn(const Expr *Value) {
  ArrayRef<Expr *> Elements;
  containsNode(Value, [&](const Stmt &Node) {
    if (const auto *List = dyn_cast<InitListExpr>(&Node))
      Elements = List->inits();
    return isa<InitListExpr, CallExpr>(Node);
  });
  return Elements;
}

static bool isWrittenAs(const Expr *Value, int64_t Number,
                        const ASTContext &Context) {
  const auto Known = Value->getIntegerConstantExpr(Context);
  return Known && Known->getExtValue() == Number;
}

bool isReassigned(const VarDecl &Local) {
  const auto *Owner = dyn_cast<FunctionDecl>(Local.getDeclContext());
  return !Owner || containsNode(Owner->getBody(), [&](const Stmt &Node) {
    const auto *Binary = dyn_cast<BinaryOperator>(&Node);
    const auto *Call = dyn_cast<CallExpr>(&Node);
    return (Binary && Binary->isAssignmentOp() &&
            localNamedBy(Binary->getLHS()) == &Local) ||
           (Call && changesInPlace(*Call) &&
            localNamedBy(receiverOf(*Call)) == &Local);
  });
}

/// The `x` of `x.max().item<float>()`, if `Names` has `max`. Or else null.
static const Expr *reducedIn(const Expr *Value, ArrayRef<StringRef> Names) {
  llvm::SmallPtrSet<const VarDecl *, 4> Followed;
  while ((Value = asWritten(Value))) {
    if (const CallExpr *Call = asCallOf(Value, Names)) {
      const auto Inputs = inputsOf(*Call);
      return reducesRows(*Call) &&
                     llvm::none_of(llvm::drop_begin(Inputs),
                                   [](const Expr *Input) {
                                     return isTensor(Input->getType());
                                   })
                 ? Inputs.front()
                 : nullptr;
    }
    const VarDecl *Local = localNamedBy(Value);
    if (const auto *Cast = dyn_cast<ExplicitCastExpr>(Value))
      Value = Cast->getSubExpr();
    else if (const CallExpr *Same =
                 asCallOf(Value, {"clone", "cpu", "detach", "get", "item", "to",
                                  "toDouble", "toFloat", "toInt", "toLong"}))
      Value = inputsOf(*Same).empty() ? nullptr : inputsOf(*Same).front();
    else if (Local && Followed.insert(Local).second && !isReassigned(*Local))
      Value = Local->getInit();
    else
      break;
  }
  return nullptr;
}

static Update extremeOf(bool IsMaximum, const Expr *Target, const Expr *Value,
                        SmallVector<const Expr *> Repeats) {
  const Expr *Reduced = IsMaximum ? reducedIn(Value, {"amax", "max"})
                                  : reducedIn(Value, {"amin", "min"});
  return {IsMaximum ? UpdateKind::Maximum : UpdateKind::Minimum,
          Target,
          {Reduced ? Reduced : Value},
          nullptr,
          std::move(Repeats),
          Reduced != nullptr};
}

/// For a `Target` that is given `Value` if `Test` holds, or if it does not.
static std::optional<Update> extremeBy(const Expr *Test, bool Holds,
                                       const Expr *Target, const Expr *Value) {
  const auto *Order = dyn_cast<BinaryOperator>(asWritten(Test));
  if (!Order || !Order->isRelationalOp())
    return std::nullopt;
  const Expr *Larger = Order->getLHS(), *Smaller = Order->getRHS();
  if ((Order->getOpcode() == BO_LT || Order->getOpcode() == BO_LE) == Holds)
    std::swap(Larger, Smaller);
  if (areAlike(Larger, Value) && areAlike(Smaller, Target))
    return extremeOf(true, Target, Value, {Smaller});
  if (areAlike(Smaller, Value) && areAlike(Larger, Target))
    return extremeOf(false, Target, Value, {Larger});
  return std::nullopt;
}

/// The `if` that has no `else` and holds nothing but the statement, or null.
static const IfStmt *soleGuardIn(ArrayRef<const Stmt *> Ancestors) {
  for (const Stmt *Above : llvm::reverse(Ancestors)) {
    const auto *Block = dyn_cast<CompoundStmt>(Above);
    if (isa<FullExpr>(Above) || (Block && Block->size() == 1))
      continue;
    const auto *If = dyn_cast<IfStmt>(Above);
    return If && If->getCond() && !If->getElse() ? If : nullptr;
  }
  return nullptr;
}

static Update assignmentOf(const Expr *Target, const Expr *Value,
                           ArrayRef<const Stmt *> Ancestors) {
  const CallExpr *Larger = asCallOf(Value, {"fmax", "fmaxf", "max", "maximum"});
  if (const CallExpr *Call =
          Larger ? Larger
                 : asCallOf(Value, {"fmin", "fminf", "min", "minimum"}))
    if (const auto Inputs = inputsOf(*Call); Inputs.size() == 2)
      for (const int Own : {0, 1})
        if (areAlike(Inputs[Own], Target))
          return extremeOf(Larger != nullptr, Target, Inputs[1 - Own],
                           {Inputs[Own]});
  if (const auto *Choice = dyn_cast<ConditionalOperator>(asWritten(Value))) {
    const Expr *New = Choice->getTrueExpr(), *Old = Choice->getFalseExpr();
    const bool Holds = areAlike(Old, Target);
    if (!Holds)
      std::swap(New, Old);
    if (auto Found = extremeBy(Choice->getCond(), Holds, Target, New);
        Found && areAlike(Old, Target)) {
      Found->Repeats.push_back(Old);
      return *Found;
    }
  }
  if (const IfStmt *Guard = soleGuardIn(Ancestors))
    if (auto Found = extremeBy(Guard->getCond(), true, Target, Value))
      return *Found;
  if (const CallExpr *Join = asCallOf(Value, {"cat", "concat", "concatenate"});
      Join && Join->getNumArgs() == 2 && reducesRows(*Join))
    if (const auto Parts = bracedIn(Join->getArg(0));
        Parts.size() == 2 && areAlike(Parts[0], Target))
      return {UpdateKind::Extend, Target, {Parts[1]}, nullptr, {Parts[0]}};
  return {UpdateKind::Assign, Target, {Value}};
}

static Update updateOfTensor(const CallExpr &Call) {
  const Expr *Target = receiverOf(Call);
  const ArrayRef<const Expr *> Given = argumentsOf(Call);
  const ASTContext &Context = Call.getDirectCallee()->getASTContext();
  // Along another dimension, the rows of the target are those of the batch.
  if (asCallOf(&Call, {"index_add_"}) ||
      (asCallOf(&Call, {"scatter_add_"}) && reducesRows(Call)))
    return {UpdateKind::Scatter, Target, {Given[2]}, Given[1]};
  if (asCallOf(&Call, {"index_put_", "put_"}) && Given.size() == 3 &&
      isWrittenAs(Given[2], 1, Context))
    return {UpdateKind::Scatter, Target, {Given[1]}, Given[0]};
  // `t.index_put_({i, j}, t.index({i, j}) + 1)`
  if (asCallOf(&Call, {"index_put_"}))
    if (const auto [Old, More] = sidesOf(asWritten(Given[1]), OO_Plus);
        const CallExpr *Read = asCallOf(Old, {"index"}))
      if (areAlike(receiverOf(*Read), Target) &&
          areAlike(Read->getArg(0), Given[0]))
        return {UpdateKind::Add, Target, {More}, Given[0], {receiverOf(*Read)}};
  return {UpdateKind::Other, Target, SmallVector<const Expr *>(Given)};
}

static std::optional<Update> updateByLibrary(const CallExpr &Call) {
  const FunctionDecl &Callee = *Call.getDirectCallee();
  const Expr *Target = receiverOf(Call);
  const SmallVector<const Expr *> Given(argumentsOf(Call));
  if (!Target) {
    if (asCallOf(&Call, {"memcpy", "memmove"}) && Given.size() == 3)
      return Update{UpdateKind::Other, Given[0], {Given[1]}};
    if (!asCallOf(&Call, {"copy", "copy_if", "copy_n", "transform"}) ||
        Given.size() < 3)
      return std::nullopt;
    if (const CallExpr *End = asCallOf(Given[2], {"back_inserter"}))
      return Update{UpdateKind::Extend, End->getArg(0), {Given[0]}};
    return Update{UpdateKind::Other, Given[2], {Given[0]}};
  }
  if (asCallOf(&Call, {"emplace_back", "push_back"}))
    return Update{UpdateKind::Append, Target, Given};
  if (asCallOf(&Call, {"insert"}) && Given.size() == 3) {
    const Expr *At = asWritten(Given[0]);
    // An iterator is converted to a constant one.
    if (const auto *Built = dyn_cast<CXXConstructExpr>(At);
        Built && Built->getNumArgs() == 1)
      At = Built->getArg(0);
    if (const CallExpr *End = asCallOf(At, {"cend", "end"});
        End && areAlike(receiverOf(*End), Target) &&
        !isNumber(Given[1]->getType()))
      return Update{
          UpdateKind::Extend, Target, {Given[1]}, nullptr, {receiverOf(*End)}};
  }
  if (keepsArguments(Callee) || asCallOf(&Call, {"append"}) ||
      Callee.getOverloadedOperator() == OO_PlusEqual)
    return Update{UpdateKind::Other, Target, Given};
  if (asCallOf(&Call, {"clear", "reserve", "resize"}))
    return Update{UpdateKind::Other, Target};
  return std::nullopt;
}

std::optional<Update> updateIn(const Expr &Node,
                               ArrayRef<const Stmt *> Ancestors,
                               UnitContext &File) {
  if (const auto Added = additionIn(Node))
    return Update{UpdateKind::Add,
                  Added->Total,
                  {Added->Value},
                  nullptr,
                  {Added->Repeat}};
  if (const auto [Target, Value] = sidesOf(&Node, OO_Equal); Target)
    return assignmentOf(Target, Value, Ancestors);
  if (const auto *Binary = dyn_cast<CompoundAssignOperator>(&Node))
    return Update{UpdateKind::Other, Binary->getLHS(), {Binary->getRHS()}};
  if (const auto *Unary = dyn_cast<UnaryOperator>(&Node);
      Unary && Unary->isDecrementOp() && isNumber(Unary->getType()))
    return Update{UpdateKind::Add, Unary->getSubExpr()};
  const auto *Call = dyn_cast<CallExpr>(&Node);
  if (!Call || !Call->getDirectCallee() ||
      File.Index.isProject(*Call->getDirectCallee()))
    return std::nullopt;
  return changesInPlace(*Call) ? updateOfTensor(*Call) : updateByLibrary(*Call);
}

} // namespace mezzo
