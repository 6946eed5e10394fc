#include "matchers/terms/TermBuilder.h"
#include "matchers/torch/Expressions.h"
#include "llvm/ADT/StringExtras.h"

using namespace clang;

namespace mezzo {

bool TermBuilder::isContainer(const CXXRecordDecl *Class) {
  return Class &&
         ((Class->isInStdNamespace() &&
           isNamedAnyOf(Class, {"array", "deque", "list", "map", "optional",
                                "pair", "tuple", "unordered_map", "vector"})) ||
          isOrDerivesFrom(Class, "c10::ArrayRef") ||
          isOrDerivesFrom(Class, "c10::IListRef") ||
          isOrDerivesFrom(Class, "torch::data::Example"));
}

std::string TermBuilder::keyOf(const Expr *Key) const {
  const Expr *Written = Key->IgnoreUnlessSpelledInSource();
  if (const auto *Text = dyn_cast<StringLiteral>(Written))
    return "'" + Text->getBytes().str();
  Expr::EvalResult Result;
  return Function && Written->getType()->isIntegralOrEnumerationType() &&
                 Written->EvaluateAsInt(Result, Function->getASTContext())
             ? llvm::toString(Result.Val.getInt(), 10)
             : "";
}

static Term aggregateOf(std::vector<Term> Elements) {
  for (const auto &[Index, Element] : llvm::enumerate(Elements))
    Element.Key = std::to_string(Index);
  return makeTerm(TermKind::Aggregate, std::move(Elements));
}

static bool isMap(const CXXRecordDecl *Class) {
  return isOrDerivesFrom(Class, "std::map") ||
         isOrDerivesFrom(Class, "std::unordered_map");
}

std::optional<Term> TermBuilder::containerCall(const CallExpr &Call) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
  const Expr *Receiver = receiverOf(Call);
  if (!Receiver) {
    if (!Callee->isInStdNamespace())
      return std::nullopt;
    if (isNamedAnyOf(Callee, {"move", "forward", "as_const"}) &&
        Arguments.size() == 1)
      return value(Arguments[0]);
    if (isNamedAnyOf(Callee, {"make_pair", "make_tuple"}))
      return aggregateOf(valuesOf(Arguments));
    if (!isNamedAnyOf(Callee, {"get"}) ||
        !Callee->isFunctionTemplateSpecialization())
      return std::nullopt;
    const TemplateArgument &Index =
        Callee->getTemplateSpecializationArgs()->get(0);
    return makeTerm(TermKind::Element, value(Arguments[0]),
                    Index.getKind() == TemplateArgument::Integral
                        ? llvm::toString(Index.getAsIntegral(), 10)
                        : "");
  }
  if (!isContainer(classOf(Receiver->getType())))
    return std::nullopt;
  const OverloadedOperatorKind Operator = Callee->getOverloadedOperator();
  if (Operator == OO_Subscript || isNamedAnyOf(Callee, {"at"}))
    return makeTerm(TermKind::Element, value(Receiver), keyOf(Arguments[0]));
  if (Operator == OO_Star || Operator == OO_Arrow ||
      isNamedAnyOf(Callee, {"back", "front", "value"}))
    return makeTerm(TermKind::Element, value(Receiver));
  if (isNamedAnyOf(Callee, {"reserve"}))
    return Term();
  if (!isNamedAnyOf(Callee, {"push_back", "emplace_back"}) ||
      Arguments.size() != 1)
    return std::nullopt;
  if (const auto *Member = dyn_cast<MemberExpr>(asWritten(Receiver)))
    return store(*Member->getMemberDecl(),
                 makeTerm(TermKind::Aggregate, value(Arguments[0])),
                 Call.getSourceRange());
  const VarDecl *Container = localNamedBy(Receiver);
  if (!Container || Container->getDeclContext() != Function ||
      Referents.contains(Container))
    return std::nullopt;
  return makeTerm(TermKind::Insert, value(Arguments[0]),
                  File.Index.valueOf(*Container));
}

Term TermBuilder::list(const InitListExpr &List) {
  const CXXRecordDecl *Class = List.getType()->getAsCXXRecordDecl();
  const ArrayRef<const Expr *> Elements(List.getInits(), List.getNumInits());
  if (List.isTransparent() ||
      (isOrDerivesFrom(Class, "std::array") && Elements.size() == 1))
    return value(Elements[0]);
  if (!Class || !File.Index.isProject(*Class))
    return isTracked(List.getType())
               ? aggregateOf(valuesOf(Elements))
               : makeTerm(TermKind::Unknown, valuesOf(Elements));
  Terms Stores = valuesOf(Elements.take_front(Class->getNumBases()));
  for (const auto &[Field, Element] :
       llvm::zip(Class->fields(), Elements.drop_front(Stores.size())))
    Stores.push_back(store(*Field, value(Element), Element->getSourceRange()));
  return makeTerm(TermKind::Unknown, std::move(Stores));
}

Term TermBuilder::newContainer(const CXXConstructorDecl &Constructor,
                               ArrayRef<const Expr *> Arguments) {
  const CXXRecordDecl *Class = Constructor.getParent();
  const bool HasOneTracked =
      Arguments.size() == 1 && isTracked(Arguments[0]->getType());
  if (const auto *Braced =
          dyn_cast<CXXStdInitializerListExpr>(Arguments[0]->IgnoreImplicit());
      Braced && isMap(Class)) {
    Terms Entries;
    for (const Stmt *Child :
         Braced->getSubExpr()->IgnoreImplicit()->children()) {
      const auto *Pair =
          dyn_cast<CXXConstructExpr>(asWritten(cast<Expr>(Child)));
      if (!Pair || Pair->getNumArgs() != 2)
        return opaque(&Constructor, nullptr, Arguments);
      Entries.push_back(value(Pair->getArg(1)));
      Entries.back().Key = keyOf(Pair->getArg(0));
    }
    return makeTerm(TermKind::Aggregate, std::move(Entries));
  }
  if (HasOneTracked && !isTensor(Arguments[0]->getType()))
    return value(Arguments[0]);
  const bool ListsElements =
      HasOneTracked || isNamedAnyOf(Class, {"pair", "tuple", "Example"});
  return ListsElements ? aggregateOf(valuesOf(Arguments))
                       : opaque(&Constructor, nullptr, Arguments);
}

} // namespace mezzo
