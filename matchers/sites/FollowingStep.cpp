#include "matchers/sites/FollowingStep.h"

#include "matchers/torch/Expressions.h"
#include "clang/Lex/Lexer.h"

using namespace clang;

namespace mezzo {

/// Whether the statement is the call, and at most stores its result.
static bool onlyCalls(const Stmt &Statement, const CallExpr &Call,
                      const SourceManager &Sources) {
  if (const auto *Declaration = dyn_cast<DeclStmt>(&Statement)) {
    const auto *Variable = dyn_cast<VarDecl>(*Declaration->decl_begin());
    return Declaration->isSingleDecl() && Variable &&
           Variable->hasLocalStorage() &&
           asWritten(Variable->getInit()) == &Call;
  }
  const Expr *Written = asWritten(dyn_cast<Expr>(&Statement));
  if (const auto *Store = dyn_cast_or_null<BinaryOperator>(Written))
    return Store->isAssignmentOp() && asWritten(Store->getRHS()) == &Call &&
           isPlainPath(Store->getLHS(), Statement.getBeginLoc(), Sources);
  return Written == &Call;
}

/// Whether `Branch` is all that runs under `If`, which could take an `else`.
static bool isWholeBodyOf(const IfStmt &If, const Stmt &Branch) {
  const auto *Block = dyn_cast<CompoundStmt>(If.getThen());
  return (Block && Block->size() == 1 ? Block->body_front() : If.getThen()) ==
             &Branch &&
         !If.getElse() && !If.getInit() && !If.getConditionVariable() &&
         !If.isConstexpr();
}

/// The next token, or the one after that if it is a semicolon.
static std::optional<Token> tokenAfter(const Stmt &Statement,
                                       SourceIndex &Index) {
  const std::optional<Token> Next = Lexer::findNextToken(
      Statement.getEndLoc(), Index.Sources, Index.Language);
  return Next && Next->is(tok::semi)
             ? Lexer::findNextToken(Next->getLocation(), Index.Sources,
                                    Index.Language)
             : Next;
}

/// Under other definitions, a macro or a directive could part the two.
static bool areWrittenInARow(const Stmt &First, const Stmt &Second,
                             SourceIndex &Index) {
  for (const Stmt *Each : {&First, &Second})
    if (!Each->getBeginLoc().isFileID() || !Each->getEndLoc().isFileID() ||
        Index.textOf(Each->getSourceRange()).contains('#'))
      return false;
  const std::optional<Token> Next = tokenAfter(First, Index);
  return Next && Next->getLocation() == Second.getBeginLoc();
}

/// Empty unless the step's object is a plain name that is valid at `Limit`.
static std::string optimizerOf(const CXXMemberCallExpr &Step,
                               SourceLocation Limit, SourceIndex &Index) {
  const auto *Member = dyn_cast<MemberExpr>(Step.getCallee()->IgnoreImplicit());
  if (!Member || Member->isImplicitAccess())
    return "";
  const Expr *Object = asWritten(Member->getBase());
  if (const auto *Arrow = dyn_cast<CXXOperatorCallExpr>(Object);
      Arrow && Arrow->getOperator() == OO_Arrow)
    Object = asWritten(Arrow->getArg(0));
  const StringRef Text = Index.textOf(Object->getSourceRange());
  if (Text.empty() || !isPlainPath(Object, Limit, Index.Sources))
    return "";
  return (Member->isArrow() ? "*" : "") + Text.str();
}

void describeFollowingStep(const CallExpr &Clip, FunctionFacts &Facts,
                           site::Clip &Result) {
  SourceIndex &Index = Facts.File.Index;
  const Stmt *Own = &Clip;
  ArrayRef<const Stmt *> Above = Facts.Ancestors;
  while (!Above.empty() && isa<Expr, DeclStmt>(Above.back()))
    Own = Above.consume_back();
  if (Above.empty() || !onlyCalls(*Own, Clip, Index.Sources))
    return;

  const Stmt *Statement = Own;
  ArrayRef<const Stmt *> Outer =
      Above.drop_back(isa<CompoundStmt>(Above.back()) ? 1 : 0);
  if (const auto *If =
          Outer.empty() ? nullptr : dyn_cast<IfStmt>(Outer.consume_back());
      If && isWholeBodyOf(*If, *Own)) {
    Statement = If;
    Above = Outer;
  }
  const auto *Block =
      Above.empty() ? nullptr : dyn_cast<CompoundStmt>(Above.back());
  if (!Block)
    return;
  const auto Place = llvm::find(Block->body(), Statement);
  if (Block->body_end() - Place < 2)
    return;

  const Stmt &Next = *Place[1];
  const auto *Step =
      dyn_cast_or_null<CXXMemberCallExpr>(asWritten(dyn_cast<Expr>(&Next)));
  if (!Step || Facts.File.Torch.ofCall(Step) != Api::Step ||
      !Step->getArg(0)->isDefaultArgument() ||
      Step->getBeginLoc() != Next.getBeginLoc() ||
      !areWrittenInARow(*Statement, Next, Index))
    return;
  Result.Optimizer = optimizerOf(*Step, Statement->getBeginLoc(), Index);
  if (Result.Optimizer.empty())
    return;
  Result.NextStep = Index.spanOf(Step->getSourceRange());
  Result.IsConditional = Statement != Own;
}

} // namespace mezzo
