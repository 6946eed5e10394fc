#include "matchers/sites/Recorders.h"

#include "matchers/sites/Constants.h"
#include "matchers/sites/FigureReaders.h"
#include "matchers/sites/Formulas.h"
#include "matchers/sites/StateUses.h"
#include "matchers/torch/Expressions.h"
#include "clang/AST/StmtCXX.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace clang;

namespace mezzo {
namespace {

/// The variable or field that a store to `Target` changes, and the variable
/// that holds that, if it ends with its function.
std::pair<const ValueDecl *, const VarDecl *> placeNamedBy(const Expr *Target) {
  Target = asWritten(Target);
  if (const auto *Name = dyn_cast<DeclRefExpr>(Target)) {
    const auto *Variable = dyn_cast<VarDecl>(Name->getDecl());
    const bool IsOwn = Variable && Variable->hasLocalStorage() &&
                       !Name->refersToEnclosingVariableOrCapture() &&
                       !Variable->getType()->isReferenceType() &&
                       !Variable->getType()->isPointerType();
    return {Name->getDecl(), IsOwn ? Variable : nullptr};
  }
  if (const auto *Member = dyn_cast<MemberExpr>(Target))
    return {Member->getMemberDecl(),
            Member->isArrow() ? nullptr
                              : placeNamedBy(Member->getBase()).second};
  if (const auto *Element = dyn_cast<ArraySubscriptExpr>(Target))
    return placeNamedBy(Element->getBase());
  if (const auto *Unary = dyn_cast<UnaryOperator>(Target))
    return placeNamedBy(Unary->getSubExpr());
  const auto *Call = dyn_cast<CallExpr>(Target);
  if (Call && receiverOf(*Call))
    return placeNamedBy(receiverOf(*Call));
  return {};
}

/// Whether the statement may skip what follows it in its block.
bool mayJump(const Stmt *Node, bool IsInLoop = false) {
  if (!Node || isa<Expr>(Node))
    return false;
  if (isa<ReturnStmt, GotoStmt>(Node) ||
      (!IsInLoop && isa<BreakStmt, ContinueStmt>(Node)))
    return true;
  IsInLoop |= isa<ForStmt, CXXForRangeStmt, WhileStmt, DoStmt>(Node);
  return llvm::any_of(Node->children(), [&](const Stmt *Child) {
    return mayJump(Child, IsInLoop);
  });
}

/// Walks one function, and gathers its FigureFacts and the sites in them.
class FigureWalker {
public:
  FigureWalker(FunctionFacts &Facts, const ASTContext &Context)
      : Facts(Facts), File(Facts.File), Context(Context),
        Found(Facts.Result.Figures), Formulas(File), State(Facts, Formulas),
        InConstant(Facts.Declaration &&
                   Facts.Declaration->isConstexprSpecified()) {}

  void initialise(const ValueDecl &Declared, const Expr *Value) {
    const llvm::SaveAndRestore Naming(Initialised,
                                      dyn_cast<VarDecl>(&Declared));
    walk(Value);
    assign(Declared, Formulas.of(Value));
  }

  void walk(const Stmt *Node) {
    if (!Node || isa<LambdaExpr, UnaryExprOrTypeTraitExpr>(Node))
      return;
    const size_t Reader = Found.Readers.size();
    const std::optional<Reading> Read = readingAt(*Node);
    if (Read)
      addReader(*Node, *Read);
    {
      const auto *Value = dyn_cast<Expr>(Node);
      const bool GoesOn =
          Value && (asWritten(Value) != Value || isCalculation(*Value, File));
      const llvm::SaveAndRestore Scaling(
          InScaling,
          GoesOn && (InScaling || (Read && Read->Use == FigureUse::Scaled)));
      Ancestors.push_back(Node);
      walkChildren(*Node);
      Ancestors.pop_back();
    }
    // By now the figures inside are known, and the formulas can name them.
    if (Read && Read->Use == FigureUse::Added)
      Found.Readers[Reader].Addend = Formulas.of(Read->Values.front());
    addFigure(*Node);
    State.visit(*Node, Ancestors);
    addEffects(*Node);
  }

