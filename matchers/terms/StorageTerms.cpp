#include "matchers/terms/TermBuilder.h"
#include "matchers/torch/Expressions.h"
#include "clang/AST/ASTLambda.h"

using namespace clang;

namespace mezzo {

Term TermBuilder::store(const ValueDecl &Field, Term Stored,
                        SourceRange Where) {
  if (!isTracked(Field.getType()))
    return makeTerm(TermKind::Unknown, std::move(Stored));
  return at(Where, makeTerm(TermKind::Store, std::move(Stored),
                            File.Index.valueOf(Field)));
}

static bool isCapturedByCopy(const ValueDecl &Variable,
                             const FunctionDecl *Function) {
  const auto *Operator = dyn_cast_or_null<CXXMethodDecl>(Function);
  return Operator && isLambdaCallOperator(Operator) &&
         llvm::any_of(Operator->getParent()->captures(),
                      [&](const LambdaCapture &Capture) {
                        return Capture.getCaptureKind() == LCK_ByCopy &&
                               Capture.getCapturedVar() == &Variable;
                      });
}

Term TermBuilder::name(const DeclRefExpr &Name) {
  const ValueDecl &Named = *Name.getDecl();
  if (const StringRef Dtype = File.Torch.dtypeOf(Name); !Dtype.empty())
    return typeTerm(Dtype);
  if (const auto *Binding = dyn_cast<BindingDecl>(&Named)) {
    const auto *Whole = cast<DecompositionDecl>(Binding->getDecomposedDecl());
    if (!isContainer(classOf(Whole->getType())))
      return Binding->getHoldingVar() ? Term() : value(Binding->getBinding());
    return makeTerm(
        TermKind::Element,
        makeTerm(TermKind::Variable, Terms(), File.Index.valueOf(*Whole)),
        std::to_string(llvm::find(Whole->bindings(), Binding) -
                       Whole->bindings().begin()));
  }
  const auto *Variable = dyn_cast<VarDecl>(&Named);
  if (!Variable || !isTracked(Variable->getType()) ||
      !File.Index.isProject(*Variable) ||
      (isCapturedByCopy(Named, Function) &&
       !File.Types.holdsModule(Named.getType())))
    return {};
  return makeTerm(Variable->hasLocalStorage() ? TermKind::Variable
                                              : TermKind::Field,
                  Terms(), File.Index.valueOf(Named));
}

Term TermBuilder::member(const MemberExpr &Member) {
  Term Object = value(Member.getBase());
  const auto *Field = dyn_cast<FieldDecl>(Member.getMemberDecl());
  if (!Field || !isTracked(Field->getType()))
    return makeTerm(TermKind::Unknown, std::move(Object));
  if (isContainer(dyn_cast<CXXRecordDecl>(Field->getParent())))
    return makeTerm(TermKind::Element, std::move(Object),
                    std::to_string(Field->getFieldIndex()));
  const bool InModule = isModule(dyn_cast<CXXRecordDecl>(Field->getParent()));
  if (!File.Index.isProject(*Field))
    return makeTerm(InModule && isTensor(Field->getType()) &&
                            Field->getName().contains("weight")
                        ? TermKind::Weight
                        : TermKind::Unknown,
                    std::move(Object));
  Term Read =
      makeTerm(TermKind::Field, std::move(Object), File.Index.valueOf(*Field));
  Read.HoldsModules = InModule && File.Types.holdsModule(Field->getType()) &&
                      isContainer(classOf(Field->getType()));
  return Read;
}

Term TermBuilder::clobber(const Expr *Target) {
  Target = asWritten(Target);
  // Code that takes a model by reference almost never rebinds it.
  if (!Target || !File.Types.carriesDtype(Target->getType()))
    return {};
  if (const auto *Name = dyn_cast<DeclRefExpr>(Target)) {
    const ValueDecl *Named = Name->getDecl();
    if (const auto *Binding = dyn_cast<BindingDecl>(Named)) {
      if (isa_and_nonnull<MemberExpr>(Binding->getBinding()))
        return clobber(Binding->getBinding());
      Named = Binding->getDecomposedDecl();
    }
    const auto *Variable = dyn_cast<VarDecl>(Named);
    if (!Variable || !Variable->hasLocalStorage())
      return store(*Named, {});
    const Expr *Referent = Referents.lookup(Named);
    return makeTerm(TermKind::Clobber,
                    Referent == Target ? Term() : clobber(Referent),
                    File.Index.valueOf(*Named));
  }
  if (const auto *Member = dyn_cast<MemberExpr>(Target)) {
    if (File.Index.isProject(*Member->getMemberDecl()))
      return store(*Member->getMemberDecl(), {});
    return File.Types.holdsModule(Member->getBase()->getType())
               ? makeTerm(TermKind::Untyped, Terms(), "weights")
               : clobber(Member->getBase());
  }
  if (const auto *Element = dyn_cast<ArraySubscriptExpr>(Target))
    return clobber(Element->getBase());
  const auto *Call = dyn_cast<CallExpr>(Target);
  if (!Call || (Call->isPRValue() && isTensor(Call->getType())))
    return {};
  if (const Expr *Receiver = receiverOf(*Call))
    return clobber(Receiver);
  Terms All;
  for (const Expr *Argument : Call->arguments())
    All.push_back(clobber(Argument));
  return makeTerm(TermKind::Unknown, std::move(All));
}

Term TermBuilder::assignment(const Expr *Target, Term Assigned) {
  Target = asWritten(Target);
  if (const auto *Member = dyn_cast<MemberExpr>(Target);
      Member && File.Index.isProject(*Member->getMemberDecl()))
    return store(*Member->getMemberDecl(), std::move(Assigned),
                 Target->getSourceRange());
  const auto *Name = dyn_cast<DeclRefExpr>(Target);
  const auto *Variable = Name ? dyn_cast<VarDecl>(Name->getDecl()) : nullptr;
  if (Variable && !Variable->hasLocalStorage())
    return store(*Variable, std::move(Assigned), Target->getSourceRange());
  const bool IsOwn = Variable && !Name->refersToEnclosingVariableOrCapture();
  if (File.Types.holdsModule(Target->getType()) &&
      (!IsOwn || Variable->getType()->isReferenceType()))
    return makeTerm(TermKind::Unknown,
                    {makeTerm(TermKind::Share, std::move(Assigned)),
                     makeTerm(TermKind::Share, value(Target))});
  if (IsOwn && !Referents.contains(Variable))
    return makeTerm(TermKind::Assign, std::move(Assigned),
                    File.Index.valueOf(*Variable));

  const auto *Subscript = dyn_cast<CXXOperatorCallExpr>(Target);
  const VarDecl *Container =
      Subscript && Subscript->getOperator() == OO_Subscript
          ? localNamedBy(Subscript->getArg(0))
          : nullptr;
  if (Container && Container->getDeclContext() == Function &&
      !Referents.contains(Container) &&
      isContainer(classOf(Container->getType()))) {
    Assigned.Key = keyOf(Subscript->getArg(1));
    return makeTerm(TermKind::Insert, std::move(Assigned),
                    File.Index.valueOf(*Container));
  }
  return makeTerm(TermKind::Unknown,
                  {std::move(Assigned), value(Target), clobber(Target)});
}

} // namespace mezzo
