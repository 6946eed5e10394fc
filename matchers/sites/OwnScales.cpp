#include "matchers/sites/OwnScales.h"

#include "matchers/sites/FigureReaders.h"
#include "matchers/sites/Formulas.h"
#include "matchers/sites/Updates.h"
#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {

// Bounds the chain of locals, getters and casts that is followed.
static constexpr int MaxFactorDepth = 12;

static bool mayBeScale(const ValueDecl &Named) {
  return isa<VarDecl, FieldDecl>(Named) && Named.getIdentifier() &&
         Named.getName().contains_insensitive("scal") &&
         !Named.getName().contains_insensitive("scaled") &&
         (isNumber(Named.getType()) || isTensor(Named.getType()));
}

static bool isOne(const Expr *Number) {
  Number = Number->IgnoreUnlessSpelledInSource();
  if (const auto *Whole = dyn_cast<IntegerLiteral>(Number))
    return Whole->getValue() == 1;
  const auto *Real = dyn_cast<FloatingLiteral>(Number);
  return Real && Real->getValue().isExactlyValue(1);
}

/// What a getter returns. Every caller must be able to see that.
static const Expr *gottenBy(const FunctionDecl *Getter) {
  const auto *Body = Getter && Getter->param_empty() && Getter->isInlined() &&
                             !Getter->isVirtualAsWritten()
                         ? dyn_cast_or_null<CompoundStmt>(Getter->getBody())
                         : nullptr;
  const auto *Return = Body && Body->size() == 1
                           ? dyn_cast<ReturnStmt>(Body->body_front())
                           : nullptr;
  return Return ? Return->getRetValue() : nullptr;
}

OwnScales::Factor OwnScales::factorInCall(const CallExpr &Call,
                                          int Depth) const {
  const FunctionDecl *Callee = Call.getDirectCallee();
  if (Callee && File.Index.isProject(*Callee))
    return factorIn(gottenBy(Callee), Depth);
  const Expr *Receiver = receiverOf(Call);
  const Expr *First =
      Receiver || Call.getNumArgs() == 0 ? Receiver : Call.getArg(0);
  if (isNamedAnyOf(Callee, {"clone", "cpu", "detach", "item", "scalar_tensor",
                            "tensor", "to", "toDouble", "toFloat"}))
    return factorIn(First, Depth);
  if (isNamedAnyOf(Callee, {"full"}) && Call.getNumArgs() > 1)
    return factorIn(Call.getArg(1), Depth);
  Factor Found;
  if (isNamedAnyOf(Callee, {"reciprocal"}))
    Found = factorIn(First, Depth);
  Found.IsInverse ^= true;
  return Found;
}

OwnScales::Factor OwnScales::factorIn(const Expr *Expression, int Depth) const {
  if (!Expression || ++Depth > MaxFactorDepth)
    return {};
  Expression = asWritten(Expression->IgnoreUnlessSpelledInSource());
  if (const auto *Cast = dyn_cast<ExplicitCastExpr>(Expression))
    return factorIn(Cast->getSubExpr(), Depth);
  if (const auto [Top, Bottom] = sidesOf(Expression, OO_Slash);
      Top && isOne(Top)) {
    Factor Found = factorIn(Bottom, Depth);
    Found.IsInverse ^= true;
    return Found;
  }
  if (const auto *Call = dyn_cast<CallExpr>(Expression))
    return factorInCall(*Call, Depth);
  if (const VarDecl *Local = localNamedBy(Expression))
    if (const Factor Copied = factorIn(Local->getInit(), Depth);
        Copied.Variable && !isReassigned(*Local))
      return Copied;
  const ValueDecl *Named = nullptr;
  if (const auto *Name = dyn_cast<DeclRefExpr>(Expression))
    Named = Name->getDecl();
  else if (const auto *Member = dyn_cast<MemberExpr>(Expression))
    Named = Member->getMemberDecl();
  return {Named && mayBeScale(*Named) ? Named : nullptr};
}

Site &OwnScales::add(const Expr &Expression, const Factor &Read, ScaleRole Role,
                     const Values &Inputs) {
  const Expr *Written = asWritten(Expression.IgnoreUnlessSpelledInSource());
  Recorded.insert(Written);
  Site &Added =
      Facts.add(site::ScaleUse{File.Index.valueOf(*Read.Variable), Role},
                Written->getSourceRange(), through(FlowKind::Widened, Inputs));
  Added.Obstacle = obstacleToCasting(*Written, File);
  return Added;
}