  void finish() { State.finish(); }

private:
  void walkChildren(const Stmt &Node) {
    if (const auto *Declarations = dyn_cast<DeclStmt>(&Node)) {
      for (const Decl *Declared : Declarations->decls())
        if (const auto *Variable = dyn_cast<VarDecl>(Declared)) {
          Blocks[Variable] =
              Ancestors.size() > 1 ? Ancestors.end()[-2] : nullptr;
          initialise(*Variable, Variable->getInit());
        }
      return;
    }
    if (const auto *Default = dyn_cast<CXXDefaultInitExpr>(&Node))
      return walk(Default->getExpr());
    const Expr *Test = conditionOf(Node);
    for (const auto &[Index, Child] : llvm::enumerate(Node.children())) {
      if (!Child)
        continue;
      const llvm::SaveAndRestore Constant(
          InConstant, InConstant || mustBeConstant(Node, *Child, Context));
      // An assertion that fails on one rank ends the job as it is.
      if (Child == Test && isa<IfStmt>(Node) && Node.getBeginLoc().isFileID())
        addReader(*Test, {FigureUse::Tested, nullptr, {Test}});
      walk(Child);
      if (Child == Test)
        addCondition(Node, *Test);
      if (const auto *Block = dyn_cast<CompoundStmt>(&Node))
        recordTotals(*Block, Index, Facts);
    }
  }

  std::optional<Reading> readingAt(const Stmt &Node) const {
    const auto *Value = dyn_cast<Expr>(&Node);
    if (!Value)
      return std::nullopt;
    if (!InScaling && isScaling(*Value, File))
      return Reading{FigureUse::Scaled, nullptr, {Value}};
    return readingIn(
        Node, !isa<CallExpr>(Node) || isResultUsed(*Value, Ancestors), File);
  }

  void addReader(const Stmt &Node, const Reading &Read) {
    FigureReader &Added = Found.Readers.emplace_back();
    Added.Use = Read.Use;
    Added.Where = File.Index.spanOf(Node.getSourceRange());
    if (Read.Target) {
      const auto [Named, Holder] = placeNamedBy(Read.Target);
      if (Named)
        Added.Target = File.Index.valueOf(*Named);
      if (Holder)
        Added.DeclaredAt = File.Index.spanOf(Holder->getLocation()).Begin;
    } else if (Read.Use == FigureUse::Passed) {
      Added.Target = File.Index.idOf(*calleeOf(cast<CallExpr>(Node)));
    }
    SmallVector<const Expr *> Figures;
    for (const Expr *Value : Read.Values)
      addFiguresIn(Value, File, Figures);
    for (const Expr *Each : Figures) {
      const Expr *Written = asWritten(Each);
      // A model's own tensors are the runtime's concern.
      if (isTensor(Written->getType()) ||
                  (Read.Target && isTensor(Read.Target->getType()) &&
                   Facts.Result.Role == FunctionRole::ModuleMethod)
              ? Facts.Result.Role == FunctionRole::ModuleMethod
              : isa<IntegerLiteral>(Written) &&
                    Written->getBeginLoc().isFileID() &&
                    Read.Use != FigureUse::Scaled)
        continue;
      // A macro's parentheses are part of its name's text.
      const SourceRange Range =
          File.Index.spelledSpan(Written->getSourceRange())
              ? Written->getSourceRange()
              : Each->getSourceRange();
      Formulas.Figures[Written] =
          Added.Figures.emplace_back(File.Index.spanOf(Range));
      Ranges[Written] = Range;
    }
    if (Added.Figures.empty() && Read.Use != FigureUse::Added)
      Found.Readers.pop_back();
  }

  void addFigure(const Stmt &Node) {
    const auto Known = Ranges.find(&Node);
    if (Known == Ranges.end())
      return;
    const auto &Written = cast<Expr>(Node);
    site::Figure Made{Formulas.inside(Written), isTensor(Written.getType())};
    Made.IsDivisor = llvm::any_of(Ancestors, [&](const Stmt *Above) {
      const auto *Binary = dyn_cast<BinaryOperator>(Above);
      return Binary && Binary->getOpcode() == BO_Div &&
             asWritten(Binary->getRHS()->IgnoreParenCasts()) == &Written;
    });
    std::vector<SourceLocation> Keywords;
    const bool IsConstant =
        InConstant ||
        (Initialised && !mayCeaseToBeConstant(*Initialised, File, Keywords));
    for (const SourceLocation Keyword : Keywords)
      Made.Keywords.push_back(
          Facts.add(site::ConstexprKeyword(), Keyword).Where);
    Site &Added = Facts.add(std::move(Made), Known->second);
    if (!File.Index.spelledSpan(Known->second))
      Added.Obstacle = InMacroBody;
    else if (IsConstant)
      Added.Obstacle = "it may have to be a constant";
  }

