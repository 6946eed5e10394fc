#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {

/// Whether the reference that `Call` returns is kept beyond its statement.
static bool isKeptByReference(const CallExpr &Call,
                              ArrayRef<const Stmt *> Ancestors) {
  if (!Call.isGLValue())
    return false;
  for (const Stmt *Parent : llvm::reverse(Ancestors)) {
    const auto *Outer = dyn_cast<Expr>(Parent);
    if (!Outer)
      return isa<DeclStmt, ReturnStmt>(Parent);
    if (!Outer->isGLValue() && !Outer->hasPlaceholderType())
      return false;
  }
  return false;
}

static bool isParenthesised(const Expr &Expression, SourceIndex &Index) {
  const auto *Outer = dyn_cast<ParenExpr>(&Expression);
  if (!Outer || !Index.spelledSpan(Outer->getLParen()) ||
      !Index.spelledSpan(Outer->getRParen()))
    return false;
  const Expr *Inner = Outer->getSubExpr()->IgnoreImplicit();
  const auto *Builtin = dyn_cast<BinaryOperator>(Inner);
  const auto *Overloaded = dyn_cast<CXXOperatorCallExpr>(Inner);
  return !(Builtin && Builtin->isCommaOp()) &&
         (!Overloaded || Overloaded->getOperator() != OO_Comma);
}

Values recordOperands(OpKind Op, const CallExpr &Call, FunctionFacts &Facts) {
  const Api Meaning = Facts.File.Torch.ofCall(&Call);
  // These read only their operand's shape, or have a converted form.
  const bool AsksForType =
      isNamedAnyOf(calleeOf(Call), {"dtype", "element_size", "nbytes",
                                    "options", "scalar_type"});
  if ((Op == OpKind::Query && !AsksForType) ||
      (Meaning == Api::Save && isNamedAnyOf(calleeOf(Call), {"save"})))
    return {};
  // A marked list is a copy, so a write into it would be lost.
  const bool Writes = Op == OpKind::Write ||
                      isNamedAnyOf(calleeOf(Call), {"vector_to_parameters"});
  Values Sites;
  for (const Operand &Each : operandsOf(Call, Facts.File)) {
    const QualType Type = Each.Value->getType();
    site::Operand Made;
    Made.IsList = Facts.File.Types.holdsTensors(Type) && !isTensor(Type);
    Made.CanBeMarked = isTensor(Type) || (isTensorVector(Type) && !Writes);
    Made.IsReadRaw = Op == OpKind::Raw || Meaning == Api::AutogradApply;
    // `index_put_` makes views, and rounds a number before any op sees it.
    Made.IsViewed = Op == OpKind::View || Op == OpKind::Select ||
                    Op == OpKind::Other || Op == OpKind::Raw ||
                    isNamedAnyOf(calleeOf(Call), {"index_put_"});
    Made.IsTested =
        isNamedAnyOf(calleeOf(Call), {"isfinite", "isinf", "isnan"});
    Made.IgnoresScale =
        Op == OpKind::View || Meaning == Api::AmpOp ||
        Meaning == Api::ReadGradient ||
        isNamedAnyOf(calleeOf(Call), {"data", "detach", "zero_"});
    Made.IsParenthesised = isParenthesised(*Each.Value, Facts.File.Index);
    Site &Added = Facts.add(Made, Each.Value->getSourceRange(),
                            Facts.Walked.lookup(Each.Value));
    Added.Obstacle = obstacleToCasting(*Each.Value, Facts.File);
    const bool NeedsName = Each.Parameter &&
                           isWritable(Each.Parameter->getType()) &&
                           !calleeOf(Call)->isFunctionTemplateSpecialization();
    if (NeedsName || isKeptByReference(Call, Facts.Ancestors))
      Added.Obstacle = "the op takes or returns it by reference";
    if (isNamedAnyOf(calleeOf(Call),
                     {"accessor", "generic_packed_accessor",
                      "packed_accessor32", "packed_accessor64"}))
      Added.Obstacle = "an accessor needs a tensor that has a name";
    Sites.push_back({Added.value()});
  }
  return Sites;
}

} // namespace mezzo
