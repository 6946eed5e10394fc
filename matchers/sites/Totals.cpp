#include "matchers/sites/Recorders.h"

#include "matchers/sites/FigureReaders.h"
#include "matchers/torch/Expressions.h"
#include "clang/AST/StmtCXX.h"
#include "llvm/ADT/MapVector.h"

using namespace clang;

namespace mezzo {

static unsigned countMentions(const Stmt *Root, const VarDecl &Variable) {
  unsigned Count = 0;
  containsNode(Root, [&](const Stmt &Node) {
    const auto *Name = dyn_cast<DeclRefExpr>(&Node);
    Count += Name && Name->getDecl() == &Variable;
    return false;
  });
  return Count;
}

static bool isZeroValue(const Expr *Value, const ASTContext &Context) {
  if (!Value)
    return false;
  if (const auto *Call = dyn_cast<CallExpr>(asWritten(Value)))
    return isNamedAnyOf(Call->getDirectCallee(), {"zeros"});
  Expr::EvalResult Result;
  return Value->EvaluateAsRValue(Result, Context) &&
         ((Result.Val.isInt() && Result.Val.getInt() == 0) ||
          (Result.Val.isFloat() && Result.Val.getFloat().isZero()));
}

/// Whether the last of `Earlier` that concerns the variable makes it zero.
static bool startsAtZero(const VarDecl &Variable,
                         ArrayRef<const Stmt *> Earlier) {
  const ASTContext &Context = Variable.getASTContext();
  for (const Stmt *Statement : llvm::reverse(Earlier)) {
    if (const auto *Declarations = dyn_cast<DeclStmt>(Statement);
        Declarations && llvm::is_contained(Declarations->decls(), &Variable))
      return isZeroValue(Variable.getInit(), Context) &&
             countMentions(Statement, Variable) == 0;
    if (countMentions(Statement, Variable) == 0)
      continue;
    const auto *Store = dyn_cast<BinaryOperator>(Statement);
    return Store && Store->getOpcode() == BO_Assign &&
           localNamedBy(Store->getLHS()) == &Variable &&
           isZeroValue(Store->getRHS(), Context);
  }
  return false;
}

void recordTotals(const CompoundStmt &Block, unsigned Index,
                  FunctionFacts &Facts) {
  const ArrayRef<const Stmt *> Statements(Block.body_begin(), Block.size());
  const Stmt &Loop = *Statements[Index];
  if (!isa<ForStmt, CXXForRangeStmt, WhileStmt, DoStmt>(Loop))
    return;
  SourceIndex &Source = Facts.File.Index;
  const std::optional<InsertionPoint> Insertion = insertionAfter(Loop, Source);
  if (!Insertion)
    return;

  struct Additions {
    const Expr *First = nullptr;
    unsigned Mentions = 0;
  };
  llvm::MapVector<const VarDecl *, Additions> Added;
  containsNode(&Loop, [&](const Stmt &Node) {
    const auto Each = additionIn(Node);
    if (const VarDecl *Total = Each ? localNamedBy(Each->Total) : nullptr) {
      Additions &Its = Added[Total];
      Its.First = Its.First ? Its.First : Each->Total;
      Its.Mentions +=
          countMentions(&Node, *Total) - countMentions(Each->Value, *Total);
    }
    return false;
  });
  for (const auto &[Total, Its] : Added)
    if (Its.Mentions == countMentions(&Loop, *Total) &&
        !Total->getType()->isReferenceType() && !isCaptured(*Total) &&
        startsAtZero(*Total, Statements.take_front(Index)))
      Facts.add(site::Total{Total->getNameAsString(), Source.valueOf(*Total),
                            Source.spanOf(Loop.getSourceRange()), *Insertion},
                Its.First->getSourceRange());
}

} // namespace mezzo