  static const Expr *conditionOf(const Stmt &Node) {
    if (const auto *If = dyn_cast<IfStmt>(&Node))
      return If->getCond();
    if (const auto *Switch = dyn_cast<SwitchStmt>(&Node))
      return Switch->getCond();
    if (const auto *For = dyn_cast<ForStmt>(&Node))
      return For->getCond();
    if (const auto *Each = dyn_cast<CXXForRangeStmt>(&Node))
      return Each->getCond();
    if (const auto *While = dyn_cast<WhileStmt>(&Node))
      return While->getCond();
    if (const auto *Do = dyn_cast<DoStmt>(&Node))
      return Do->getCond();
    if (const auto *Choice = dyn_cast<ConditionalOperator>(&Node))
      return Choice->getCond();
    const auto *Binary = dyn_cast<BinaryOperator>(&Node);
    return Binary && Binary->isLogicalOp() ? Binary->getLHS() : nullptr;
  }

  void addCondition(const Stmt &Node, const Expr &Test) {
    Condition Made{File.Index.spanOf(Node.getSourceRange()), Formulas.of(&Test),
                   isa<ForStmt, CXXForRangeStmt, WhileStmt, DoStmt>(Node)};
    if (const auto *Each = dyn_cast<CXXForRangeStmt>(&Node))
      Made.Value = {
          FormulaKind::Length, "", {Formulas.of(Each->getRangeInit())}};
    // A loop runs as often as its bound says.
    else if (Made.IsLoop && Made.Value.Kind == FormulaKind::Curved)
      Made.Value.Kind = FormulaKind::Mix;
    if (!Made.IsLoop) {
      if (File.Index.spelledSpan(Test.getSourceRange()))
        Made.Covered.Begin = File.Index.spanOf(Test.getSourceRange()).End;
      // A jump skips the rest of the innermost loop, or of the function.
      const auto Loop = llvm::find_if(
          llvm::reverse(Ancestors),
          llvm::IsaPred<ForStmt, CXXForRangeStmt, WhileStmt, DoStmt>);
      const bool LeavesFunction = mayJump(&Node, /*IsInLoop=*/true);
      if (mayJump(&Node))
        Made.Covered.End =
            File.Index
                .spanOf((LeavesFunction || Loop == Ancestors.rend()
                             ? Ancestors.front()
                             : *Loop)
                            ->getSourceRange())
                .End;
    }
    if (Made.IsLoop || Made.Value.Kind != FormulaKind::Constant)
      Found.Conditions.push_back(std::move(Made));
  }

  void assign(const ValueDecl &Named, Formula Value) {
    if (Value.Kind != FormulaKind::Constant)
      Found.Assignments.push_back({Formulas.nameOf(Named), std::move(Value)});
  }

  bool staysInFunction(const VarDecl &Local) {
    const auto [Entry, IsNew] = Uncaptured.try_emplace(&Local);
    if (IsNew)
      Entry->second = !isCaptured(Local);
    return Entry->second;
  }

  /// An assignment that always runs leaves nothing of the earlier value.
  void store(const Expr &Target, Formula Value, bool Replaces) {
    const auto [Named, Holder] = placeNamedBy(&Target);
    if (!Named)
      return;
    // `batch.data = batch.data.to(device)` says nothing about other batches.
    if (isOrDerivesFrom(dyn_cast<CXXRecordDecl>(Named->getDeclContext()),
                        "torch::data::Example")) {
      if (Holder)
        assign(*Holder, std::move(Value));
      return;
    }
    const auto Parent =
        llvm::find_if_not(llvm::reverse(Ancestors), llvm::IsaPred<FullExpr>);
    if (Replaces && Holder && localNamedBy(&Target) == Holder &&
        Parent != Ancestors.rend() && isa<CompoundStmt>(*Parent) &&
        Blocks.lookup(Holder) == *Parent && staysInFunction(*Holder))
      Formulas.renew(*Holder);
    assign(*Named, std::move(Value));
  }

  void addCall(const FunctionDecl &Callee, ArrayRef<const Expr *> Arguments) {
    if (File.Index.isProject(Callee) && !Arguments.empty())
      Found.Calls.push_back(Formulas.ofCall(Callee, Arguments));
  }

