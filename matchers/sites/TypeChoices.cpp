#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {

const Expr *scalarTypeIn(ArrayRef<const Expr *> Arguments) {
  for (const Expr *Argument : Arguments)
    if (const Expr *Written = Argument->IgnoreUnlessSpelledInSource();
        !Argument->isDefaultArgument() &&
        Written->getType()->isEnumeralType() && isDtype(Written->getType()))
      return Written;
  return nullptr;
}

static Site *addTypeChoice(ArrayRef<const Expr *> Arguments,
                           FunctionFacts &Facts) {
  UnitContext &File = Facts.File;
  const Expr *Chosen = scalarTypeIn(Arguments);
  // A library's call gives a tensor's own type, or mezzo's.
  const auto *Query = dyn_cast_or_null<CallExpr>(Chosen);
  if (!Chosen || (Query && !(Query->getDirectCallee() &&
                             File.Index.isProject(*Query->getDirectCallee()))))
    return nullptr;
  const StringRef Dtype = Query ? "" : File.Torch.dtypeOf(*Chosen);
  if (!Dtype.empty() && !is16Bit(Dtype))
    return nullptr;
  Site &Added =
      Facts.add(site::TypeChoice{Dtype.str()}, Chosen->getSourceRange());
  Added.Obstacle = obstacleToCasting(*Chosen, File);
  return &Added;
}

static bool isOptions(QualType Type) {
  return isOrDerivesFrom(classOf(Type), "c10::TensorOptions");
}

const Site *recordTypeChoice(const CallExpr &Call, FunctionFacts &Facts) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  const bool TakesType =
      isTensor(Call.getType())
          ? opKindOf(Call, Facts.File).has_value()
          : isNamedAnyOf(Callee, {"dtype"}) && isOptions(Call.getType());
  Site *Added = TakesType ? addTypeChoice(argumentsOf(Call), Facts) : nullptr;
  if (Added && isNamedAnyOf(Callee, {"from_blob", "view"}))
    Added->Obstacle = "it says how bytes are to be read";
  return Added;
}

const Site *recordTypeChoice(const CXXConstructExpr &Options,
                             FunctionFacts &Facts) {
  return isOptions(Options.getType())
             ? addTypeChoice({Options.getArgs(), Options.getNumArgs()}, Facts)
             : nullptr;
}

void record16BitType(const Expr &Constant, FunctionFacts &Facts) {
  Facts.Result.Names16BitType = true;
  const Stmt *Parent = Facts.parentSkipping<ImplicitCastExpr>();
  const auto *Builtin = dyn_cast_or_null<BinaryOperator>(Parent);
  const auto *Overloaded = dyn_cast_or_null<CXXOperatorCallExpr>(Parent);
  if ((Builtin && Builtin->isEqualityOp()) ||
      (Overloaded && Overloaded->isComparisonOp()))
    Facts.add(site::TypeTest(), Constant.getSourceRange());
}

} // namespace mezzo
