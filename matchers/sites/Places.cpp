#include "matchers/sites/Places.h"

#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

/// Whether the result is a part of the call's object, and not a copy.
static bool givesPart(const CallExpr &Call) {
  if (!receiverOf(Call))
    return false;
  if (const auto *Operator = dyn_cast<CXXOperatorCallExpr>(&Call))
    return llvm::is_contained({OO_Subscript, OO_Arrow, OO_Star, OO_Plus},
                              Operator->getOperator());
  return isNamedAnyOf(Call.getDirectCallee(),
                      {"accessor", "at", "back", "begin", "data", "data_ptr",
                       "diagonal", "flatten", "front", "get", "index", "narrow",
                       "select", "slice", "value", "view"});
}

const Expr *referentOf(const VarDecl &Local) {
  const Expr *Initial = asWritten(Local.getInit());
  if (!Initial || !Local.isLocalVarDecl() ||
      // `auto& x = x` must not be followed for ever.
      containsNode(Initial, [&](const Stmt &Node) {
        const auto *Name = dyn_cast<DeclRefExpr>(&Node);
        return Name && Name->getDecl() == &Local;
      }))
    return nullptr;
  const QualType Type = Local.getType();
  const auto *Call = dyn_cast<CallExpr>(Initial);
  const bool IsView = isTensor(Type) || Local.isImplicit() ||
                      Type->isPointerType() ||
                      isNamedAnyOf(classOf(Type), {"TensorAccessor"});
  return (Type->isReferenceType() && Initial->isLValue()) ||
                 (IsView && Call && givesPart(*Call))
             ? Initial
             : nullptr;
}

/// The expression that `Part` is an element or a view of, or null.
static const Expr *holderOf(const Expr &Part, Place &Found) {
  if (const auto *Element = dyn_cast<ArraySubscriptExpr>(&Part)) {
    Found.Indices.push_back(Element->getIdx());
    return Element->getBase();
  }
  if (const auto *Binary = dyn_cast<BinaryOperator>(&Part);
      Binary && Binary->isAdditiveOp() && Binary->getType()->isPointerType()) {
    Found.Indices.push_back(Binary->getRHS());
    return Binary->getLHS();
  }
  if (const auto *Unary = dyn_cast<UnaryOperator>(&Part))
    return Unary->getSubExpr();
  const auto *Call = dyn_cast<CallExpr>(&Part);
  if (!Call || !givesPart(*Call))
    return nullptr;
  llvm::append_range(Found.Indices, argumentsOf(*Call));
  return receiverOf(*Call);
}

std::optional<Place> placeOf(const Expr *Expression, UnitContext &File) {
  Place Found;
  while ((Expression = asWritten(Expression))) {
    const CXXRecordDecl *Class = classOf(Expression->getType());
    const auto *Call = dyn_cast<CallExpr>(Expression);
    if (moduleIn(Class) || isOptimizer(Class) ||
        (Call && calleeOf(*Call) &&
         File.Torch.of(calleeOf(*Call)) == Api::ReadBatch))
      return std::nullopt;
    const auto *Name = dyn_cast<DeclRefExpr>(Expression);
    const auto *Member = dyn_cast<MemberExpr>(Expression);
    if (!Name && !Member) {
      Found.IsPart |= !Found.Whole;
      Expression = holderOf(*Expression, Found);
      continue;
    }
    const ValueDecl *Named = Name ? Name->getDecl() : Member->getMemberDecl();
    if (!isa<VarDecl, FieldDecl, BindingDecl>(Named))
      return std::nullopt;
    if (!Found.Mention)
      Found.Mention = Expression;
    const auto *Binding = dyn_cast<BindingDecl>(Named);
    const auto *Variable =
        dyn_cast<VarDecl>(Binding ? Binding->getDecomposedDecl() : Named);
    if (const Expr *Referent = Variable ? referentOf(*Variable) : nullptr) {
      Found.IsPart |= Binding && !Found.Whole;
      Expression = Referent;
      continue;
    }
    if (!Found.Whole) {
      Found.Whole = Expression;
      Found.Variable = Named;
    }
    Found.Root = Variable;
    Expression = Variable || !Member ? nullptr : Member->getBase();
  }
  return Found.Whole ? std::optional(Found) : std::nullopt;
}

} // namespace mezzo
