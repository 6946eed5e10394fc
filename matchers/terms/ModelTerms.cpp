#include "matchers/terms/TermBuilder.h"
#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {

TermBuilder::Terms TermBuilder::sharesOf(ArrayRef<const Expr *> Arguments) {
  Terms All;
  for (const Expr *Argument : Arguments) {
    const bool HasOtherName = File.Types.holdsModule(Argument->getType()) &&
                              !asWritten(Argument)->isPRValue();
    All.push_back(makeTerm(HasOtherName ? TermKind::Share : TermKind::Unknown,
                           value(Argument)));
  }
  return All;
}

/// Whether the input of a container of these reaches a layer as it is.
static bool startsWithDenseLayer(ArrayRef<const Expr *> Modules,
                                 UnitContext &File) {
  for (const Expr *Each : Modules) {
    const CXXRecordDecl *Module = moduleIn(classOf(Each->getType()));
    const auto Forwards =
        Module ? forwardsOf(*Module) : SmallVector<const FunctionDecl *>();
    if (Forwards.empty() || File.Index.isProject(*Forwards.front()))
      return false;
    const OpKind Kind = opKindOf(*Forwards.front(), File.Torch);
    if (Kind != OpKind::View && Kind != OpKind::KeepsType)
      return Kind == OpKind::Dense;
  }
  return false;
}

Term TermBuilder::newModel(const CXXRecordDecl &Class, const Expr &Where,
                           ArrayRef<const Expr *> Arguments) {
  const CXXRecordDecl *Module = moduleIn(&Class);
  if (Arguments.size() == 1 && Arguments[0]->getType()->isNullPtrType())
    return makeTerm(TermKind::Aggregate);
  // A holder that is given a pointer to its module makes no new one.
  if (Arguments.size() == 1 && Module != &Class &&
      moduleIn(classOf(Arguments[0]->getType())) == Module &&
      isOrDerivesFrom(classOf(Arguments[0]->getType()), "std::shared_ptr"))
    return value(Arguments[0]);
  Terms Before = sharesOf(Arguments);
  // Options may bring a tensor that becomes the weights.
  if (Module && !File.Index.isProject(*Module) &&
      llvm::any_of(Arguments, [](const Expr *Argument) {
        return !isOrDerivesFrom(classOf(Argument->getType()),
                                "torch::nn::ModuleHolder") &&
               containsNode(Argument, [](const Stmt &Node) {
                 const auto *Part = dyn_cast<Expr>(&Node);
                 return Part && isTensor(Part->getType());
               });
      }))
    Before.push_back(makeTerm(TermKind::Untyped, Terms(), "weights"));
  if (Module && File.Index.isProject(*Module) && Module->hasDefinition())
    for (const CXXConstructorDecl *Constructor :
         Module->getDefinition()->ctors())
      if (Constructor->isUsed() && !Constructor->isCopyOrMoveConstructor() &&
          Constructor != Function)
        Before.push_back(
            makeTerm(TermKind::Call, Term(), File.Index.idOf(*Constructor)));
  Term Made = at(Where.getSourceRange(),
                 makeTerm(TermKind::NewModel, std::move(Before)));
  Made.StartsWithDenseLayer =
      isOrDerivesFrom(Module, "torch::nn::SequentialImpl") &&
      startsWithDenseLayer(Arguments, File);
  return Made;
}

std::optional<Term> TermBuilder::modelCall(Api Meaning, const CallExpr &Call) {
  const FunctionDecl *Callee = calleeOf(Call);
  const Expr *Receiver = receiverOf(Call);
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
  if (Meaning == Api::ModuleTo) {
    std::optional<Term> Type = typeIn(Call);
    return Type ? at(Call.getSourceRange(),
                     makeTerm(TermKind::CastModel,
                              {value(Receiver), std::move(*Type)}))
                : Term();
  }
  if (Meaning == Api::Parameters)
    return at(Call.getSourceRange(),
              makeTerm(TermKind::Unknown, value(Receiver)));
  if (Meaning == Api::Register) {
    Term Given = makeTerm(TermKind::Registered, value(Arguments[1]));
    if (const auto *Member = dyn_cast<MemberExpr>(asWritten(Arguments[1])))
      return store(*Member->getMemberDecl(), std::move(Given),
                   Call.getSourceRange());
    return Given;
  }
  if (const CXXRecordDecl *Built = classBuiltBy(Call);
      isModule(Built) && !Receiver)
    return newModel(*Built, Call, Arguments);
  if (!Receiver || !File.Types.holdsModule(Receiver->getType()))
    return std::nullopt;
  const OverloadedOperatorKind Operator = Callee->getOverloadedOperator();
  const bool IsOne = isModule(moduleIn(classOf(Receiver->getType())));
  if (IsOne && Arguments.empty() &&
      !isNamedAnyOf(classOf(Receiver->getType()),
                    {"vector", "__normal_iterator"}) &&
      (Operator == OO_Arrow || Operator == OO_Star ||
       isNamedAnyOf(Callee, {"as", "get", "ptr", "value"})))
    return value(Receiver);
  if (File.Types.holdsModule(Call.getType()) && Operator != OO_Equal &&
      !isNamedAnyOf(Callee, {"clone"}) && !keepsArguments(*Callee))
    return makeTerm(TermKind::Submodule, value(Receiver));
  if (isInTorch(*Callee) &&
      isNamedAnyOf(Callee, {"extend", "insert", "push_back", "update"}))
    return makeTerm(TermKind::Unknown, sharesOf(Arguments));
  return std::nullopt;
}

} // namespace mezzo
