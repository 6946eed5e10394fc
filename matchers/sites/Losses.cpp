#include "matchers/sites/Losses.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TorchTypes.h"

using namespace clang;

namespace mezzo {

static bool isArithmeticOperator(const Stmt &Node) {
  const auto *Operator = dyn_cast<CXXOperatorCallExpr>(&Node);
  // Dereferencing an iterator is spelled the same.
  return Operator && isTensor(Operator->getType()) && Operator->isPRValue() &&
         llvm::is_contained({OO_Plus, OO_Minus, OO_Star, OO_Slash},
                            Operator->getOperator());
}

static bool reducesEveryDimension(const CallExpr &Call) {
  return llvm::none_of(Call.getDirectCallee()->parameters(),
                       [](const ParmVarDecl *Parameter) {
                         return Parameter->getName() == "dim";
                       });
}

bool isScalarLoss(const Expr *Expression, TorchApi &Torch) {
  const auto *Call = dyn_cast<CallExpr>(asWritten(Expression));
  if (!Call)
    return false;
  if (isArithmeticOperator(*Call))
    return llvm::all_of(Call->arguments(), [&](const Expr *Operand) {
      return !isTensor(Operand->getType()) || isScalarLoss(Operand, Torch);
    });
  const Api Meaning = Torch.ofCall(Call);
  return Meaning == Api::Loss ||
         (Meaning == Api::Reduction && reducesEveryDimension(*Call));
}

bool has16BitArithmetic(const Expr *Expression) {
  return containsNode(Expression, [](const Stmt &Node) {
    const auto *Call = dyn_cast<CallExpr>(&Node);

    return isArithmeticOperator(Node) ||
           (Call && isTensor(Call->getType()) &&
            isNamedAnyOf(Call->getDirectCallee(),
                         {"add", "sub", "mul", "div"}));
  });
}

void countUses(const Stmt &Root, UseCounts &Counts) {
  containsNode(&Root, [&](const Stmt &Node) {
    if (const auto *Name = dyn_cast<DeclRefExpr>(&Node))
      if (const VarDecl *Local = localNamedBy(Name))
        ++Counts[Local];
    return false;
  });
}

SmallVector<const Expr *> lossPartsOf(const Expr &Loss,
                                      const UseCounts &InFunction) {
  UseCounts InLoss;
  countUses(Loss, InLoss);
  SmallVector<const Expr *> Parts;
  llvm::SmallPtrSet<const VarDecl *, 8> Taken;
  const auto IsNewPart = [&](const UseCounts::value_type &Entry) {
    const VarDecl *Local = Entry.first;
    return !Taken.contains(Local) && Entry.second == InFunction.lookup(Local) &&
           isTensor(Local->getType()) && has16BitArithmetic(Local->getInit());
  };
  // One part's uses may make another local a part, so each search starts again.
  for (auto *Next = llvm::find_if(InLoss, IsNewPart); Next != InLoss.end();
       Next = llvm::find_if(InLoss, IsNewPart)) {
    const VarDecl *Local = Next->first;
    Taken.insert(Local);
    Parts.push_back(asWritten(Local->getInit()));
    countUses(*Local->getInit(), InLoss);
  }
  return Parts;
}

} // namespace mezzo