const Site *OwnScales::note(Api Meaning, const CallExpr &Call) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  if (!Callee || !isInTorch(*Callee))
    return nullptr;
  SmallVector<const Expr *> Inputs{receiverOf(Call)};
  llvm::append_range(Inputs, argumentsOf(Call));
  llvm::erase(Inputs, nullptr);
  const OverloadedOperatorKind Operator = Callee->getOverloadedOperator();
  const bool Divides = Operator == OO_Slash || Operator == OO_SlashEqual ||
                       isNamedAnyOf(Callee, {"div", "div_", "_foreach_div_"});
  const bool Multiplies =
      Operator == OO_Star || Operator == OO_StarEqual ||
      isNamedAnyOf(Callee, {"mul", "mul_", "_foreach_mul_"});
  // Its inputs are the gradients, a flag and the inverse of the scale.
  if (Meaning == Api::AmpOp && Callee->getName().contains("unscale") &&
      Inputs.size() == 3)
    Inputs.erase(Inputs.begin() + 1);
  else if (!Divides && !Multiplies)
    return nullptr;
  if (Inputs.size() != 2)
    return nullptr;
  if (Multiplies && !changesInPlace(Call) && !factorIn(Inputs[1]).Variable)
    std::swap(Inputs[0], Inputs[1]);
  const Factor Read = factorIn(Inputs[1]);
  if (!Read.Variable || factorIn(Inputs[0]).Variable)
    return nullptr;
  const Span Rescaled =
      File.Index.spanOf(asWritten(Inputs[0])->getSourceRange());
  for (Site &Each : Facts.Sites)
    if (Each.is<site::Operand>() && Each.Where == Rescaled)
      Each.get<site::Operand>().IgnoresScale = true;
  Site &Added = add(*Inputs[1], Read,
                    Read.IsInverse == Divides ? ScaleRole::Multiplies
                                              : ScaleRole::Divides,
                    Facts.Walked.lookup(Inputs[0]));
  Added.get<site::ScaleUse>().IsForAmpOp = Meaning == Api::AmpOp;
  return &Added;
}

bool OwnScales::isHarmless(const Stmt &Node) const {
  if (const auto *Binary = dyn_cast<BinaryOperator>(&Node))
    return Binary->isComparisonOp();
  if (isa<ReturnStmt>(Node))
    return gottenBy(Facts.Declaration) != nullptr;
  const auto *Call = dyn_cast<CallExpr>(&Node);
  const FunctionDecl *Callee = Call ? Call->getDirectCallee() : nullptr;
  return Callee && !File.Index.isProject(*Callee) &&
         (Callee->isVariadic() ||
          Callee->getOverloadedOperator() == OO_LessLess ||
          CXXOperatorCallExpr::isComparisonOp(
              Callee->getOverloadedOperator()) ||
          File.Torch.of(Callee) == Api::AmpOp ||
          isNamedAnyOf(Callee,
                       {"defined", "device", "format", "load", "no_scale",
                        "options", "read", "save", "to_string", "write"}));
}

void OwnScales::addOtherReads(const Stmt *Node, const ValueDecl *Updated,
                              bool IsHarmless) {
  if (!Node)
    return;
  if (const auto *Declarations = dyn_cast<DeclStmt>(Node)) {
    for (const Decl *Declared : Declarations->decls())
      if (const auto *Local = dyn_cast<VarDecl>(Declared))
        // The uses of a copy count as the variable's, and a scale may start
        // from another.
        addOtherReads(Local->getInit(), nullptr,
                      factorIn(Local->getInit()).Variable &&
                          !isReassigned(*Local));
    return;
  }
  if (const auto *Expression = dyn_cast<Expr>(Node)) {
    const Expr *Written = asWritten(Expression->IgnoreUnlessSpelledInSource());
    if (Recorded.contains(Written) || isa<LambdaExpr>(Written))
      return;
    if (const Factor Read = factorIn(Written); Read.Variable) {
      if (!IsHarmless && Read.Variable != Updated)
        add(*Written, Read, ScaleRole::Other);
      return;
    }
    const auto *Binary = dyn_cast<BinaryOperator>(Written);
    const auto *Call = dyn_cast<CallExpr>(Written);
    if (Binary && Binary->isAssignmentOp())
      Updated = factorIn(Binary->getLHS()).Variable;
    else if (Call && changesInPlace(*Call))
      Updated = factorIn(receiverOf(*Call)).Variable;
    Node = Written;
  }
  for (const Stmt *Child : Node->children())
    addOtherReads(Child, Updated,
                  isHarmless(*Node) || (IsHarmless && isa<MemberExpr>(Node)));
}

void OwnScales::finish(ArrayRef<const Stmt *> Code) {
  for (const Stmt *Root : Code) {
    const auto *Default = dyn_cast_or_null<CXXDefaultInitExpr>(Root);
    addOtherReads(Default ? Default->getExpr() : Root, nullptr, false);
  }
}

} // namespace mezzo
