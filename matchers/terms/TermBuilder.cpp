#include "matchers/terms/TermBuilder.h"

#include "matchers/torch/Expressions.h"
#include "clang/AST/StmtCXX.h"

using namespace clang;

namespace mezzo {

static bool isNoOp(const Term &Made) {
  return Made.Kind == TermKind::Unknown && Made.Operands.empty();
}

Term makeTerm(TermKind Kind, std::vector<Term> Operands, std::string Name) {
  // Most of a program has nothing to do with tensors.
  if (Kind == TermKind::Unknown)
    llvm::erase_if(Operands, isNoOp);
  Term Made;
  Made.Kind = Kind;
  Made.Name = std::move(Name);
  Made.Operands = std::move(Operands);
  return Made;
}

Term makeTerm(TermKind Kind, Term Operand, std::string Name) {
  std::vector<Term> Operands;
  Operands.push_back(std::move(Operand));
  return makeTerm(Kind, std::move(Operands), std::move(Name));
}

Term typeTerm(StringRef Name) {
  return makeTerm(TermKind::Type, std::vector<Term>(), Name.str());
}

Term TermBuilder::at(SourceRange Where, Term Placed) {
  Placed.Where = File.Index.spanOf(Where);
  return Placed;
}

/// Whether the condition tests a type, or a flag that the caller may set by
/// one.
static bool asksForType(const Stmt *Condition) {
  return containsNode(Condition, [](const Stmt &Node) {
    if (const auto *Name = dyn_cast<DeclRefExpr>(&Node);
        Name && isa<ParmVarDecl>(Name->getDecl()) &&
        (Name->getType()->isBooleanType() || Name->getType()->isEnumeralType()))
      return true;
    const auto *Call = dyn_cast<CallExpr>(&Node);
    const auto *Expression = dyn_cast<Expr>(&Node);
    return (Expression && isDtype(Expression->getType())) ||
           (Call &&
            isNamedAnyOf(Call->getDirectCallee(),
                         {"element_size", "is_floating_point", "type"}));
  });
}

static bool namesNonDefaultType(const Stmt *Root, TorchApi &Torch) {
  return containsNode(Root, [&](const Stmt &Node) {
    const auto *Name = dyn_cast<DeclRefExpr>(&Node);
    const StringRef Dtype = Name ? Torch.dtypeOf(*Name) : "";
    return is16Bit(Dtype) || Dtype == "Double";
  });
}

Term TermBuilder::branch(const Expr *Condition, const Stmt *Then,
                         const Stmt *Else) {
  bool Holds = false;
  if (Function && Condition && !Condition->isValueDependent() &&
      Condition->EvaluateAsBooleanCondition(Holds, Function->getASTContext()))
    return statement(Holds ? Then : Else);
  Term Either = makeTerm(TermKind::Branch, {statement(Then), statement(Else)});
  // The program chooses a branch by type, so a mismatch in one may never
  // happen.
  if (asksForType(Condition) ||
      (Else && (namesNonDefaultType(Then, File.Torch) ||
                namesNonDefaultType(Else, File.Torch))))
    Either = makeTerm(TermKind::Unchecked, std::move(Either));
  return makeTerm(TermKind::Block, {value(Condition), std::move(Either)});
}

/// Whether the code after this statement runs only for some types.
static bool leavesForSomeTypes(const Stmt *Node, TorchApi &Torch) {
  const auto *If = dyn_cast<IfStmt>(Node);
  return If &&
         (asksForType(If->getCond()) ||
          namesNonDefaultType(If->getThen(), Torch)) &&
         containsNode(If, llvm::IsaPred<ReturnStmt, ContinueStmt, BreakStmt>);
}

Term TermBuilder::block(const CompoundStmt &Block) {
  Terms Checked, Unchecked;
  Terms *Next = &Checked;
  for (const Stmt *Each : Block.body()) {
    Next->push_back(statement(Each));
    if (leavesForSomeTypes(Each, File.Torch))
      Next = &Unchecked;
  }
  if (!Unchecked.empty())
    Checked.push_back(
        makeTerm(TermKind::Unchecked,
                 makeTerm(TermKind::Unknown, std::move(Unchecked))));
  return makeTerm(TermKind::Unknown, std::move(Checked));
}

Term TermBuilder::declaration(const VarDecl &Variable) {
  const Expr *Initial = Variable.getInit();
  // A lambda in a local runs where the local is used.
  if (isa_and_nonnull<LambdaExpr>(asWritten(Initial)))
    return {};
  if (!isTracked(Variable.getType()) || !Initial)
    return makeTerm(TermKind::Unknown, value(Initial));
  if (!Variable.hasLocalStorage())
    return store(Variable, value(Initial), Variable.getLocation());
  Term Assigned = value(Initial);
  if (Variable.getType()->isReferenceType()) {
    Referents[&Variable] = Initial;
    // A copy would miss what is later assigned to the other name.
    if (isa<DeclRefExpr>(asWritten(Initial)) &&
        !isa<DecompositionDecl>(Variable) &&
        !File.Types.holdsModule(Variable.getType()) &&
        !asWritten(Initial)->getType().isConstQualified())
      Assigned = {};
  }
  return makeTerm(TermKind::Assign, std::move(Assigned),
                  File.Index.valueOf(Variable));
}

Term TermBuilder::rangeLoop(const CXXForRangeStmt &Loop) {
  const VarDecl &Variable = *Loop.getLoopVariable();
  const Expr *Range = Loop.getRangeInit();
  if (Variable.getType()->isReferenceType())
    Referents[&Variable] = Range;
  const std::string Whole =
      File.Index.valueOf(*cast<VarDecl>(Loop.getRangeStmt()->getSingleDecl()));
  Term Next =
      isOrDerivesFrom(classOf(Range->getType()), "torch::data::DataLoaderBase")
          ? exampleOf(classOf(Range->getType()))
          : makeTerm(File.Types.holdsModule(Variable.getType())
                         ? TermKind::Submodule
                         : TermKind::Element,
                     makeTerm(TermKind::Variable, Terms(), Whole));
  Term Body =
      makeTerm(TermKind::Unknown, {makeTerm(TermKind::Assign, std::move(Next),
                                            File.Index.valueOf(Variable)),
                                   statement(Loop.getBody())});
  return makeTerm(TermKind::Unknown,
                  {statement(Loop.getInit()),
                   makeTerm(TermKind::Assign, value(Range), Whole),
                   makeTerm(TermKind::Loop, std::move(Body))});
}

Term TermBuilder::statement(const Stmt *Node) {
  if (!Node)
    return {};
  const auto InOrder = [](Terms All) {
    return makeTerm(TermKind::Unknown, std::move(All));
  };
  const auto Children = [&] {
    Terms All;
    for (const Stmt *Child : Node->children())
      All.push_back(statement(Child));
    return All;
  };
  if (const auto *Expression = dyn_cast<Expr>(Node))
    return value(Expression);
  if (const auto *Block = dyn_cast<CompoundStmt>(Node))
    return block(*Block);
  if (const auto *Declarations = dyn_cast<DeclStmt>(Node)) {
    Terms All;
    for (const Decl *Declared : Declarations->decls())
      if (const auto *Variable = dyn_cast<VarDecl>(Declared))
        All.push_back(declaration(*Variable));
    return InOrder(std::move(All));
  }
  if (const auto *If = dyn_cast<IfStmt>(Node))
    return InOrder({statement(If->getInit()),
                    statement(If->getConditionVariableDeclStmt()),
                    branch(If->getCond(), If->getThen(), If->getElse())});
  if (const auto *Return = dyn_cast<ReturnStmt>(Node))
    return makeTerm(TermKind::Return, value(Return->getRetValue()));
  if (isa<BreakStmt, ContinueStmt>(Node))
    return makeTerm(TermKind::Jump);
  if (const auto *Loop = dyn_cast<CXXForRangeStmt>(Node))
    return rangeLoop(*Loop);
  if (const auto *Loop = dyn_cast<ForStmt>(Node))
    return InOrder(
        {statement(Loop->getInit()),
         makeTerm(TermKind::Loop, InOrder({statement(Loop->getCond()),
                                           statement(Loop->getBody()),
                                           statement(Loop->getInc())}))});
  if (isa<WhileStmt, DoStmt>(Node))
    return makeTerm(TermKind::Loop, InOrder(Children()));
  if (const auto *Switch = dyn_cast<SwitchStmt>(Node)) {
    // Any statement of it may come after any other.
    const auto *Cases = dyn_cast<CompoundStmt>(Switch->getBody());
    Terms Each(1);
    if (Cases)
      for (const Stmt *Case : Cases->body())
        Each.push_back(statement(Case));
    return makeTerm(
        TermKind::Unchecked,
        makeTerm(TermKind::Loop, makeTerm(TermKind::Branch, std::move(Each))));
  }
  if (const auto *Captured = dyn_cast<CapturedStmt>(Node))
    return statement(Captured->getCapturedStmt());
  if (isa<CXXCatchStmt>(Node))
    return makeTerm(TermKind::Unchecked,
                    makeTerm(TermKind::Branch, {InOrder(Children()), Term()}));
  return InOrder(Children());
}

Term termOf(const FunctionDecl &Definition, UnitContext &File) {
  TermBuilder Builder(File, &Definition);
  std::vector<Term> All;
  if (const auto *Constructor = dyn_cast<CXXConstructorDecl>(&Definition))
    for (const CXXCtorInitializer *Initialiser : Constructor->inits()) {
      Term Initial = Builder.value(Initialiser->getInit());
      const FieldDecl *Field = Initialiser->getAnyMember();
      All.push_back(Field ? Builder.store(*Field, std::move(Initial),
                                          Initialiser->getSourceRange())
                          : std::move(Initial));
    }
  All.push_back(Builder.statement(Definition.getBody()));
  Term Body = makeTerm(TermKind::Unknown, std::move(All));
  // With a `goto`, statements may run in any order.
  if (containsNode(Definition.getBody(), llvm::IsaPred<GotoStmt>))
    return makeTerm(TermKind::Unchecked,
                    makeTerm(TermKind::Loop, std::move(Body)));
  return Body;
}

Term termOf(const VarDecl &Global, UnitContext &File) {
  return TermBuilder(File, nullptr).declaration(Global);
}

} // namespace mezzo
