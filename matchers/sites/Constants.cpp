#include "matchers/sites/Constants.h"

#include "clang/AST/ParentMapContext.h"
#include "clang/ASTMatchers/ASTMatchFinder.h"
#include "clang/Lex/Lexer.h"

using namespace clang;

namespace mezzo {

bool mustBeConstant(const Stmt &Parent, const Stmt &Child,
                    const ASTContext &Context) {
  if (isa<ConstantExpr, DeclRefExpr>(Parent))
    return true;
  if (const auto *Member = dyn_cast<MemberExpr>(&Parent))
    return Member->getBase() != &Child;
  // Braces allow a narrowing conversion only of a constant.
  const auto *Built = dyn_cast<CXXConstructExpr>(&Parent);
  const auto *Cast = dyn_cast<ImplicitCastExpr>(&Child);
  if (!Cast || !Cast->getType()->isArithmeticType() ||
      !(isa<InitListExpr>(Parent) || (Built && Built->isListInitialization())))
    return false;
  const QualType From = Cast->getSubExpr()->getType(), To = Cast->getType();
  const bool Widens =
      From->isIntegerType() == To->isIntegerType() &&
      From->isSignedIntegerType() == To->isSignedIntegerType() &&
      Context.getTypeSize(From) <= Context.getTypeSize(To);
  return !Widens && Cast->isEvaluatable(Context);
}

static ArrayRef<const DeclRefExpr *> usesOfConstant(const VarDecl &Variable,
                                                    UnitContext &File) {
  using namespace ast_matchers;
  if (!File.ConstantUses) {
    File.ConstantUses.emplace();
    for (const BoundNodes &Found :
         match(declRefExpr(to(varDecl(hasType(isConstQualified())))).bind(""),
               Variable.getASTContext())) {
      const auto *Use = Found.getNodeAs<DeclRefExpr>("");
      (*File.ConstantUses)[Use->getDecl()].push_back(Use);
    }
  }
  const auto Known = File.ConstantUses->find(&Variable);
  if (Known == File.ConstantUses->end())
    return {};
  return Known->second;
}

static bool takesAnyValue(const DeclRefExpr &Use, UnitContext &File,
                          std::vector<SourceLocation> &Keywords) {
  const auto &Variable = *cast<VarDecl>(Use.getDecl());
  ASTContext &Context = Variable.getASTContext();
  const DeclContext *Scope = Variable.getParentFunctionOrMethod();
  const VarDecl *Dependent = nullptr;
  for (DynTypedNode Node = DynTypedNode::create(Use);;) {
    const DynTypedNodeList Parents = Context.getParents(Node);
    if (Parents.empty())
      break;
    const Stmt *Child = Node.get<Stmt>();
    Node = Parents[0];
    // A constant is the only local that needs no capture.
    if (const auto *Lambda = Node.get<LambdaExpr>();
        Lambda && Scope && Lambda->getCaptureDefault() == LCD_None &&
        !Lambda->getCallOperator()->Encloses(Scope))
      return false;
    if (const Stmt *Parent = Node.get<Stmt>()) {
      if (Child && mustBeConstant(*Parent, *Child, Context))
        return false;
    } else if (const auto *Declared = Node.get<VarDecl>()) {
      Dependent = Dependent ? Dependent : Declared;
    } else if (const auto *Owner = Node.get<FunctionDecl>()) {
      if (Owner->isConstexprSpecified() && !Scope)
        return false;
    } else if (!Node.get<Decl>() || Node.get<StaticAssertDecl>() ||
               Node.get<EnumConstantDecl>()) {
      return false;
    }
  }
  return !Dependent || Dependent == &Variable ||
         mayCeaseToBeConstant(*Dependent, File, Keywords);
}

static std::optional<SourceLocation> constexprOf(const VarDecl &Variable,
                                                 SourceIndex &Index) {
  SourceLocation Next = Variable.getBeginLoc();
  while (Next.isFileID() && Next < Variable.getLocation()) {
    if (Index.textOf(Next) == "constexpr")
      return Next;
    const auto Token =
        Lexer::findNextToken(Next, Index.Sources, Index.Language);
    if (!Token)
      break;
    Next = Token->getLocation();
  }
  return std::nullopt;
}

bool mayCeaseToBeConstant(const VarDecl &Variable, UnitContext &File,
                          std::vector<SourceLocation> &Keywords) {
  if (!Variable.isUsableInConstantExpressions(Variable.getASTContext()))
    return true;
  // Other sources may use a header's constant.
  if (Variable.isStaticDataMember() ||
      !(Variable.isLocalVarDecl() ||
        File.Index.Sources.isInMainFile(Variable.getLocation())))
    return false;
  if (Variable.isConstexpr()) {
    const auto Keyword = constexprOf(Variable, File.Index);
    if (!Keyword)
      return false;
    if (llvm::is_contained(Keywords, *Keyword))
      return true;
    Keywords.push_back(*Keyword);
  }
  return llvm::all_of(usesOfConstant(Variable, File),
                      [&](const DeclRefExpr *Use) {
                        return takesAnyValue(*Use, File, Keywords);
                      });
}

} // namespace mezzo