  void addEffects(const Stmt &Node) {
    if (const auto Added = additionIn(Node)) {
      store(*Added->Total, Formulas.of(Added->Value), /*Replaces=*/false);
    } else if (const auto *Binary = dyn_cast<BinaryOperator>(&Node);
               Binary && Binary->isAssignmentOp()) {
      store(*Binary->getLHS(),
            Formulas.of(Binary->getOpcode() == BO_Assign ? Binary->getRHS()
                                                         : Binary),
            /*Replaces=*/true);
    } else if (const auto *Call = dyn_cast<CallExpr>(&Node)) {
      addEffectsOfCall(*Call);
    } else if (const auto *Built = dyn_cast<CXXConstructExpr>(&Node)) {
      addCall(*Built->getConstructor(),
              {Built->getArgs(), Built->getNumArgs()});
    } else if (const auto *Return = dyn_cast<ReturnStmt>(&Node)) {
      Found.Assignments.push_back(
          {resultValue(Facts.Result.Id), Formulas.of(Return->getRetValue())});
    } else if (const auto *List = dyn_cast<InitListExpr>(&Node)) {
      if (const CXXRecordDecl *Class = List->getType()->getAsCXXRecordDecl();
          Class && !List->isTransparent() &&
          List->getNumInits() >= Class->getNumBases())
        for (const auto &[Field, Value] :
             llvm::zip(Class->fields(),
                       List->inits().drop_front(Class->getNumBases())))
          assign(*Field, Formulas.of(Value));
    }
  }

  void addEffectsOfCall(const CallExpr &Call) {
    const FunctionDecl *Callee = calleeOf(Call);
    const Expr *Receiver = receiverOf(Call);
    const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
    if (!Callee)
      return;
    addCall(*Callee, Arguments);
    if (const CXXRecordDecl *Built = classBuiltBy(Call);
        Built && Built->hasDefinition())
      for (const CXXConstructorDecl *Each : Built->getDefinition()->ctors())
        if (Each->isUsed() && !Each->isCopyOrMoveConstructor())
          addCall(*Each, Arguments);
    if (!Receiver || Arguments.empty())
      return;
    if (Callee->getOverloadedOperator() == OO_Equal) {
      const auto *Tie = dyn_cast<CallExpr>(asWritten(Receiver));
      if (!Tie || !isNamedAnyOf(Tie->getDirectCallee(), {"tie"}))
        return store(*Receiver, Formulas.of(Arguments[0]), /*Replaces=*/true);
      for (const auto &[Index, Target] : llvm::enumerate(Tie->arguments()))
        store(*Target,
              {FormulaKind::Element,
               std::to_string(Index),
               {Formulas.of(Arguments[0])}},
              /*Replaces=*/true);
    } else if (changesInPlace(Call)) {
      store(*Receiver, Formulas.inside(Call), /*Replaces=*/true);
    } else if (keepsArguments(*Callee)) {
      store(*Receiver,
            {FormulaKind::Curved, "", {Formulas.of(Arguments.back())}},
            /*Replaces=*/false);
    }
  }

  FunctionFacts &Facts;
  UnitContext &File;
  const ASTContext &Context;
  FigureFacts &Found;
  FormulaBuilder Formulas;
  StateRecorder State;
  llvm::DenseMap<const Stmt *, SourceRange> Ranges;
  /// The statement that holds each variable's declaration.
  llvm::DenseMap<const VarDecl *, const Stmt *> Blocks;
  llvm::DenseMap<const VarDecl *, bool> Uncaptured;
  SmallVector<const Stmt *> Ancestors;
  const VarDecl *Initialised = nullptr;
  bool InConstant;
  /// Whether a reader that is `Scaled` has the current node's figures already.
  bool InScaling = false;
};

} // namespace

void recordFigures(const Decl &Definition, FunctionFacts &Facts) {
  FigureWalker Walker(Facts, Definition.getASTContext());
  if (const auto *Global = dyn_cast<VarDecl>(&Definition))
    return Walker.initialise(*Global, Global->getInit());
  if (const auto *Constructor = dyn_cast<CXXConstructorDecl>(&Definition))
    for (const CXXCtorInitializer *Initialiser : Constructor->inits()) {
      if (const FieldDecl *Field = Initialiser->getAnyMember())
        Walker.initialise(*Field, Initialiser->getInit());
      else
        Walker.walk(Initialiser->getInit());
    }
  Walker.walk(Definition.getBody());
  Walker.finish();
}

} // namespace mezzo
